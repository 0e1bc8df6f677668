/* Where a pool's allocations lie, and so how far it must grow for another.
 *
 * A pool takes memory in steps, and a step is busy while any allocation touches it. What is free in
 * the busy steps can serve only an allocation that fits into one of their gaps.
 */
#pragma once

#include "pool.h"

/* These three need process_lock. The first records a new allocation, so that its free is seen. */
void pool_record(struct pool *pool, uint64_t address, uint64_t bytes);
DETOUR void pool_enter(struct pool *pool, uint64_t address, uint64_t bytes);
DETOUR void pool_leave(struct pool *pool, uint64_t address, uint64_t bytes);

/* How much it is expected to grow by. What it really did is read back. Needs pools_lock. */
uint64_t pool_forecast(const struct pool *pool, uint64_t bytes);
