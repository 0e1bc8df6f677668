/* The calls that make, find, choose and shrink pools. */
#include "../context.h"
#include "../pool.h"

enum { LONGEST_WAIT_US = 1000000 };

/* A pool does not say where its memory lies, so remember it from the call that hands the pool out.
 */
#define HAND_OUT(call, location, type)                                                             \
    bool held = holding();                                                                         \
    CUresult result = cuda.call;                                                                   \
    if (held && !result) {                                                                         \
        lock(&process_lock);                                                                       \
        pool_note(*pool, location, type == CU_MEM_ALLOCATION_TYPE_MANAGED);                        \
        unlock(&process_lock);                                                                     \
    }                                                                                              \
    return result

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    HAND_OUT(cuMemPoolCreate(pool, properties), properties->location, properties->allocType);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    HAND_OUT(cuDeviceGetDefaultMemPool(pool, device), on_device(device),
             CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    HAND_OUT(cuDeviceGetMemPool(pool, device), on_device(device), CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type) {
    HAND_OUT(cuMemGetDefaultMemPool(pool, location, type), *location, type);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
    HAND_OUT(cuMemGetMemPool(pool, location, type), *location, type);
}

/* After a call that may have changed them. */
static CUresult forget_current_pools(CUresult result) {
    lock(&process_lock);
    pool_choices++;
    for (struct context *context = driver->contexts; context; context = context->next_alive)
        context->current_pool = NULL;
    unlock(&process_lock);
    return result;
}

#define CHOOSE(call) return holding() ? forget_current_pools(cuda.call) : cuda.call

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    CHOOSE(cuDeviceSetMemPool(device, pool));
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool) {
    CHOOSE(cuMemSetMemPool(location, type, pool));
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    bool held = holding();
    CUresult result = cuda.cuMemPoolSetAttribute(handle, attribute, value);
    if (!held || result || attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return result;
    lock(&process_lock);
    struct pool *pool = pool_find(handle);
    if (pool) {
        memcpy(&pool->threshold, value, sizeof pool->threshold);
        pool_note_free(driver, pool, 0, NULL); /* the next wait may release more */
    }
    unlock(&process_lock);
    return result;
}

static struct pool *find(CUmemoryPool handle) {
    if (!holding())
        return NULL;
    lock(&process_lock);
    struct pool *pool = pool_find(handle);
    unlock(&process_lock);
    return pool;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    struct pool *pool = find(handle);
    CUresult result = cuda.cuMemPoolTrimTo(handle, keep);
    if (pool)
        pool_refresh(pool);
    return result;
}

static bool has_other_users(const struct pool *pool) {
    lock(&process_lock);
    bool has = pool->users > 1;
    unlock(&process_lock);
    return has;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    struct pool *pool = find(handle);
    if (!pool)
        return cuda.cuMemPoolDestroy(handle);
    /* Another thread of ours may be reading its size, and none may start to. */
    lock(&process_lock);
    pool->users++;
    pool_set_destroyed(pool, true);
    unlock(&process_lock);
    uint64_t deadline = now_us() + LONGEST_WAIT_US;
    while (has_other_users(pool) && nap_until(deadline)) {
    }

    CUresult result = forget_current_pools(cuda.cuMemPoolDestroy(handle));
    lock(&process_lock);
    pool->users--;
    pool_set_destroyed(pool, !result);
    unlock(&process_lock);
    pool_refresh(pool);
    return result;
}
