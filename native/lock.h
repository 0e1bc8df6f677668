/* A lock between the threads of one process. No lock is ever shared between processes.
 *
 * Not pthread's: that costs ten times the instructions, and on old glibc needs libpthread, which
 * every process in the container would then have to load.
 */
#pragma once

#include "base.h"

enum { UNLOCKED = 0, LOCKED = 1, AWAITED = 2 }; /* bits */
typedef _Atomic int lock_t;

/* Guards every account and table. Never held across a call into the driver or the loader. */
extern lock_t process_lock;

DETOUR void lock_wait(lock_t *word);
DETOUR void lock_wake(lock_t *word);

HOT void lock(lock_t *word) {
    if (unlikely(atomic_fetch_or(word, LOCKED) & LOCKED))
        lock_wait(word);
}

static inline bool try_lock(lock_t *word) {
    return !(atomic_fetch_or(word, LOCKED) & LOCKED);
}

HOT void unlock(lock_t *word) {
    if (unlikely(atomic_fetch_sub(word, LOCKED) != LOCKED))
        lock_wake(word);
}
