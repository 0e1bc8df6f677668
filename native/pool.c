#include "pool.h"

#include <stdlib.h>

lock_t pools_lock;

/* A list, since a process has a handful. */
static struct pool *_Atomic pools;

struct pool *pool_find(CUmemoryPool handle) {
    struct pool *pool = handle ? pools : NULL;
    while (pool && (pool->handle != handle || pool->is_destroyed))
        pool = pool->next;
    return pool;
}

static struct pool *add(struct pool fields) {
    struct pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = fields;
        pool->next = pools;
        pools = pool;
    }
    return pool;
}

struct pool *pool_note(CUmemoryPool handle, CUmemLocation location, bool is_managed) {
    return pool_find(handle)
               ?: add((struct pool){
                      .handle = handle, .location = location, .is_managed = is_managed});
}

struct pool *pool_of_graphs(struct account *account) {
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (!pool->handle && pool->account == account)
            return pool;
    return add((struct pool){.account = account});
}

static uint64_t size_now(const struct pool *pool) {
    if (pool->is_destroyed)
        return pool->allocated ? pool->charged : 0;
    cuuint64_t size;
    CUstreamCaptureMode mode = capture_relax();
    CUresult result =
        pool->handle
            ? cuda.cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &size)
            : cuda.cuDeviceGetGraphMemAttribute(pool->account->device,
                                                CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &size);
    capture_restore(mode);
    return result ? pool->charged : lesser(size, TOO_MANY_BYTES);
}

static void charge(struct pool *pool, uint64_t reserved, uint64_t size) {
    if (pool->is_managed)
        pool->account->managed += size - pool->charged;
    account_end(pool->account, pool->charged + reserved, size);
    pool->charged = size;
}

uint64_t pool_settle(struct pool *pool, uint64_t reserved) {
    uint64_t size = size_now(pool), grown = minus(size, pool->charged);
    lock(&process_lock);
    charge(pool, reserved, size);
    unlock(&process_lock);
    return grown;
}

void pool_refresh(struct pool *pool) {
    uint64_t size = pool->account ? size_now(pool) : 0;
    if (size == pool->charged)
        return;
    lock(&process_lock);
    account_begin(pool->account);
    charge(pool, 0, size);
    unlock(&process_lock);
}

void pool_trim(struct pool *pool, uint64_t keep) {
    uint64_t before = pool->charged;
    CUstreamCaptureMode mode = capture_relax();
    if (pool->handle)
        cuda.cuMemPoolTrimTo(pool->handle, keep);
    else
        cuda.cuDeviceGraphMemTrim(pool->account->device);
    capture_restore(mode);
    pool_refresh(pool);
    if (pool->charged < before)
        pool->is_too_big = false;
}

void pools_refresh(struct account *account) {
    if (!pools)
        return;
    lock(&pools_lock);
    struct pool *kept = NULL, *next;
    for (struct pool *pool = pools; pool; pool = next) {
        next = pool->next;
        if (pool->account == account && pool->is_too_big && !pool->is_destroyed)
            pool_trim(pool, 0);
        else if (pool->account == account)
            pool_refresh(pool);

        if (!pool->is_destroyed || pool->charged || pool->allocated) {
            kept = pool;
            continue;
        }
        if (kept)
            kept->next = next;
        else
            pools = next;
        free(pool->shared_steps.entries);
        free(pool);
    }
    unlock(&pools_lock);
}

void pools_trim(struct account *account, const struct pool *busy) {
    lock(&pools_lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->account == account && pool != busy && !pool->is_destroyed &&
            pool->charged > pool->allocated)
            pool_trim(pool, 0);
    unlock(&pools_lock);
}
