/* What this process holds on one GPU, in bytes, and its word in the ledger.
 *
 * Each driver call that changes the amount is bracketed: admit() or account_begin() before it, and
 * account_end() after. A measurement that overlaps such a call is thrown away.
 */
#pragma once

#include "driver.h"
#include "lock.h"
#include "pod.h"

enum { MAX_DEVICES = 64 };

enum denial { GRANTED, POD_HAS_A_FAULT, NOT_THIS_PODS_GPU, NO_SLOT_LEFT };

struct account {
    struct ledger_gpu *shared;
    _Atomic uint64_t *balance;
    uint64_t tenure;
    uint64_t near_quota_mib;    /* past this, measure before each allocation */
    _Atomic uint64_t quick_mib; /* up to this, the pod is neither there nor at a new peak */
    struct gpu_quota quota;
    int place; /* of the GPU in the quota file */
    CUdevice device;
    _Atomic enum denial denial;
    _Atomic bool is_open;
    _Atomic CUmemoryPool current_pool; /* NULL if the driver must be asked; set under pools_lock */

    /* Guarded by process_lock. */
    uint64_t held;     /* tracked, overhead, and what calls under way have reserved */
    uint64_t overhead; /* contexts and whatever else the driver took unasked */
    uint64_t managed;  /* tracked, but missing from NVML's figure */
    uint64_t calls_begun, calls_ended;
    int contexts;
    bool overhead_may_fall;    /* at the next measurement */
    bool overhead_is_unsteady; /* at any measurement */
    unsigned steady_measurements;
    uint64_t measured_at_ms, measured_for_held;

    /* For observe.c. */
    struct evidence_gpu *evidence;
    _Atomic uint64_t open_refusal;
    _Atomic bool was_just_refused;
};

extern struct account accounts[MAX_DEVICES];
/* No later device has an account. */
extern _Atomic uint64_t accounts_used;

#define FOR_EACH_ACCOUNT(account)                                                                  \
    for (struct account *account = accounts; account < accounts + accounts_used; account++)        \
        if (account->is_open)

/* NULL where we have no say: the driver knows no such device, or an audited pod was not given it.
 * A GPU that the pod may not use has an account that admits nothing. */
struct account *account_of(CUdevice device);
/* NULL too for host memory, which is free of charge. */
struct account *account_at(const CUmemLocation *location);

/* The limit in force. Look at the request first wherever speed matters: it is never more. */
static inline uint64_t account_quota(const struct account *account) {
    return account->is_open ? control_bounds(account->place).quota : 0;
}

/* To be called once the pod's total may have reached a new height, and will stay there. */
void account_note_peak(struct account *account);

/* The rest need process_lock. */

HOT uint64_t whole_mib(uint64_t bytes) {
    return (bytes + MIB - 1) / MIB;
}

HOT void account_set_held(struct account *account, uint64_t held) {
    account->held = held;
    atomic_store_explicit(account->balance, account->tenure | whole_mib(held),
                          memory_order_release);
}

/* One attempt to reserve `bytes`, which add `extra_mib` to the balance, and to begin a call. The
 * pod's total must stay within `bound_mib`. */
HOT bool account_try(struct account *account, uint64_t bytes, uint64_t extra_mib,
                     uint64_t bound_mib) {
    uint64_t balance = account->tenure | whole_mib(account->held);
    if (unlikely(!ledger_try(account->shared, account->balance, balance, extra_mib, bound_mib)))
        return false;
    account->held += bytes;
    account->calls_begun++;
    return true;
}

HOT void account_begin(struct account *account) {
    account->calls_begun++;
}

/* Ends a call that was charged `before` when it began and is charged `after` from now on. */
HOT void account_end(struct account *account, uint64_t before, uint64_t after) {
    if (before != after)
        account_set_held(account, account->held - before + after);
    account->calls_ended++;
}

void account_set_overhead(struct account *account, uint64_t overhead);

/* account_end() for callers that have nothing else to do under the lock. */
HOT void account_settle(struct account *account, uint64_t before, uint64_t after) {
    lock(&process_lock);
    account_end(account, before, after);
    unlock(&process_lock);
}
