/* A program that links to the driver binds to our exports first. These cover the two other ways to
 * a function: dlsym and cuGetProcAddress. Both ask first, then swap the answer if it is hooked, so
 * the choice of ABI version and every error stay the driver's own. */
#include "copies.h"
#include "loader.h"

#include <dlfcn.h>

/* The loader answers RTLD_NEXT and RTLD_DEFAULT by who called it, so it must not see our frame. */
#if __has_attribute(musttail)
#define TAIL_CALL __attribute__((musttail))
#else
#define TAIL_CALL /* left to -O2 */
#endif

HOT bool may_be_the_drivers(const char *name) {
    if (name[0] == 'c')
        return name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
    return name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l';
}

/* What a lookup that came to our own export would have found without us. */
static void *look_behind_export(void *handle, const char *name, void *export) {
    void *next = loader_dlsym()(RTLD_NEXT, name);
    if (next)
        return next;
    /* The driver may be in the scope of the plugin that asks, which only the loader knows. */
    if (driver_has(name))
        return export;
    /* On an old glibc that failure leaves nothing for dlerror. This one does. */
    return handle == RTLD_NEXT ? NULL : loader_dlsym()(dlopen("libc.so.6", RTLD_LAZY), name);
}

/* True if `*answer` stands; false if the loader should answer as it would without us. */
static COLD bool answer_for_driver(void *handle, const char *name, const void *return_address,
                                   void **answer) {
    if (!is_hooked(name))
        return false;
    struct object caller = object_at(return_address);
    if (is_driver(&caller)) /* one that loads another has been called through our hooks already */
        return false;

    /* Asked from here, RTLD_NEXT would start after this file, and RTLD_DEFAULT with it. */
    void *found =
        handle == RTLD_NEXT
            ? definition_after(&caller, name)
            : loader_dlsym()(handle == RTLD_DEFAULT ? dlopen(NULL, RTLD_LAZY) : handle, name);
    struct object owner = object_at(found);
    if (object_is_ours(&owner))
        found = look_behind_export(handle, name, found);
    else if (handle == RTLD_NEXT && !(found && driver_has(name)))
        return false;
    if (found)
        dlerror(); /* our failures are not the program's */
    *answer = found ? copies_admit(found, name) : NULL;
    return true;
}

static __attribute__((noinline)) void *look_up_driver_name(void *handle, const char *name) {
    {
        void *answer;
        if (answer_for_driver(handle, name, __builtin_return_address(0), &answer))
            return answer;
    }
    TAIL_CALL return loader_dlsym()(handle, name);
}

EXPORT void *dlsym(void *handle, const char *name) {
    if (unlikely(may_be_the_drivers(name)))
        TAIL_CALL return look_up_driver_name(handle, name);
    TAIL_CALL return loader_dlsym()(handle, name);
}

/* A preload before us that replaces dlsym finds the next one with dlvsym, which passes over a
 * symbol that has no version. So ours has both of glibc's; versions.map gives the newer. */
EXPORT void *first_dlsym(void *handle, const char *name) {
    TAIL_CALL return dlsym(handle, name);
}
__asm__(".symver first_dlsym, dlsym@" FIRST_GLIBC ", remove");

static CUresult swap(CUresult result, void **function) {
    if (result == CUDA_SUCCESS && function && *function)
        *function = copies_swap(*function);
    return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    driver_find_cuda();
    return swap(cuda.cuGetProcAddress(name, function, version, flags), function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    driver_find_cuda();
    return swap(cuda.cuGetProcAddress_v2(name, function, version, flags, status), function);
}
