/* Sanitizers and malloc replacements call dlsym while they start, so nothing here may lock,
 * allocate or print. */
#include "loader.h"

#include "objects.h"

#include <dlfcn.h>

#pragma weak dlvsym
/* Only musl has this. A layer that runs glibc's programs there may add a dlvsym that calls dlsym.
 */
extern const char musl_loader __asm__("__dls3") __attribute__((weak));

dlsym_function *_Atomic loader_known_dlsym;

/* musl has no dlvsym, so read its symbol table. */
static bool has_dlsym(const struct object *object, void *found) {
    return !object_is_ours(object) && (*(void **)found = object_function(object, "dlsym"));
}

COLD dlsym_function *loader_find_dlsym(void) {
    void *found = NULL;
    if (dlvsym && !&musl_loader)
        found = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    else
        objects_visit(has_dlsym, &found);
    return loader_known_dlsym = (dlsym_function *)found;
}

/* gcc's AddressSanitizer ends a program in which any library is loaded before its own. We hook
 * nothing that it does, so the order is harmless. A program's own defaults come before these. */
EXPORT __attribute__((no_sanitize("address"))) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
