/* What this process holds on one GPU, in bytes, and its word in the ledger.
 *
 * Each driver call that changes the amount is bracketed: admit() or account_begin() before it, and
 * account_end() after. In between, its bytes are charged, but the driver may or may not have them.
 * So a measurement is held against a window: the least and the most that the driver can have had.
 */
#pragma once

#include "lock.h"
#include "pod.h"

enum denial { GRANTED, POD_HAS_A_FAULT, NOT_THIS_PODS_GPU, NO_SLOT };

struct window {
    uint64_t least, most;
};

enum window_for { FOR_THE_AGENT, FOR_AN_ESTIMATE, WINDOWS };

struct account {
    struct ledger_gpu *shared;
    _Atomic uint64_t *balance;
    uint64_t tenure;
    uint64_t block;             /* the driver backs memory in blocks of this size */
    uint64_t near_quota_mib;    /* past this, overhead is checked as the room runs out */
    _Atomic uint64_t quick_mib; /* up to this, the pod is neither there nor at a new peak */
    struct gpu_quota quota;
    int place; /* of the GPU in the quota file */
    _Atomic CUdevice devices[MOST_COPIES];
    _Atomic enum denial denial;
    _Atomic int error; /* the errno behind NO_SLOT */
    _Atomic bool is_open;
    _Atomic bool has_exported;

    /* Guarded by process_lock. */
    uint64_t held;     /* tracked, overhead, and what calls under way have reserved */
    uint64_t overhead; /* contexts and whatever else the driver took unasked */
    uint64_t managed;  /* tracked, but missing from NVML's figure */
    uint64_t settled;  /* held, less that and what calls under way may change */
    uint64_t doubtful; /* settled, but charged only to be safe */
    uint64_t most_held, least_settled; /* since the windows were last widened */
    struct window windows[WINDOWS];
    int contexts;
    bool has_leftovers; /* of a copy of the driver that was closed with a context alive */

    /* For observe.c. */
    struct evidence_gpu *evidence;
    _Atomic uint64_t open_refusal;
    _Atomic bool was_just_refused;
};

/* In the quota file's order. */
extern struct account accounts[GPUFENCE_MAX_GPUS];

#define FOR_EACH_ACCOUNT(account)                                                                  \
    for (struct account *account = accounts; account < accounts + GPUFENCE_MAX_GPUS; account++)    \
        if (account->is_open)

/* NULL where we have no say: the driver knows no such device, or an audited pod was not given it.
 * A GPU that the pod may not use has an account that admits nothing. */
struct account *account_of(CUdevice device);
/* NULL too for host memory, which is free of charge. */
struct account *account_at(const CUmemLocation *location);

static inline CUdevice account_device(const struct account *account) {
    return account->devices[driver_number()];
}

static inline CUmemLocation on_device(CUdevice device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

/* The limit in force. Look at the request first wherever speed matters: it is never more. */
static inline uint64_t account_quota(const struct account *account) {
    return account->is_open ? control_bounds(account->place).quota : 0;
}

/* What would be left of the request after `bytes` more, or past that, of the quota. */
HOT int64_t account_room(const struct account *account, uint64_t bytes) {
    uint64_t total = ledger_held(account->shared) + bytes;
    return (likely(total <= account->quota.request) ? account->quota.request
                                                    : account_quota(account)) -
           total;
}

/* To be called once the pod's total may have reached a new height. */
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

/* Reserves `bytes` and begins a call, whatever the quota. */
static inline void account_force(struct account *account, uint64_t bytes) {
    account_set_held(account, account->held + bytes);
    account->most_held = greater(account->most_held, account->held);
}

/* One attempt to reserve `bytes`, which add `extra_mib` to the balance, and to begin a call. The
 * pod's total must stay within `bound_mib`. */
HOT bool account_try(struct account *account, uint64_t bytes, uint64_t extra_mib,
                     uint64_t bound_mib) {
    uint64_t balance = account->tenure | whole_mib(account->held);
    if (unlikely(!ledger_try(account->shared, account->balance, balance, extra_mib, bound_mib)))
        return false;
    if (unlikely((account->held += bytes) > account->most_held))
        account->most_held = account->held;
    return true;
}

/* Begins a call that will give `bytes` back. */
HOT void account_begin(struct account *account, uint64_t bytes) {
    if (unlikely((account->settled -= bytes) < account->least_settled))
        account->least_settled = account->settled;
}

/* Ends a call that was charged `before` when it began and is charged `after` from now on. */
HOT void account_end(struct account *account, uint64_t before, uint64_t after) {
    account->settled += after;
    if (unlikely(after > before))
        account_force(account, after - before);
    else if (after != before)
        account_set_held(account, account->held - before + after);
}

/* Both at once, for a change that has happened. */
static inline void account_change(struct account *account, uint64_t before, uint64_t after) {
    account_begin(account, minus(before, after));
    account_end(account, minus(before, after), minus(after, before));
}

/* Takes that much of what is settled for managed memory, or with a negative amount, back. */
void account_count_managed(struct account *account, int64_t bytes);
void account_set_overhead(struct account *account, uint64_t overhead);
/* account_end(), where what stays charged is overhead. */
void account_end_as_overhead(struct account *account, uint64_t before, uint64_t after);

void account_open_window(struct account *account, enum window_for purpose);
/* From the opening until now. */
struct window account_window(struct account *account, enum window_for purpose);

/* These two bracket a call that gives back an amount which is known only afterwards, and take
 * process_lock. Meanwhile no answer of the agent's lowers the overhead. */
void account_begin_shrinking(struct account *account);
void account_end_shrinking(struct account *account);

/* account_end() for callers that have nothing else to do under the lock. */
HOT void account_settle(struct account *account, uint64_t before, uint64_t after) {
    lock(&process_lock);
    account_end(account, before, after);
    unlock(&process_lock);
}
