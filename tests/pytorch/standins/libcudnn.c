// Convolutions and batch normalisation that compute nothing, by one engine that needs no workspace.
#include "standin.h"

#include <stdint.h>

enum { MAJOR = 9, MINOR = 24 }; // Those that PyTorch was built with.

EXPORT size_t cudnnGetVersion(void) {
    return MAJOR * 10000 + MINOR * 100;
}

EXPORT size_t cudnnGetCudartVersion(void) {
    return 13000;
}

EXPORT int cudnnGetProperty(unsigned part, int *value) {
    *value = part == 0 ? MAJOR : part == 1 ? MINOR : 0;
    return 0;
}

struct handle {
    void *stream;
};

EXPORT int cudnnCreate(struct handle **handle) {
    *handle = calloc(1, sizeof **handle);
    return 0;
}

EXPORT int cudnnSetStream(struct handle *handle, void *stream) {
    handle->stream = stream;
    return 0;
}

EXPORT int cudnnGetStream(const struct handle *handle, void **stream) {
    *stream = handle->stream;
    return 0;
}

EXPORT void cudnnGetLastErrorString(char *text, size_t size) {
    snprintf(text, size, "%s", last_missing());
}

EXPORT int cudnnBackendCreateDescriptor(int type, void **descriptor) {
    *descriptor = malloc(1);
    return 0;
}

EXPORT int cudnnBackendDestroyDescriptor(void *descriptor) {
    free(descriptor);
    return 0;
}

// Values of cudnnBackendAttributeName_t.
enum {
    HEURISTIC_RESULTS = 202,
    CONFIGURATION_ENGINE = 300,
    CONFIGURATION_KNOBS = 302,
    CONFIGURATION_WORKSPACE = 303,
    PLAN_WORKSPACE = 402,
    ENGINE_INDEX = 1301,
    ENGINE_KNOBS = 1302,
    ENGINE_NUMERICAL_NOTES = 1303,
    ENGINE_BEHAVIOUR_NOTES = 1305,
};

EXPORT int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t room,
                                    int64_t *count, void *values) {
    int64_t found = 1;
    switch (name) {
    case HEURISTIC_RESULTS: // The caller has made the descriptors, and there is nothing to put in.
    case CONFIGURATION_ENGINE:
        break;
    case CONFIGURATION_WORKSPACE:
    case PLAN_WORKSPACE:
    case ENGINE_INDEX:
        if (room)
            *(int64_t *)values = 0;
        break;
    case CONFIGURATION_KNOBS:
    case ENGINE_KNOBS:
    case ENGINE_NUMERICAL_NOTES:
    case ENGINE_BEHAVIOUR_NOTES:
        found = 0;
        break;
    default: {
        char call[64];
        snprintf(call, sizeof call, "cudnnBackendGetAttribute for attribute %d", name);
        return missing(call);
    }
    }
    if (count)
        *count = found;
    return 0;
}

#define NO_SPACE(name, ...)                                                                        \
    EXPORT int name(void *handle, int mode, int operations, __VA_ARGS__, size_t *size) {           \
        *size = 0;                                                                                 \
        return 0;                                                                                  \
    }

NO_SPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, void *x, void *z, void *y,
         void *scale, void *activation)
NO_SPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, void *x, void *y, void *dy, void *dz,
         void *dx, void *scale, void *activation)
NO_SPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, void *activation, void *x)

DESCRIPTOR(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)
ARITHMETIC(cudnnSetTensorNdDescriptor)
ARITHMETIC(cudnnBackendSetAttribute)
ARITHMETIC(cudnnBackendFinalize)
ARITHMETIC(cudnnBackendExecute)
ARITHMETIC(cudnnBatchNormalizationForwardTrainingEx)
ARITHMETIC(cudnnBatchNormalizationForwardInference)
ARITHMETIC(cudnnBatchNormalizationBackwardEx)
