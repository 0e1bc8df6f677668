/* Decides whether a call may take memory. */
#pragma once

#include "account.h"

struct pool;

/* The quick answer, which needs process_lock: yes while the pod stays clear of its quota and of its
 * peak so far, since there is then nothing to measure or record. No means ask admit().
 * `bytes` is whole blocks. */
HOT bool admit_quickly(struct account *account, uint64_t bytes) {
    return account_try(account, bytes, bytes / MIB, account->quick_mib);
}

/* Reserves `bytes` and begins a call, or reports a refusal. To make room it may shrink this
 * process's pools, but for `busy`. */
bool admit_slowly(struct account *account, uint64_t bytes, const struct pool *busy);

static inline bool admit(struct account *account, uint64_t bytes) {
    return admit_slowly(account, bytes, NULL);
}

/* The same for what may be one of many pieces of a request, which is not met until it has them all.
 * The caller tells observe_success() once the memory is in use. */
bool admit_piece(struct account *account, uint64_t bytes);

/* For memory whose size shows only once the driver has taken it, and which is already charged:
 * true if it may stay. Otherwise the refusal is reported, and the caller gives the memory back. */
bool admit_afterwards_beside(struct account *account, uint64_t bytes, const struct pool *busy);

static inline bool admit_afterwards(struct account *account, uint64_t bytes) {
    return admit_afterwards_beside(account, bytes, NULL);
}
