// NVML's life cycle, and what it says of the system as a whole.
#include "library.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

struct machine machine;
struct nvmlDevice_st handles[MAX_GPUS];
unsigned visible_cards[MAX_GPUS], visible_count;

static _Atomic int users;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

static struct call follow_rule(const char *symbol) {
    struct rule *rule = rule_for(&machine, symbol);
    return (struct call){rule ? rule_begin(&machine, rule) : NVML_SUCCESS, rule};
}

struct call enter(const char *symbol, bool arguments_valid) {
    if (users <= 0)
        return (struct call){NVML_ERROR_UNINITIALIZED, NULL};
    struct call call = follow_rule(symbol);
    if (!call.result && !arguments_valid)
        call.result = NVML_ERROR_INVALID_ARGUMENT;
    return call;
}

void leave(struct call *call) {
    if (call->rule)
        rule_delay(&machine, call->rule, AFTER);
}

nvmlReturn_t check_device(nvmlDevice_t device) {
    uintptr_t offset = (uintptr_t)device - (uintptr_t)handles;
    REQUIRE(offset % sizeof *handles == 0 && offset / sizeof *handles < machine.books->gpu_count &&
                !gpu_of(device)->destroyed,
            NVML_ERROR_INVALID_ARGUMENT);
    return card_of(machine.books, device->gpu)->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t give_handle(unsigned gpu, nvmlDevice_t *device) {
    nvmlReturn_t result = check_device(&handles[gpu]);
    if (!result)
        *device = &handles[gpu];
    return result;
}

nvmlReturn_t copy_text(char *buffer, unsigned length, const char *text) {
    if (strlen(text) >= length)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

static bool find_devices(void) {
    pthread_mutex_lock(&starting);
    bool found = machine_open_beside_library(&machine);
    if (found && users <= 0) {
        unsigned gpus[MAX_GPUS], count = gpus_in_container(&machine, gpus);
        visible_count = 0;
        for (unsigned i = 0; i < count; i++)
            if (!is_instance(machine.books, gpus[i]))
                visible_cards[visible_count++] = gpus[i];
        for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
            handles[gpu].gpu = gpu;
    }
    pthread_mutex_unlock(&starting);
    return found;
}

static nvmlReturn_t start(void) {
    if (!find_devices())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    __attribute__((cleanup(leave))) struct call call = follow_rule("nvmlInit");
    if (!call.result)
        users++;
    return call.result;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return start();
}

nvmlReturn_t nvmlInit_v2(void) {
    return start();
}

nvmlReturn_t nvmlInit(void) {
    return start();
}

nvmlReturn_t nvmlShutdown(void) {
    ENTER(true);
    users--;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER(version);
    return copy_text(version, length, machine.traits.version);
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned length) {
    REQUIRE(version, NVML_ERROR_INVALID_ARGUMENT);
    REQUIRE(machine_open_beside_library(&machine), NVML_ERROR_DRIVER_NOT_LOADED);
    char text[sizeof "13." + sizeof machine.traits.version];
    snprintf(text, sizeof text, "13.%s", machine.traits.version);
    return copy_text(version, length, text);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = DRIVER_CUDA_VERSION;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return nvmlSystemGetCudaDriverVersion(version);
}

const char *nvmlErrorString(nvmlReturn_t result) {
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_TIMEOUT] = "Timeout",
        [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
        [NVML_ERROR_OPERATING_SYSTEM] = "The operating system has blocked the request",
        [NVML_ERROR_MEMORY] = "Insufficient Memory",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
    };
    return result < COUNT(texts) && texts[result] ? texts[result] : "Unknown Error";
}
