// What NVML says of a GPU's memory.
#include "library.h"

// In a cgroup with a limit, what the caller cannot have is shown as used.
static uint64_t used_on(nvmlDevice_t device) {
    uint64_t used = gpu_used(&machine, device->gpu), all = capacity(gpu_of(device));
    if (!machine.books->cgroup_count)
        return used;
    char cgroup[CGROUP_PATH];
    cgroup_own(cgroup);
    uint64_t room = cgroup_room(&machine, device->gpu, cgroup);
    return room < all - used ? all - room : used;
}

// The first version counts the reserved part as used.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER_ON(device, memory);
    REQUIRE(!machine.traits.has_unified_memory, NVML_ERROR_NOT_SUPPORTED);
    REQUIRE(may_sum_instances(device), NVML_ERROR_NO_PERMISSION);
    memory->total = gpu_of(device)->total;
    memory->used = gpu_of(device)->reserved + used_on(device);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER_ON(device, memory);
    REQUIRE(!machine.traits.has_unified_memory, NVML_ERROR_NOT_SUPPORTED);
    REQUIRE(memory->version == nvmlMemory_v2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    REQUIRE(may_sum_instances(device), NVML_ERROR_NO_PERMISSION);
    memory->total = gpu_of(device)->total;
    memory->reserved = gpu_of(device)->reserved;
    memory->used = used_on(device);
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}
