// Finding the driver, and errors.
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>

struct driver driver;

static PFN_cuGetProcAddress_v12000 look_up;
static CUresult started = (CUresult)cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;

static bool find(const char *name, int version, void *function) {
    return !look_up(name, function, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL) &&
           *(void **)function;
}

// One dlsym, then a lookup of the lookup itself, then every function by name and version.
static void load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !(look_up = dlsym(library, "cuGetProcAddress_v2")) ||
        !find("cuGetProcAddress", 12000, &look_up))
        return;
#define DRIVER(name, version)                                                                      \
    if (!find(#name, version, &driver.name))                                                       \
        return;
#include "driver.def"
    started = driver.cuInit(0);
}

CUresult start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return started;
}

int remember_status(int status) {
    if (status && status != cudaErrorNotReady)
        last_error = status;
    return status;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    switch (error) {
#define ERROR(name)                                                                                \
    case name:                                                                                     \
        return #name;
#include "errors.def" // The build lists them from NVIDIA's header.
    }
    return "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text = NULL;
    if (error == cudaErrorNotSupported)
        return last_missing();
    if (!start())
        driver.cuGetErrorString((CUresult)error, &text);
    return text ?: cudaGetErrorName(error);
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

// With no driver, the version is 0.
cudaError_t cudaDriverGetVersion(int *version) {
    *version = 0;
    start();
    return driver.cuDriverGetVersion ? remember_status(driver.cuDriverGetVersion(version)) : 0;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    WITH_DRIVER(look_up(name, function, version, flags, (CUdriverProcAddressQueryResult *)status));
}
