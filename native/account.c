#include "account.h"

#include "observe.h"

#include <stdio.h>

struct account accounts[MAX_DEVICES];
_Atomic uint64_t accounts_used;

/* A denied account keeps its books here. */
static struct ledger_gpu no_ledger;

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

static void open_account(struct account *account, int gpu) {
    account->denial = pod.fault    ? POD_HAS_A_FAULT
                      : gpu < 0    ? NOT_THIS_PODS_GPU
                      : pod_join() ? GRANTED
                                   : NO_SLOT_LEFT;
    if (account->denial) {
        if (!account->shared) {
            account->device = (CUdevice)(account - accounts);
            account->shared = &no_ledger;
            account->balance = no_ledger.balances;
            account->evidence = pod_evidence(-1);
        }
        return;
    }
    account->device = (CUdevice)(account - accounts);
    account->quota = pod.quota.gpus[gpu];
    account->place = gpu;
    /* Of the request, so the quick path holds whatever becomes of the limit. */
    account->near_quota_mib = account->quota.request / MIB * 3 / 4;
    account->shared = &pod.ledger->gpus[gpu];
    account->balance = &account->shared->balances[pod.slot];
    account->evidence = pod_evidence(gpu);
    account->tenure = *account->balance & TENURE_MASK;
    account->is_open = true;
    ledger_raise(&accounts_used, (uint64_t)account->device + 1);
}

struct account *account_of(CUdevice device) {
    if (device < 0 || device >= MAX_DEVICES)
        return NULL;
    struct account *account = &accounts[device];
    if (likely(account->is_open))
        return account;

    CUuuid uuid = {0};
    CUresult result = uuid_of(device, &uuid);
    if (result == CUDA_ERROR_INVALID_DEVICE || result == CUDA_ERROR_NOT_INITIALIZED ||
        result == CUDA_ERROR_DEINITIALIZED)
        return NULL;
    lock(&process_lock);
    if (!account->is_open)
        open_account(account, find_in_quota(&uuid));
    unlock(&process_lock);
    return account->denial && pod.quota.audit ? NULL : account;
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

void account_set_overhead(struct account *account, uint64_t overhead) {
    account_set_held(account, account->held - account->overhead + overhead);
    account->overhead = overhead;
    account->shared->overhead_mib[pod.slot] = (uint32_t)whole_mib(overhead);
}

void account_note_peak(struct account *account) {
    struct ledger_gpu *shared = account->shared;
    if (ledger_held(shared) / MIB > shared->peak_mib) {
        if (ledger_slots_used(shared) > 1)
            pod_reap(shared);
        ledger_raise(&shared->peak_mib, ledger_held(shared) / MIB);
        observe_peak(account);
    }
    if (!account->open_refusal)
        account->quick_mib = lesser(shared->peak_mib, account->near_quota_mib);
}
