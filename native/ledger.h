/* The ledger: one file, mapped by every process of a pod, that says who holds how much.
 *
 * A process has a slot, and in it one word per GPU. To take memory it writes a bid into its
 * word, adds up all the words, and if they fit, turns the bid into held memory with a
 * compare-and-swap. Of two rivals, the later sees the earlier's bid, so both cannot pass the
 * quota. A rival may strike out a bid that is in its way, which fails that swap. So nobody ever
 * waits, and a process may die or stop at any instruction.
 *
 * Memory that a process has exported gets a slot of its own, which exports.h describes.
 */
#pragma once

#include "base.h"
#include "binding.h"

enum { LEDGER_SLOTS = 1024 };

/* A balance is, from the low bits: MiB held, MiB bid, and how often the slot has changed hands.
 * Adding whole balances therefore sums the first two at once. */
enum { BID_SHIFT = 24, TENURE_SHIFT = 50 };
#define HELD_MASK (((uint64_t)1 << BID_SHIFT) - 1)
#define TENURE_MASK (~(uint64_t)0 << TENURE_SHIFT)
#define BID_MASK (~(HELD_MASK | TENURE_MASK))

#define EXPORTED ((uint32_t)1 << 31)

struct ledger_gpu {
    _Atomic uint64_t slots_used; /* no later slot has ever held anything */
    _Atomic uint64_t peak_mib;
    _Atomic uint64_t refusals;
    _Atomic uint64_t last_refused_bytes;
    _Atomic uint64_t balances[LEDGER_SLOTS];
    /* The part of a balance that is overhead. For exported memory, EXPORTED and a random number. */
    _Atomic uint32_t overhead_mib[LEDGER_SLOTS];
};

/* The same in every version. */
struct file_header {
    char magic[8] __attribute__((nonstring));
    uint64_t version;
};

struct file_format {
    struct file_header header;
    size_t size;
};

struct ledger {
    struct file_header header;
    /* For NVML's process list: a slot lives by its lock, never by its pid. */
    _Atomic uint64_t pids[LEDGER_SLOTS];
    _Atomic uint64_t pid_namespaces[LEDGER_SLOTS];
    struct ledger_gpu gpus[GPUFENCE_MAX_GPUS]; /* in the quota file's order */
};

static const struct file_format LEDGER_FORMAT = {{"gpufence", 1}, sizeof(struct ledger)};

HOT uint64_t ledger_slots_used(const struct ledger_gpu *gpu) {
    uint64_t slots = gpu->slots_used;
    return likely(slots <= LEDGER_SLOTS) ? slots : LEDGER_SLOTS;
}

HOT uint64_t ledger_sum(const struct ledger_gpu *gpu) {
    uint64_t sum = gpu->balances[0];
#pragma GCC unroll 1
    for (uint64_t slot = ledger_slots_used(gpu); slot > 1; slot--)
        sum += gpu->balances[slot - 1];
    return sum;
}

static inline uint64_t ledger_held(const struct ledger_gpu *gpu) {
    return (ledger_sum(gpu) & HELD_MASK) * MIB;
}

/* The bytes in that slot if they are exported memory, and otherwise 0. */
static inline uint64_t ledger_exported(const struct ledger_gpu *gpu, uint64_t slot) {
    return gpu->overhead_mib[slot] & EXPORTED ? (gpu->balances[slot] & HELD_MASK) * MIB : 0;
}

/* The byte that is locked through a descriptor of that slot's exported memory, in whatever file the
 * descriptor is of. It lies far beyond the end of any. */
static inline uint64_t ledger_tag(const struct ledger_gpu *gpu, uint64_t slot) {
    return ((uint64_t)1 << 62) + (uint64_t)gpu->overhead_mib[slot] * LEDGER_SLOTS + slot;
}

/* A figure in MiB that a pod may have filled with anything, cut so that it cannot wrap. */
static inline uint64_t untrusted_bytes(uint64_t mib) {
    return lesser(mib, HELD_MASK) * MIB;
}

/* One attempt to add `extra` MiB to `*mine`, which reads `balance`, within `bound` MiB in all. */
HOT bool ledger_try(struct ledger_gpu *gpu, _Atomic uint64_t *mine, uint64_t balance,
                    uint64_t extra, uint64_t bound) {
    uint64_t bid = balance + (extra << BID_SHIFT);
    *mine = bid;
    uint64_t sum = ledger_sum(gpu);
    if (likely((sum & HELD_MASK) + ((sum & BID_MASK) >> BID_SHIFT) <= bound &&
               atomic_compare_exchange_strong(mine, &bid, balance + extra)))
        return true;
    *mine = balance;
    return false;
}

/* Looks at the file's header and size. */
enum fault file_check(int file, const struct file_format *format);
void ledger_strike_bids(struct ledger_gpu *gpu);
void ledger_raise(_Atomic uint64_t *figure, uint64_t value);
/* Locks one byte, for reading or writing as `type` says. A slot's is the one with its number. */
bool lock_byte(int file, uint64_t byte, short type);
/* The slot whose tag a descriptor carries, or -1. */
int ledger_slot_of(const struct ledger_gpu *gpu, int descriptor);
/* Gives back what dead processes held, and exported memory that nobody holds. `file` is a
 * descriptor of the ledger that has no locks. */
void ledger_reap(struct ledger_gpu *gpu, int file);
struct gpufence_usage ledger_usage(const struct ledger_gpu *gpu);
