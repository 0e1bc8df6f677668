/* Another library in the process, preloaded or a plugin. It is built under several names. */
#include <dlfcn.h>
#include <stdio.h>

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#pragma GCC visibility push(default)

/* Volatile, so that the call is no tail call and this library is the one that asks. */
void *JOIN(NAME, _next)(const char *name) {
    void *volatile answer = dlsym(RTLD_NEXT, name);
    return answer;
}

void *JOIN(NAME, _default)(const char *name) {
    void *volatile answer = dlsym(RTLD_DEFAULT, name);
    return answer;
}

int wrapped(void) {
    return 1;
}

/* A name that looks like the driver's, and one that is hooked. */
int cuWrapped(void) {
    return 2;
}

#ifdef WRAPS_THE_DRIVER
int cuMemFree_v2(void) {
    return 3;
}
#endif

/* As a profiler does: it leaves a mark, and calls on. */
#ifdef COUNTS_ALLOCATIONS
int cuMemAlloc_v2(void *address, size_t bytes) {
    int (*next)(void *, size_t) = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    putchar('.');
    return next(address, bytes);
}
#endif

/* As tracers do: it goes to the loader's dlsym by its version. */
#ifdef WRAPS_DLSYM
void *dlsym(void *handle, const char *name) {
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    if (!next)
        next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    return next(handle, name);
}
#endif

/* As a layer does that runs glibc's programs on musl. */
#ifdef ADDS_DLVSYM
void *dlvsym(void *handle, const char *name, const char *version) {
    (void)version;
    return dlsym(handle, name);
}
#endif
