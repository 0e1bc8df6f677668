// A call that a stand-in does not implement fails, and is named on stderr.
#include "standin.h"

static __thread char text[200];

// cudart also keeps the status for cudaGetLastError.
__attribute__((weak)) int remember_status(int status) {
    return status;
}

int missing(const char *name) {
    snprintf(text, sizeof text, MISSING_TEXT, name);
    fprintf(stderr, "gpufence: %s\n", text);
    return remember_status(NOT_SUPPORTED);
}

const char *last_missing(void) {
    return *text ? text : "not supported";
}
