#include "ledger.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum fault file_check(int file, const struct file_format *format) {
    struct file_header header;
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, format->header.magic, sizeof header.magic))
        return IS_DAMAGED;
    if (header.version != format->header.version)
        return header.version > format->header.version ? IS_NEWER : IS_DAMAGED;
    return lseek(file, 0, SEEK_END) == (off_t)format->size ? NO_FAULT : IS_DAMAGED;
}

void ledger_strike_bids(struct ledger_gpu *gpu) {
    for (uint64_t slot = 0; slot < ledger_slots_used(gpu); slot++) {
        uint64_t balance = gpu->balances[slot];
        if (balance & BID_MASK)
            atomic_compare_exchange_strong(&gpu->balances[slot], &balance, balance & ~BID_MASK);
    }
}

void ledger_raise(_Atomic uint64_t *figure, uint64_t value) {
    uint64_t seen = *figure;
    while (seen < value && !atomic_compare_exchange_weak(figure, &seen, value)) {
    }
}

/* A slot's lock is on the byte with its number. Locks of an open file description are seen from
 * every container, and the kernel drops them however their process ends. */
static struct flock slot_lock(uint64_t slot) {
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)slot, .l_len = 1};
}

bool ledger_slot_is_alive(int file, uint64_t slot) {
    struct flock request = slot_lock(slot);
    return fcntl(file, F_OFD_GETLK, &request) || request.l_type != F_UNLCK;
}

bool ledger_lock_slot(int file, uint64_t slot) {
    struct flock request = slot_lock(slot);
    return !fcntl(file, F_OFD_SETLK, &request);
}

void ledger_reap(struct ledger_gpu *gpu, int file) {
    for (uint64_t slot = 0; slot < ledger_slots_used(gpu); slot++) {
        uint64_t balance = gpu->balances[slot];
        /* If the slot changes hands meanwhile, so does its tenure, and the swap fails. */
        if ((balance & ~TENURE_MASK) && !ledger_slot_is_alive(file, slot))
            atomic_compare_exchange_strong(&gpu->balances[slot], &balance, balance & TENURE_MASK);
    }
}

struct gpufence_usage ledger_usage(const struct ledger_gpu *gpu) {
    struct gpufence_usage usage = {
        .peak = untrusted_bytes(gpu->peak_mib),
        .refusals = gpu->refusals,
        .last_refused = gpu->last_refused_bytes,
    };
    for (uint64_t slot = 0; slot < ledger_slots_used(gpu); slot++) {
        uint64_t held = gpu->balances[slot] & HELD_MASK;
        usage.held += held * MIB;
        usage.overhead += lesser(gpu->overhead_mib[slot], held) * MIB;
        usage.processes += held > 0;
    }
    return usage;
}
