// Matrix and vector products that compute nothing. Unlike NVIDIA's, a handle takes no GPU memory.
#include "standin.h"

struct handle {
    int math_mode, pointer_mode;
};

EXPORT int cublasCreate_v2(struct handle **handle) {
    *handle = calloc(1, sizeof **handle);
    return 0;
}

EXPORT int cublasDestroy_v2(struct handle *handle) {
    free(handle);
    return 0;
}

#define SETTING(get, set, field)                                                                   \
    EXPORT int get(const struct handle *handle, int *value) {                                      \
        *value = handle->field;                                                                    \
        return 0;                                                                                  \
    }                                                                                              \
    EXPORT int set(struct handle *handle, int value) {                                             \
        handle->field = value;                                                                     \
        return 0;                                                                                  \
    }

SETTING(cublasGetMathMode, cublasSetMathMode, math_mode)
SETTING(cublasGetPointerMode_v2, cublasSetPointerMode_v2, pointer_mode)

#define REAL(operation) ARITHMETIC(cublasS##operation) ARITHMETIC(cublasD##operation)

ARITHMETIC(cublasSetStream_v2)
ARITHMETIC(cublasSetWorkspace_v2)
ARITHMETIC(cublasSetSmCountTarget)
ARITHMETIC(cublasDotEx)
ARITHMETIC(cublasGemmEx)
ARITHMETIC(cublasGemmStridedBatchedEx)
ARITHMETIC(cublasSgemmEx)
REAL(dot_v2)
REAL(gemv_v2)
REAL(gemm_v2)
REAL(gemmBatched)
REAL(gemmStridedBatched)
