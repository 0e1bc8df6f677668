// Matrix products that compute nothing, by one algorithm that needs no workspace.
#include "standin.h"

// The size of cublasLtMatmulHeuristicResult_t, in which zeros mean success and no workspace.
struct heuristic {
    char bytes[96];
};

EXPORT size_t cublasLtGetVersion(void) {
    return 130000;
}

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                          void *d, void *preference, int wanted,
                                          struct heuristic *results, int *found) {
    if ((*found = wanted > 0))
        *results = (struct heuristic){0};
    return 0;
}

DESCRIPTOR(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy)
DESCRIPTOR(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy)
DESCRIPTOR(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy)
ARITHMETIC(cublasLtMatmulDescSetAttribute)
ARITHMETIC(cublasLtMatmulPreferenceSetAttribute)
ARITHMETIC(cublasLtMatrixLayoutSetAttribute)
ARITHMETIC(cublasLtMatmul)
