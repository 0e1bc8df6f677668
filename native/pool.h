/* Pools keep memory after it is freed, so a pool is charged what the driver says it has reserved.
 * The memory that a device caches for graphs behaves alike, and is a pool here too. */
#pragma once

#include "account.h"
#include "table.h"

struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for a device's graph memory */
    CUmemLocation location;
    bool is_managed;
    _Atomic uint64_t allocated; /* bytes handed out and not yet freed */
    /* Set by pool_layout.c: the first address handed out, and the bytes of the steps in use. */
    uint64_t origin;
    _Atomic uint64_t busy;
    /* The steps in which allocations start or end; `bytes` is how many do. */
    struct table shared_steps;

    /* Guarded by pools_lock. */
    struct account *account; /* set by the first allocation */
    uint64_t charged;
    bool is_destroyed; /* the driver keeps its memory until the last allocation is freed */
    bool is_too_big;   /* it grew for a refused call, and could not shrink at once */
};

/* Taken before process_lock. Held from a call that grows a pool until its new size is charged. */
extern lock_t pools_lock;

static inline CUmemLocation on_device(CUdevice device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

/* These need pools_lock. */
struct pool *pool_find(CUmemoryPool handle);
/* The record of that pool, new if need be. NULL if the host has no memory left. */
struct pool *pool_note(CUmemoryPool handle, CUmemLocation location, bool is_managed);
struct pool *pool_of_graphs(struct account *account);
/* Ends a call that had reserved `reserved`, and charges the pool's present size in its place.
 * Returns how much the pool grew. */
uint64_t pool_settle(struct pool *pool, uint64_t reserved);
void pool_refresh(struct pool *pool);
void pool_trim(struct pool *pool, uint64_t keep);

/* These take it. */
void pools_refresh(struct account *account);
void pools_trim(struct account *account, const struct pool *busy);
