/* The evidence file: what a pod's programs did that tells their need from their peak.
 *
 * It decides nothing. Without it the quota holds just the same, and only advice is more cautious.
 */
#pragma once

#include "ledger.h"

/* A refusal is open until its process gets that much after all, or is refused again. An allocator
 * that drops its cache may first wait for the GPU, but not for longer than this. */
enum { RECOVERY_MS = 10000 };

/* An open refusal is one word, or zero: its MiB, whether the card is that large, and its time. */
enum { FITS_CARD_SHIFT = 23, TIME_SHIFT = 24 };

enum look { AT_TOTAL = 1, AT_FREE = 2 };

struct evidence_gpu {
    /* First, because a reader must copy these before the figures that they turn into. */
    _Atomic uint64_t open_refusals[LEDGER_SLOTS];
    _Atomic uint64_t recovered;
    /* Of the other refusals: the largest, and the largest that the card could have met. */
    _Atomic uint64_t largest_mib, largest_possible_mib;

    _Atomic uint64_t looks;
    _Atomic uint64_t tracked_peak_mib;
    _Atomic uint64_t after_look_mib; /* of that peak, taken after a look at free memory */
    /* After a look at the total: the latest rise of the peak, the sum of the equal rises that led
     * up to it, and the greatest such sum. */
    _Atomic uint64_t step_mib, run_mib, in_one_go_mib;
};

struct evidence {
    struct file_header header;
    struct evidence_gpu gpus[GPUFENCE_MAX_GPUS]; /* in the quota file's order */
};

static const struct file_format EVIDENCE_FORMAT = {{"evidence", 1}, sizeof(struct evidence)};

static inline uint64_t refusal_mib(uint64_t refusal) {
    return refusal & (((uint64_t)1 << FITS_CARD_SHIFT) - 1);
}

/* The refusal may have come just after `now` was read. */
static inline bool refusal_may_recover(uint64_t refusal, uint64_t now) {
    return refusal && now + RECOVERY_MS - (refusal >> TIME_SHIFT) < 2 * RECOVERY_MS;
}

static inline void evidence_count_unmet(struct evidence_gpu *gpu, uint64_t refusal) {
    ledger_raise(&gpu->largest_mib, refusal_mib(refusal));
    if (refusal >> FITS_CARD_SHIFT & 1)
        ledger_raise(&gpu->largest_possible_mib, refusal_mib(refusal));
}
