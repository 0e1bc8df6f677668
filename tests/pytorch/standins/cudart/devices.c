// Devices, and the primary context that each thread enters when it first needs one.
#include "runtime.h"

#include <pthread.h>

enum { MOST_DEVICES = 128 };

static CUresult enter_primary(int device) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static CUcontext primaries[MOST_DEVICES];
    if (device < 0 || device >= MOST_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&mutex);
    CUcontext context = primaries[device];
    CUresult result = context ? CUDA_SUCCESS : driver.cuDevicePrimaryCtxRetain(&context, device);
    if (!result)
        primaries[device] = context;
    pthread_mutex_unlock(&mutex);
    return result ?: driver.cuCtxSetCurrent(context);
}

CUresult enter_context(void) {
    CUcontext current = NULL;
    return start() ?: driver.cuCtxGetCurrent(&current) ?: current ? 0 : enter_primary(0);
}

cudaError_t cudaSetDevice(int device) {
    WITH_DRIVER(enter_primary(device));
}

// Asking makes no context.
static CUresult current_device(int *device) {
    CUcontext current = NULL;
    *device = 0;
    return driver.cuCtxGetCurrent(&current) ?: current ? driver.cuCtxGetDevice(device) : 0;
}

cudaError_t cudaGetDevice(int *device) {
    WITH_DRIVER(current_device(device));
}

cudaError_t cudaGetDeviceCount(int *count) {
    WITH_DRIVER(driver.cuDeviceGetCount(count));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    WITH_DRIVER(driver.cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *address, int length, int device) {
    WITH_DRIVER(driver.cuDeviceGetPCIBusId(address, length, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    WITH_DRIVER(driver.cuDeviceCanAccessPeer(can, device, peer));
}

cudaError_t cudaDeviceSynchronize(void) {
    IN_CONTEXT(driver.cuCtxSynchronize());
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    IN_CONTEXT(driver.cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaDeviceGetLimit(size_t *value, enum cudaLimit limit) {
    IN_CONTEXT(driver.cuCtxGetLimit(value, (CUlimit)limit));
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value) {
    IN_CONTEXT(driver.cuCtxSetLimit((CUlimit)limit, value));
}

// The fields that are left out are 0 on the simulator.
static CUresult describe(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){0};
    CUresult result = CUDA_SUCCESS;
    int value = 0;
#define READ(field, name)                                                                          \
    result = result ?: driver.cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_##name, device);    \
    properties->field = value
    READ(major, COMPUTE_CAPABILITY_MAJOR);
    READ(minor, COMPUTE_CAPABILITY_MINOR);
    READ(multiProcessorCount, MULTIPROCESSOR_COUNT);
    READ(warpSize, WARP_SIZE);
    READ(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    READ(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
    READ(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
    READ(maxThreadsDim[0], MAX_BLOCK_DIM_X);
    READ(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
    READ(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
    READ(maxGridSize[0], MAX_GRID_DIM_X);
    READ(maxGridSize[1], MAX_GRID_DIM_Y);
    READ(maxGridSize[2], MAX_GRID_DIM_Z);
    READ(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
    READ(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    READ(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    READ(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
    READ(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
    READ(memPitch, MAX_PITCH);
    READ(textureAlignment, TEXTURE_ALIGNMENT);
    READ(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT);
    READ(pciBusID, PCI_BUS_ID);
    READ(integrated, INTEGRATED);
    READ(canMapHostMemory, CAN_MAP_HOST_MEMORY);
    READ(hostRegisterSupported, HOST_REGISTER_SUPPORTED);
    READ(unifiedAddressing, UNIFIED_ADDRESSING);
    READ(managedMemory, MANAGED_MEMORY);
    READ(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS);
    READ(cooperativeLaunch, COOPERATIVE_LAUNCH);
    READ(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED);
    READ(memoryPoolSupportedHandleTypes, MEMPOOL_SUPPORTED_HANDLE_TYPES);
    READ(sparseCudaArraySupported, SPARSE_CUDA_ARRAY_SUPPORTED);
    READ(deferredMappingCudaArraySupported, DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED);
    READ(ipcEventSupported, IPC_EVENT_SUPPORTED);
    READ(mpsEnabled, MPS_ENABLED);
    result = result ?: driver.cuDeviceGetName(properties->name, sizeof properties->name, device);
    result = result ?: driver.cuDeviceGetUuid(&properties->uuid, device);
    return result ?: driver.cuDeviceTotalMem(&properties->totalGlobalMem, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    WITH_DRIVER(describe(properties, device));
}
