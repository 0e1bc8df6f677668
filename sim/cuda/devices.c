// Finding devices, and what each says of itself.
#include "driver.h"

#include <stdio.h>

#define ATTRIBUTE(name) [CU_DEVICE_ATTRIBUTE_##name]

// Whatever is not listed is 0, which for a feature means that it is not supported.
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR) = COMPUTE_MAJOR,
    ATTRIBUTE(COMPUTE_CAPABILITY_MINOR) = COMPUTE_MINOR,
    ATTRIBUTE(MULTIPROCESSOR_COUNT) = MULTIPROCESSORS,
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR) = THREADS_PER_MULTIPROCESSOR,
    ATTRIBUTE(MAX_THREADS_PER_BLOCK) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_X) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Y) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Z) = 64,
    ATTRIBUTE(MAX_GRID_DIM_X) = INT_MAX,
    ATTRIBUTE(MAX_GRID_DIM_Y) = 65535,
    ATTRIBUTE(MAX_GRID_DIM_Z) = 65535,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK) = 48 * KIB,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = SHARED_PER_MULTIPROCESSOR - KIB,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = SHARED_PER_MULTIPROCESSOR,
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK) = 64 * KIB,
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR) = 64 * KIB,
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR) = THREADS_PER_MULTIPROCESSOR / WARP,
    ATTRIBUTE(WARP_SIZE) = WARP,
    ATTRIBUTE(IPC_EVENT_SUPPORTED) = 1,
    ATTRIBUTE(MAX_PITCH) = INT_MAX,
    ATTRIBUTE(TEXTURE_ALIGNMENT) = ALIGNMENT,
    ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT) = 32,
    ATTRIBUTE(CAN_MAP_HOST_MEMORY) = 1,
    ATTRIBUTE(HOST_REGISTER_SUPPORTED) = 1,
    ATTRIBUTE(UNIFIED_ADDRESSING) = 1,
    ATTRIBUTE(MANAGED_MEMORY) = 1,
    ATTRIBUTE(CONCURRENT_MANAGED_ACCESS) = 1,
    ATTRIBUTE(COOPERATIVE_LAUNCH) = 1,
    ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    ATTRIBUTE(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    ATTRIBUTE(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = 1,
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED) = 1,
    ATTRIBUTE(HOST_MEMORY_POOLS_SUPPORTED) = 1,
    ATTRIBUTE(HOST_NUMA_MEMORY_POOLS_SUPPORTED) = 1,
    ATTRIBUTE(MEMPOOL_SUPPORTED_HANDLE_TYPES) = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    ATTRIBUTE(SPARSE_CUDA_ARRAY_SUPPORTED) = 1,
    ATTRIBUTE(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED) = 1,
};

// For a GPU that this process cannot see, the answer is no device.
CUdevice device_of_gpu(int gpu) {
    for (CUdevice device = 0; device < process.device_count; device++)
        if ((int)process.gpus[device] == gpu)
            return device;
    return CU_DEVICE_INVALID;
}

// The device that a location is on, or HOST.
CUresult locate(CUmemLocation location, CUdevice *device) {
    switch (location.type) {
    case CU_MEM_LOCATION_TYPE_DEVICE:
        VALID_DEVICE(*device = location.id);
        return CUDA_SUCCESS;
    case CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN:
        VALID_DEVICE(*device = location.localized.deviceId);
        VALID(location.localized.localityDomainId == 0);
        return CUDA_SUCCESS;
    case CU_MEM_LOCATION_TYPE_HOST:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA:
        *device = HOST;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(ANYTIME);
    VALID(count);
    *count = process.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(ANYTIME);
    VALID(device);
    VALID_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(ANYTIME);
    VALID(name && length > 0);
    VALID_DEVICE(device);
    snprintf(name, length, "%s", gpu_of(device)->model);
    return CUDA_SUCCESS;
}

static void parse_uuid(CUuuid *uuid, const struct gpu *gpu) {
    const char *digits = gpu->uuid + sizeof "GPU";
    for (unsigned i = 0; i < sizeof uuid->bytes; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
}

// For a MIG instance, the first version names the card.
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER(ANYTIME);
    VALID(uuid);
    VALID_DEVICE(device);
    parse_uuid(uuid, card_of(process.machine.books, process.gpus[device]));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER(ANYTIME);
    VALID(uuid);
    VALID_DEVICE(device);
    parse_uuid(uuid, gpu_of(device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER(ANYTIME);
    VALID(bytes);
    VALID_DEVICE(device);
    *bytes = capacity(gpu_of(device));
    return CUDA_SUCCESS;
}

static uint64_t smaller(uint64_t one, uint64_t other) {
    return one < other ? one : other;
}

static uint64_t free_on(CUdevice device) {
    const struct machine *machine = &process.machine;
    unsigned gpu = process.gpus[device];
    uint64_t left = smaller(capacity(gpu_of(device)) - gpu_used(machine, gpu),
                            cgroup_room(machine, gpu, machine->books->slots[process.slot].cgroup));
    uint64_t limit = process.mps_limits[device];
    return smaller(left, limit - smaller(limit, account_pinned(account_on(device))));
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER(IN_CONTEXT);
    if (free)
        *free = free_on(current->device);
    if (total)
        *total = capacity(gpu_of(current->device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(ANYTIME);
    VALID(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    VALID_DEVICE(device);
    if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
        *value = pci_bus(gpu_of(device));
    else if (attribute == CU_DEVICE_ATTRIBUTE_MPS_ENABLED)
        *value = process.mps_client;
    else
        *value = attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device) {
    ENTER(ANYTIME);
    VALID(address && length > 0);
    VALID_DEVICE(device);
    snprintf(address, length, "0000:%02X:00.0", pci_bus(gpu_of(device)));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address) {
    ENTER(ANYTIME);
    VALID(device && address);
    int card = gpu_at_pci_address(&process.machine, address);
    CUdevice found = 0;
    while (is_device(found) && (int)gpu_of(found)->card != card)
        found++;
    VALID_DEVICE(found);
    *device = found;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    ENTER(ANYTIME);
    VALID(can);
    VALID_DEVICE(device);
    VALID_DEVICE(peer);
    *can = 0;
    return CUDA_SUCCESS;
}
