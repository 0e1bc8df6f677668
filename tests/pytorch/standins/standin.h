// What all the stand-ins share. Each is compiled with LIBRARY, its name, and NOT_SUPPORTED, the
// status by which that library says so.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define EXPORT __attribute__((visibility("default")))
#define MISSING_TEXT "the stand-in for " LIBRARY " does not implement %s"

// Says that `name` is not implemented, and returns the status for its caller to fail with.
int missing(const char *name);
// The same words, for the library's error strings.
const char *last_missing(void);

// The build declares every name of the library this way. A real definition takes its place.
#define UNLESS_DEFINED(name)                                                                       \
    EXPORT __attribute__((weak)) int name(void) {                                                  \
        return missing(#name);                                                                     \
    }

// The same for a function that turns a status into words.
#define TEXT_UNLESS_DEFINED(name)                                                                  \
    EXPORT __attribute__((weak)) const char *name(void) {                                          \
        return last_missing();                                                                     \
    }

// Work for the GPU, or a setting that only changes its numbers. No kernel runs on the simulator.
#define ARITHMETIC(name)                                                                           \
    EXPORT int name(void) {                                                                        \
        return 0;                                                                                  \
    }

// A descriptor of such work. Nothing reads it.
#define DESCRIPTOR(create, destroy)                                                                \
    EXPORT int create(void **descriptor) {                                                         \
        *descriptor = malloc(1);                                                                   \
        return 0;                                                                                  \
    }                                                                                              \
    EXPORT int destroy(void *descriptor) {                                                         \
        free(descriptor);                                                                          \
        return 0;                                                                                  \
    }
