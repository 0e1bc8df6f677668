#include "observe.h"

static uint64_t describe_refusal(const struct account *account, uint64_t bytes) {
    size_t card = 0;
    cuda.cuDeviceTotalMem_v2(&card, account_device(account));
    uint64_t fits_card = bytes <= card, mib = whole_mib(lesser(bytes, TOO_MANY_BYTES));
    return now_ms() << TIME_SHIFT | fits_card << FITS_CARD_SHIFT | mib;
}

/* A caching allocator tries twice: once as it is, and once with its cache dropped. So a refusal on
 * top of an open one has reached the program, and both are unmet. */
void observe_refusal(struct account *account, uint64_t bytes) {
    struct evidence_gpu *gpu = account->evidence;
    uint64_t refusal = describe_refusal(account, bytes);
    bool is_repeated = refusal_may_recover(account->open_refusal, now_ms());
    account->was_just_refused = true;
    if (is_repeated || pod.quota.audit) {
        evidence_count_unmet(gpu, refusal);
        refusal = 0;
    }
    /* The earlier one may be that of a dead process, which had this slot. */
    evidence_count_unmet(gpu, gpu->open_refusals[pod.slot]);
    gpu->open_refusals[pod.slot] = account->open_refusal = refusal;
    account->quick_mib = 0; /* The next allocation must pass by observe_success(). */
}

void observe_success(struct account *account, uint64_t bytes) {
    uint64_t refusal = account->open_refusal;
    account->was_just_refused = false;
    if (!refusal)
        return;
    bool is_in_time = refusal_may_recover(refusal, now_ms());
    if (is_in_time && whole_mib(bytes) < refusal_mib(refusal))
        return;
    if (atomic_compare_exchange_strong(&account->open_refusal, &refusal, 0) && is_in_time) {
        account->evidence->recovered++;
        atomic_compare_exchange_strong(&account->evidence->open_refusals[pod.slot], &refusal, 0);
    }
}

/* PyTorch reads the free memory after each refusal, only to put it in a message. */
void observe_look(struct account *account, enum look look) {
    if (account && account->is_open && !account->was_just_refused)
        account->evidence->looks |= look;
}

void observe_peak(const struct account *account) {
    struct evidence_gpu *gpu = account->evidence;
    struct gpufence_usage usage = ledger_usage(account->shared);
    uint64_t tracked = (usage.held - usage.overhead) / MIB, before = gpu->tracked_peak_mib;
    if (tracked <= before ||
        !atomic_compare_exchange_strong(&gpu->tracked_peak_mib, &before, tracked))
        return;
    uint64_t step = tracked - before;
    if (gpu->looks & AT_FREE)
        gpu->after_look_mib += step;
    if (gpu->looks) {
        gpu->run_mib = step + (atomic_exchange(&gpu->step_mib, step) == step ? gpu->run_mib : 0);
        ledger_raise(&gpu->in_one_go_mib, gpu->run_mib);
    }
}
