// Allocations, pools, sharing between processes, and copies.
#include "runtime.h"

#include <string.h>

#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    IN_CONTEXT(driver.cuMemGetInfo(free_bytes, total));
}

// Unlike the driver, the runtime takes a size of 0 and a null pointer.
cudaError_t cudaMalloc(void **pointer, size_t size) {
    *pointer = NULL;
    IN_CONTEXT(size ? driver.cuMemAlloc((CUdeviceptr *)pointer, size) : CUDA_SUCCESS);
}

cudaError_t cudaFree(void *pointer) {
    IN_CONTEXT(pointer ? driver.cuMemFree(ADDRESS(pointer)) : CUDA_SUCCESS);
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags) {
    IN_CONTEXT(driver.cuMemAllocManaged((CUdeviceptr *)pointer, size, flags));
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream) {
    IN_CONTEXT(driver.cuMemAllocAsync((CUdeviceptr *)pointer, size, stream));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    IN_CONTEXT(driver.cuMemFreeAsync(ADDRESS(pointer), stream));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    IN_CONTEXT(driver.cuMemHostAlloc(pointer, size, flags));
}

cudaError_t cudaFreeHost(void *pointer) {
    IN_CONTEXT(driver.cuMemFreeHost(pointer));
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags) {
    IN_CONTEXT(driver.cuMemHostRegister(pointer, size, flags));
}

cudaError_t cudaHostUnregister(void *pointer) {
    IN_CONTEXT(driver.cuMemHostUnregister(pointer));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    WITH_DRIVER(driver.cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    WITH_DRIVER(driver.cuMemPoolGetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    WITH_DRIVER(driver.cuMemPoolSetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
    WITH_DRIVER(driver.cuMemPoolTrimTo(pool, keep));
}

cudaError_t cudaDeviceGraphMemTrim(int device) {
    WITH_DRIVER(driver.cuDeviceGraphMemTrim(device));
}

cudaError_t cudaDeviceGetGraphMemAttribute(int device, enum cudaGraphMemAttributeType name,
                                           void *value) {
    WITH_DRIVER(driver.cuDeviceGetGraphMemAttribute(device, (CUgraphMem_attribute)name, value));
}

cudaError_t cudaDeviceSetGraphMemAttribute(int device, enum cudaGraphMemAttributeType name,
                                           void *value) {
    WITH_DRIVER(driver.cuDeviceSetGraphMemAttribute(device, (CUgraphMem_attribute)name, value));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    IN_CONTEXT(driver.cuIpcGetMemHandle((CUipcMemHandle *)handle, ADDRESS(pointer)));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    IN_CONTEXT(driver.cuIpcOpenMemHandle((CUdeviceptr *)pointer, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer) {
    IN_CONTEXT(driver.cuIpcCloseMemHandle(ADDRESS(pointer)));
}

static CUresult describe(struct cudaPointerAttributes *answer, const void *pointer) {
    unsigned type = 0, is_managed = 0;
    *answer = (struct cudaPointerAttributes){0};
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_HOST_POINTER,
    };
    void *values[] = {&type, &is_managed, &answer->device, &answer->devicePointer,
                      &answer->hostPointer};
    CUresult result = driver.cuPointerGetAttributes(5, names, values, ADDRESS(pointer));
    answer->type = is_managed ? cudaMemoryTypeManaged : (enum cudaMemoryType)type;
    if (!type)
        answer->device = cudaInvalidDeviceId;
    return result;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *answer, const void *pointer) {
    WITH_DRIVER(describe(answer, pointer));
}

// Addresses are unified, so they tell the direction.
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind direction) {
    IN_CONTEXT(driver.cuMemcpy(ADDRESS(to), ADDRESS(from), size));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind direction,
                            cudaStream_t stream) {
    IN_CONTEXT(driver.cuMemcpyAsync(ADDRESS(to), ADDRESS(from), size, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind direction,
                              cudaStream_t stream) {
    cudaError_t error = cudaSuccess;
    for (size_t row = 0; row < height && !error; row++)
        error = cudaMemcpyAsync((char *)to + row * to_pitch, (const char *)from + row * from_pitch,
                                width, direction, stream);
    return error;
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    IN_CONTEXT(driver.cuMemsetD8(ADDRESS(to), value, size));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    IN_CONTEXT(driver.cuMemsetD8Async(ADDRESS(to), value, size, stream));
}
