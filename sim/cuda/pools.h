// Memory pools. A pool cuts allocations from one range of addresses, and backs that range in steps.
// A step that falls idle stays reserved, and can back any other part of the range.
//
// A free in stream order stays pending until the host has seen its stream get that far, as if the
// GPU were always behind. Until then only what is ordered after it can reuse the memory.
#pragma once

#include "driver.h"

#define POOL_STEP (process.machine.traits.pool_step)

// A place in the order of work. With no stream, it is in every stream of the context; the legacy
// stream's is in every stream that blocks.
struct place_in_work {
    uint64_t context, stream; // Ids, since a free outlives both.
    bool is_legacy, blocks;
    uint64_t turn;
};

struct pending_free {
    struct pending_free *older;
    struct piece *piece;
    struct place_in_work place;
    uint64_t follower; // The latest stream that was made to wait for it.
};

struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    CUdevice device;
    bool is_default, imported, destroyed;
    struct heap heap;
    struct piece *addresses, *lowest;
    unsigned *step_users;
    struct pending_free *pending;
    uint64_t reserved, busy, used, reserved_high, used_high, threshold;
    int may_reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
};

// pools.c
CUresult pool_new(CUmemoryPool *, const CUmemPoolProps *);
CUresult pool_allocate(CUmemoryPool, CUdeviceptr *, uint64_t size, struct place_in_work);
void pool_free_in_order(struct allocation *, struct place_in_work);
void pool_trim(CUmemoryPool, uint64_t keep);
void pool_destroy(CUmemoryPool);
void pools_finish_frees(struct place_in_work);
void pools_follow_frees(struct place_in_work, uint64_t follower);
void pools_release_excess(void);

// streams.c
struct place_in_work end_of_stream(CUstream);
struct place_in_work end_of_context(CUcontext);

// pool_choice.c
CUresult pool_of_device(CUdevice, CUmemoryPool *);
void pool_unchoose(CUmemoryPool);

static inline bool is_pool(CUmemoryPool pool) {
    return is_object(POOL, pool) && !pool->destroyed;
}
