/* Pools keep memory after it is freed, so a pool is charged what the driver says it has reserved.
 * The memory that a device caches for graphs behaves alike, and is a pool here too.
 *
 * No lock is held while the driver is called. Readings of a pool's size are numbered instead, and
 * one that a later reading has overtaken is dropped.
 */
#pragma once

#include "account.h"
#include "capture.h"

#define SEVERAL_STREAMS ((CUstream) - 1)

/* Guarded by process_lock. A record is used again, and never freed. */
struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for a device's graph memory */
    CUmemLocation location;
    bool is_managed;
    struct account *account; /* set by the first allocation */

    uint64_t size;      /* as last read */
    uint64_t promised;  /* to calls under way, by which it may yet grow */
    uint64_t charged;   /* the size, and as much of that as it may not include */
    uint64_t allocated; /* bytes handed out, or about to be, and not yet freed */
    uint64_t threshold; /* what it keeps when a wait ends */
    _Atomic uint64_t readings;
    uint64_t latest_reading;
    unsigned users; /* calls under way that pass its handle to the driver */

    /* The stream that has yet to be seen past a free. Until then, only that one can reuse the
     * memory, and the pool cannot give it back. */
    CUstream freeing;
    uint64_t latest_free;

    bool is_destroyed; /* the driver keeps its memory until the last free is done */
    bool is_too_big;   /* it grew for a refused call, and could not shrink at once */

    /* For pool_layout.c. */
    uint64_t origin;
    struct layout *layout;
};

/* Frees from pools are numbered. A driver's `unseen_free` is its latest, or 0 if no wait can change
 * any of its pools. */
extern uint64_t pool_frees;
/* Counts the calls that may have changed a device's current pool. Guarded by process_lock. */
extern uint64_t pool_choices;

#define FOR_EACH_POOL(pool) for (struct pool *pool = driver->pools; pool; pool = pool->next)

/* One value for each stream, whichever of its handles is given. */
HOT CUstream stream_identity(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? (CUstream)&driver : stream ?: CU_STREAM_LEGACY;
}

struct pool_reading {
    uint64_t number; /* 0 if the driver would not say */
    cuuint64_t size;
};

/* For one of the pool's users. */
struct pool_reading pool_read(struct pool *pool);

/* The same for a pool that has a handle, and quicker while nothing is being captured. */
HOT struct pool_reading pool_read_quickly(const struct driver *copy, struct pool *pool) {
    if (unlikely(!capture_keep_out()))
        return pool_read(pool);
    cuuint64_t size;
    uint64_t number = ++pool->readings;
    CUresult result = copy->cuda_functions.cuMemPoolGetAttribute(
        pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &size);
    capture_restore(NO_CAPTURE);
    return likely(!result) ? (struct pool_reading){number, size} : pool_read(pool);
}

/* These need process_lock. */

HOT struct pool *pool_find(CUmemoryPool handle) {
    FOR_EACH_POOL(pool) {
        if (pool->handle == handle && handle && !pool->is_destroyed)
            return pool;
    }
    return NULL;
}

/* The record of that pool, new if need be. NULL if the host has no memory left. */
struct pool *pool_note(CUmemoryPool handle, CUmemLocation location, bool is_managed);
struct pool *pool_of_graphs(struct account *account);
void pool_charge(struct pool *pool, uint64_t size);
void pool_set_destroyed(struct pool *pool, bool is_destroyed);
/* Of a copy of the driver that has gone. */
void pools_forget(struct driver *gone);

/* Begins a call for which admit() has reserved that much. */
HOT void pool_begin(struct pool *pool, uint64_t reserved) {
    pool->users++;
    pool->promised += reserved;
    pool->charged += reserved;
}

/* Ends it, with a reading that was taken afterwards. With none, the forecast stands. */
HOT void pool_end(struct pool *pool, uint64_t reserved, struct pool_reading reading) {
    pool->users--;
    pool->promised -= reserved;
    uint64_t size = pool->size + (reading.number ? 0 : reserved);
    if (likely(reading.number > pool->latest_reading)) {
        pool->latest_reading = reading.number;
        size = reading.size;
    }
    if (unlikely(size != pool->size || size != pool->charged))
        pool_charge(pool, size);
}

/* `stream` is an identity, or NULL for a free that is done at once. */
HOT void pool_note_free(struct driver *copy, struct pool *pool, uint64_t bytes, CUstream stream) {
    pool->allocated -= bytes;
    if (stream && pool->freeing != stream)
        pool->freeing = pool->freeing ? SEVERAL_STREAMS : stream;
    atomic_store_explicit(&copy->unseen_free, pool->latest_free = ++pool_frees,
                          memory_order_relaxed);
}

/* These take it. */

void pool_refresh(struct pool *pool);
/* Takes back what it grew by for a call that has been refused. */
void pool_undo_growth(struct pool *pool);
void pools_refresh(struct account *account);
/* Shrinks all but `busy`. It waits for frees only if they could make up what is missing. */
void pools_trim(struct account *account, const struct pool *busy, uint64_t missing);
/* Waits, ten seconds at most, for the work that the GPU has been given. True if every free from its
 * pools is then known to be done. */
bool pools_await_frees(struct account *account);
/* After the program has waited for a stream, for SEVERAL_STREAMS to mean the current context's, or
 * for NULL to mean something else. `unseen_free` is the driver's from before the wait. */
void pools_after_wait(CUstream stream, uint64_t unseen_free);
