// Kernels. Code that nvcc has built registers them as it is loaded, under the address of a function
// on the host. Each is handed to the driver at its first use, as under lazy loading.
#include "runtime.h"

#include <pthread.h>
#include <search.h>

struct binary {
    const void *image;
    CUlibrary library;
};

struct kernel {
    const void *host_function;
    struct binary *binary;
    const char *name;
    CUkernel handle;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *kernels; // A search tree.

static int by_host_function(const void *one, const void *other) {
    const void *left = ((const struct kernel *)one)->host_function;
    const void *right = ((const struct kernel *)other)->host_function;
    return (left > right) - (left < right);
}

EXPORT struct binary *__cudaRegisterFatBinary(const void *image) {
    struct binary *binary = malloc(sizeof *binary);
    *binary = (struct binary){.image = image};
    return binary;
}

EXPORT void __cudaRegisterFunction(struct binary *binary, const void *host_function,
                                   char *device_function, const char *name) {
    struct kernel *kernel = malloc(sizeof *kernel);
    *kernel = (struct kernel){host_function, binary, name, NULL};
    pthread_mutex_lock(&mutex);
    if (*(struct kernel **)tsearch(kernel, &kernels, by_host_function) != kernel)
        free(kernel);
    pthread_mutex_unlock(&mutex);
}

// These return nothing. The calls that would reach a variable by its name are not implemented.
EXPORT void __cudaRegisterVar(void) {}
EXPORT void __cudaRegisterFatBinaryEnd(void) {}
EXPORT void __cudaUnregisterFatBinary(void) {}

static CUresult load(struct kernel *kernel) {
    struct binary *binary = kernel->binary;
    CUresult result = CUDA_SUCCESS;
    if (!binary->library)
        result = driver.cuLibraryLoadData(&binary->library, binary->image, 0, 0, 0, 0, 0, 0);
    return result ?: driver.cuLibraryGetKernel(&kernel->handle, binary->library, kernel->name);
}

static CUresult find_kernel(CUkernel *handle, const void *host_function) {
    CUresult result = (CUresult)cudaErrorInvalidDeviceFunction;
    pthread_mutex_lock(&mutex);
    struct kernel **found =
        tfind(&(struct kernel){.host_function = host_function}, &kernels, by_host_function);
    if (found) {
        result = (*found)->handle ? CUDA_SUCCESS : load(*found);
        *handle = (*found)->handle;
    }
    pthread_mutex_unlock(&mutex);
    return result;
}

static CUresult find_function(CUfunction *function, const void *host_function) {
    CUkernel kernel;
    return find_kernel(&kernel, host_function) ?: driver.cuKernelGetFunction(function, kernel);
}

static CUresult launch(const void *host_function, dim3 grid, dim3 block, void **arguments,
                       size_t shared, cudaStream_t stream) {
    CUkernel kernel;
    return find_kernel(&kernel, host_function)
               ?: driver.cuLaunchKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x,
                                        block.y, block.z, shared, stream, arguments, NULL);
}

cudaError_t cudaLaunchKernel(const void *host_function, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    IN_CONTEXT(launch(host_function, grid, block, arguments, shared, stream));
}

// A launch's attributes only shape how its kernel would run.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *shape, const void *host_function,
                                void **arguments) {
    IN_CONTEXT(launch(host_function, shape->gridDim, shape->blockDim, arguments,
                      shape->dynamicSmemBytes, shape->stream));
}

// nvcc turns kernel<<<...>>>() into the next four calls.
static __thread cudaLaunchConfig_t pushed;

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared,
                                            cudaStream_t stream) {
    pushed = (cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0};
    return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                              cudaStream_t *stream) {
    *grid = pushed.gridDim;
    *block = pushed.blockDim;
    *shared = pushed.dynamicSmemBytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

// The handle is opaque to its caller, who only passes it to the launch.
EXPORT cudaError_t __cudaGetKernel(const void **handle, const void *host_function) {
    *handle = host_function;
    return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                                      size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(handle, grid, block, arguments, shared, stream);
}

static CUresult describe(struct cudaFuncAttributes *attributes, CUfunction function) {
    *attributes = (struct cudaFuncAttributes){0};
    CUresult result = CUDA_SUCCESS;
    int value = 0;
#define READ(field, name)                                                                          \
    result = result ?: driver.cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_##name, function);      \
    attributes->field = value
    READ(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    READ(sharedSizeBytes, SHARED_SIZE_BYTES);
    READ(constSizeBytes, CONST_SIZE_BYTES);
    READ(localSizeBytes, LOCAL_SIZE_BYTES);
    READ(numRegs, NUM_REGS);
    READ(ptxVersion, PTX_VERSION);
    READ(binaryVersion, BINARY_VERSION);
    READ(maxDynamicSharedSizeBytes, MAX_DYNAMIC_SHARED_SIZE_BYTES);
    return result;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes,
                                  const void *host_function) {
    CUfunction function;
    IN_CONTEXT(find_function(&function, host_function) ?: describe(attributes, function));
}

cudaError_t cudaFuncSetAttribute(const void *host_function, enum cudaFuncAttribute name,
                                 int value) {
    CUfunction function;
    IN_CONTEXT(find_function(&function, host_function)
                   ?: driver.cuFuncSetAttribute(function, (CUfunction_attribute)name, value));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks,
                                                                   const void *host_function,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
    CUfunction function;
    IN_CONTEXT(find_function(&function, host_function)
                   ?: driver.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
                          blocks, function, threads, shared, flags));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *host_function,
                                                          int threads, size_t shared) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, host_function, threads,
                                                                  shared, cudaOccupancyDefault);
}
