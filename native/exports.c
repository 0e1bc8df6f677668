#include "exports.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each slot in use makes every allocation a little slower, and processes need slots too. */
enum { SLOTS_FOR_EXPORTS = 256 };

/* Stands in the ledger in place of a pid. No other process of the pod has or had the same. */
static uint64_t maker_of(const struct account *account) {
    return account->tenure | pod.slot;
}

static void *share_slot(int ledger, uint64_t slot) {
    return lock_byte(ledger, slot, F_RDLCK) ? pod_keep_locks(ledger) : NULL;
}

struct export export_begin(struct account *account, uint64_t bytes, int descriptor) {
    UNCANCELLABLE;
    struct ledger_gpu *gpu = account->shared;
    struct export export = {0};
    int ledger = pod_open_ledger();
    if (ledger < 0)
        return export;
    int slot = pod_take_slot(ledger, SLOTS_FOR_EXPORTS);
    if (slot >= 0) {
        gpu->overhead_mib[slot] = EXPORTED | (uint32_t)scramble(now_us());
        export.tag = ledger_tag(gpu, slot);
        export.locks = lock_byte(descriptor, export.tag, F_RDLCK) ? share_slot(ledger, slot) : NULL;
    }
    close(ledger);
    if (!export.locks)
        return (struct export){0};

    pod.ledger->pids[slot] = maker_of(account);
    pod.ledger->pid_namespaces[slot] = 0;
    ledger_raise(&gpu->slots_used, slot + 1);
    lock(&process_lock);
    gpu->balances[slot] += whole_mib(bytes);
    account_begin(account, bytes);
    account_end(account, bytes, 0);
    account->has_exported = true;
    unlock(&process_lock);
    return export;
}

void export_tag(struct export export, int descriptor) {
    lock_byte(descriptor, export.tag, F_RDLCK);
}

struct export export_join(int descriptor) {
    UNCANCELLABLE;
    struct export export = {0};
    for (int index = 0; !export.locks && index < pod.quota.gpu_count; index++) {
        const struct ledger_gpu *gpu = &pod.ledger->gpus[index];
        int slot = ledger_slot_of(gpu, descriptor), ledger = slot < 0 ? -1 : pod_open_ledger();
        if (ledger >= 0) {
            export = (struct export){share_slot(ledger, slot), ledger_tag(gpu, slot)};
            close(ledger);
        }
    }
    return export;
}

void export_leave(struct export export) {
    munmap(export.locks, 1);
}

uint64_t exports_made_here(struct account *account) {
    if (!account->has_exported)
        return 0;
    pod_reap(account->shared);
    uint64_t bytes = 0;
    for (uint64_t slot = 0; slot < SLOTS_FOR_EXPORTS; slot++)
        if (pod.ledger->pids[slot] == maker_of(account))
            bytes += ledger_exported(account->shared, slot);
    return bytes;
}
