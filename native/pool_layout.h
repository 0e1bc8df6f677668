/* Where a pool's allocations lie, and so how far it must grow for another.
 *
 * A pool takes memory in steps, and a step is busy while any allocation touches it. What is free in
 * the busy steps can serve only an allocation that fits into one of their gaps. The gaps matter
 * only near the quota, so they are followed from the first time that the pool gets there.
 *
 * Everything here needs process_lock.
 */
#pragma once

#include "allocation.h"
#include "pool.h"

#define USUAL_STEP (32 * MIB)
#define LARGEST_STEP (64 * MIB)

/* From a size that a pool has had. */
void pool_learn_step(uint64_t size);
DETOUR void layout_enter(struct pool *pool, uint64_t address, uint64_t bytes);
DETOUR void layout_leave(struct pool *pool, uint64_t address);

/* Records a new allocation, so that its free is seen. */
HOT void pool_record(struct driver *copy, struct pool *pool, uint64_t address, uint64_t bytes) {
    table_add(&copy->allocations, (struct entry){address, bytes, pool, POOLED, NULL});
    if (unlikely(!pool->origin))
        pool->origin = address;
    if (unlikely(pool->layout))
        layout_enter(pool, address, bytes);
}

/* Whether the most that the pool could grow by for that allocation would pass the request. */
HOT bool pool_is_tight(const struct pool *pool, uint64_t bytes) {
    return ledger_held(pool->account->shared) + bytes + 2 * LARGEST_STEP >
           pool->account->quota.request;
}

/* How much it is expected to grow by, if it can reuse what has been freed or if it cannot. What it
 * really did is read back. */
uint64_t pool_forecast(struct pool *pool, uint64_t bytes, bool can_reuse);
