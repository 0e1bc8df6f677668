#include "ledger.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Locks of an open file description are seen from every container, and the kernel drops them
 * however their process ends. */
bool lock_byte(int file, uint64_t byte, short type) {
    return !fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = byte, .l_len = 1});
}

static bool is_locked(int file, uint64_t slot) {
    struct flock request = {.l_type = F_WRLCK, .l_start = (off_t)slot, .l_len = 1};
    return fcntl(file, F_OFD_GETLK, &request) || request.l_type != F_UNLCK;
}

/* Reads `piece` bytes at a time. False if a passing failure kept it from reading. */
static bool find_tags(const struct ledger_gpu *gpu, const char *path, size_t piece,
                      bool found[LEDGER_SLOTS]) {
    FILE *locks = fopen(path, "re");
    if (!locks)
        return fault_of(errno) != IS_OUT_OF_REACH;
    char buffer[piece];
    setvbuf(locks, buffer, _IOFBF, piece);
    for (char line[256], *last_word; fgets(line, sizeof line, locks);) {
        uint64_t byte = (last_word = strrchr(line, ' ')) ? strtoull(last_word, NULL, 10) : 0;
        found[byte % LEDGER_SLOTS] |= byte == ledger_tag(gpu, byte % LEDGER_SLOTS);
    }
    fclose(locks);
    return true;
}

int ledger_slot_of(const struct ledger_gpu *gpu, int descriptor) {
    char its_locks[sizeof "/proc/self/fdinfo/-2147483648"];
    sprintf(its_locks, "/proc/self/fdinfo/%d", descriptor);
    bool is_tagged[LEDGER_SLOTS] = {false};
    find_tags(gpu, its_locks, 1024, is_tagged);
    const bool *found = memchr(is_tagged, true, sizeof is_tagged);
    return found ? (int)(found - is_tagged) : -1;
}

/* Takes out of `unlocked` the exported memory that still has a descriptor. The kernel's list can
 * skip a lock between two reads, so one that is missing is sought again in pieces of other sizes.
 */
static void spare_tagged(const struct ledger_gpu *gpu, uint64_t *unlocked, uint64_t slots) {
    bool is_tagged[LEDGER_SLOTS] = {false}, is_sure = true;
    for (size_t piece = 3700;; piece -= 1100) {
        bool is_missing = false;
        for (uint64_t slot = 0; slot < slots; slot++) {
            if (!unlocked[slot] || !ledger_exported(gpu, slot))
                continue;
            if (is_tagged[slot] || !is_sure)
                unlocked[slot] = 0;
            else
                is_missing = true;
        }
        if (!is_missing || piece < 1000)
            return;
        is_sure = find_tags(gpu, "/proc/locks", piece, is_tagged);
    }
}

void ledger_reap(struct ledger_gpu *gpu, int file) {
    uint64_t slots = ledger_slots_used(gpu), unlocked[slots + 1];
    for (uint64_t slot = 0; slot < slots; slot++) {
        uint64_t balance = gpu->balances[slot];
        unlocked[slot] = (balance & ~TENURE_MASK) && !is_locked(file, slot) ? balance : 0;
    }
    spare_tagged(gpu, unlocked, slots);
    for (uint64_t slot = 0; slot < slots; slot++) {
        uint64_t balance = unlocked[slot];
        /* A descriptor may have been imported and closed meanwhile. If a slot has changed hands, so
         * has its tenure, and the swap fails. */
        if (balance && !(ledger_exported(gpu, slot) && is_locked(file, slot)))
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
        if (ledger_exported(gpu, slot))
            continue;
        usage.overhead += lesser(gpu->overhead_mib[slot], held) * MIB;
        usage.processes += held > 0;
    }
    return usage;
}
