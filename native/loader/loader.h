/* The loader's own dlsym, which ours hides. */
#pragma once

#include "../base.h"

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

typedef void *dlsym_function(void *handle, const char *name);

extern dlsym_function *_Atomic loader_known_dlsym;
dlsym_function *loader_find_dlsym(void);

HOT dlsym_function *loader_dlsym(void) {
    return loader_known_dlsym ?: loader_find_dlsym();
}
