#include "account.h"

#include "observe.h"

#include <stdio.h>

struct account accounts[GPUFENCE_MAX_GPUS];

#define USUAL_BLOCK (2 * MIB)

/* In a MIG instance only the second version gives the instance's UUID, and not its card's. */
static CUresult uuid_of(CUdevice device, CUuuid *uuid) {
    CUresult result = cuda.cuDeviceGetUuid_v2(uuid, device);
    return result == CUDA_ERROR_NOT_FOUND ? cuda.cuDeviceGetUuid(uuid, device) : result;
}

static int find_as(const char *prefix, const CUuuid *uuid) {
    char text[UUID_SIZE], *end = text + sprintf(text, "%s", prefix);
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += sprintf(end, starts_group ? "-%02x" : "%02x", (unsigned char)uuid->bytes[i]);
    }
    return quota_find(&pod.quota, text);
}

/* CUDA gives the bytes alone, where NVML also says which kind of device they name. */
static int find_in_quota(const CUuuid *uuid) {
    int gpu = find_as("GPU", uuid);
    return gpu >= 0 ? gpu : find_as("MIG", uuid);
}

/* The driver states it only for virtual memory. The agent's figures show any difference. */
static uint64_t block_of(CUdevice device) {
    size_t block = 0;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = on_device(device)};
    cuda.cuMemGetAllocationGranularity(&block, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return block && !(block & (block - 1)) ? block : USUAL_BLOCK;
}

static struct account *open_account(int gpu, uint64_t block) {
    struct account *account = &accounts[gpu];
    if (account->is_open)
        return account;
    account->quota = pod.quota.gpus[gpu];
    account->place = gpu;
    account->block = block;
    /* Of the request, so the quick path holds whatever becomes of the limit. */
    account->near_quota_mib = account->quota.request / MIB * 3 / 4;
    account->shared = &pod.ledger->gpus[gpu];
    account->balance = &account->shared->balances[pod.slot];
    account->evidence = pod_evidence(gpu);
    account->tenure = *account->balance & TENURE_MASK;
    account->is_open = true;
    return account;
}

/* A denial is not remembered: the next call finds out again. */
static struct account *deny(CUdevice device, enum denial denial) {
    static struct account denied[MAX_DEVICES];
    static struct ledger_gpu no_ledger;
    struct account *account = &denied[device];
    account->denial = denial;
    account->error = errno;
    if (!account->shared) {
        account->block = USUAL_BLOCK;
        account->shared = &no_ledger;
        account->balance = no_ledger.balances;
        account->evidence = pod_evidence(-1);
    }
    return account;
}

static COLD struct account *find_account(CUdevice device) {
    CUuuid uuid = {0};
    CUresult result = uuid_of(device, &uuid);
    if (result == CUDA_ERROR_INVALID_DEVICE || result == CUDA_ERROR_NOT_INITIALIZED ||
        result == CUDA_ERROR_DEINITIALIZED)
        return NULL;
    uint64_t block = block_of(device);
    pod_open();
    lock(&process_lock);
    int gpu = find_in_quota(&uuid);
    struct account *account = pod.fault    ? deny(device, POD_HAS_A_FAULT)
                              : gpu < 0    ? deny(device, NOT_THIS_PODS_GPU)
                              : pod_join() ? open_account(gpu, block)
                                           : deny(device, NO_SLOT);
    account->devices[driver_number()] = device;
    if (account->is_open)
        driver->accounts[device] = account;
    else if (pod.quota.audit)
        account = NULL;
    unlock(&process_lock);
    return account;
}

struct account *account_of(CUdevice device) {
    if (device < 0 || device >= MAX_DEVICES)
        return NULL;
    return driver->accounts[device] ?: find_account(device);
}

struct account *account_at(const CUmemLocation *location) {
    switch (location->type) {
    case CU_MEM_LOCATION_TYPE_DEVICE:
        return account_of(location->id);
    case CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN:
        return account_of(location->localized.deviceId);
    default:
        return NULL;
    }
}

static void widen_windows(struct account *account) {
    for (struct window *window = account->windows; window < account->windows + WINDOWS; window++) {
        window->least = lesser(window->least, account->least_settled);
        window->most = greater(window->most, minus(account->most_held, account->managed));
    }
    account->least_settled = account->settled;
    account->most_held = account->held;
}

void account_open_window(struct account *account, enum window_for purpose) {
    widen_windows(account);
    account->windows[purpose] = (struct window){account->settled, account->held - account->managed};
}

struct window account_window(struct account *account, enum window_for purpose) {
    widen_windows(account);
    return account->windows[purpose];
}

void account_count_managed(struct account *account, int64_t bytes) {
    widen_windows(account);
    account->managed += bytes;
    account->settled -= bytes;
    account->least_settled = account->settled;
}

void account_set_overhead(struct account *account, uint64_t overhead) {
    account_change(account, account->overhead, overhead);
    account->overhead = overhead;
    account->shared->overhead_mib[pod.slot] = (uint32_t)whole_mib(overhead);
}

void account_end_as_overhead(struct account *account, uint64_t before, uint64_t after) {
    account_end(account, before, after);
    account_set_overhead(account, account->overhead += after);
}

void account_begin_shrinking(struct account *account) {
    lock(&process_lock);
    account->doubtful += TOO_MANY_BYTES;
    unlock(&process_lock);
}

void account_end_shrinking(struct account *account) {
    lock(&process_lock);
    account->doubtful -= TOO_MANY_BYTES;
    unlock(&process_lock);
}

void account_note_peak(struct account *account) {
    struct ledger_gpu *shared = account->shared;
    if (ledger_held(shared) / MIB > shared->peak_mib) {
        if (ledger_slots_used(shared) > 1)
            pod_reap(shared);
        ledger_raise(&shared->peak_mib, ledger_held(shared) / MIB);
        observe_peak(account);
    }
    if (!account->open_refusal && account->block >= MIB) /* the quick path counts in MiB */
        account->quick_mib = lesser(shared->peak_mib, account->near_quota_mib);
}
