#include "admit.h"

#include "observe.h"
#include "overhead.h"
#include "pool.h"
#include "refusal.h"

#include <sched.h>

/* Rivals settle in a round or two. Only a ledger full of garbage gets to the end. */
enum { MOST_ROUNDS = 1000 };

HOT bool reserve_within(struct account *account, uint64_t bytes, uint64_t most) {
    for (int round = 0; round < MOST_ROUNDS; round++) {
        lock(&process_lock);
        uint64_t extra = whole_mib(account->held + bytes) - whole_mib(account->held);
        /* Nothing more always fits, even in a pod that has grown past its quota. */
        uint64_t bound = extra ? most / MIB : UINT64_MAX;
        bool fits = ledger_held(account->shared) / MIB + extra <= bound;
        bool reserved = fits && account_try(account, bytes, extra, bound);
        unlock(&process_lock);
        if (reserved || !fits)
            return reserved;
        ledger_strike_bids(account->shared);
        sched_yield();
    }
    return false;
}

static __attribute__((noinline)) bool reserve(struct account *account, uint64_t bytes) {
    return reserve_within(account, bytes, account_quota(account));
}

static bool make_room_and_reserve(struct account *account, uint64_t bytes,
                                  const struct pool *busy) {
    pod_reap(account->shared);
    pools_refresh(account);
    if (reserve(account, bytes))
        return true;
    /* The driver too empties its pools before it reports a full GPU. */
    if (!pod.quota.audit)
        pools_trim(account, busy);
    overhead_refresh_if_it_may_fall(account);
    return reserve(account, bytes);
}

static COLD bool reserve_or_refuse(struct account *account, uint64_t bytes,
                                   const struct pool *busy) {
    if (account->denial) {
        refusal_report_denial(account);
        return false;
    }
    overhead_refresh_before(account, bytes);
    if (!reserve_within(account, bytes, account->quota.request) && !reserve(account, bytes) &&
        !make_room_and_reserve(account, bytes, busy)) {
        refusal_report(account, bytes, 0);
        if (!pod.quota.audit)
            return false;
        lock(&process_lock);
        account_begin(account);
        account_set_held(account, account->held + bytes);
        unlock(&process_lock);
    }
    return true;
}

COLD bool admit_slowly(struct account *account, uint64_t bytes, const struct pool *busy) {
    if (!reserve_or_refuse(account, bytes, busy))
        return false;
    observe_success(account, bytes);
    return true;
}

bool admit_piece(struct account *account, uint64_t bytes) {
    return reserve_or_refuse(account, bytes, NULL);
}

static bool is_over_quota(const struct account *account) {
    return ledger_held(account->shared) > account_quota(account);
}

bool admit_afterwards(struct account *account, uint64_t bytes) {
    if (is_over_quota(account))
        pod_reap(account->shared);
    if (is_over_quota(account)) {
        refusal_report(account, bytes, bytes);
        if (!pod.quota.audit)
            return false;
    }
    account_note_peak(account);
    return true;
}
