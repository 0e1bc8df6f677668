#include "pool.h"

#include "context.h"
#include "graph_memory.h"
#include "pool_layout.h"

#include <stdlib.h>

enum { LONGEST_WAIT_US = 10000000 };

uint64_t pool_frees, pool_choices;

static struct pool *add(struct pool fields) {
    FOR_EACH_POOL(pool) {
        if (pool->is_destroyed && !pool->charged && !pool->allocated && !pool->users) {
            free(pool->layout);
            /* All but `next`, which is read without the lock. */
            memcpy(&pool->handle, &fields.handle, sizeof fields - offsetof(struct pool, handle));
            return pool;
        }
    }
    struct pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = fields;
        pool->next = driver->pools;
        driver->pools = pool;
    }
    return pool;
}

struct pool *pool_note(CUmemoryPool handle, CUmemLocation location, bool is_managed) {
    return pool_find(handle)
               ?: add((struct pool){
                      .handle = handle, .location = location, .is_managed = is_managed});
}

struct pool *pool_of_graphs(struct account *account) {
    FOR_EACH_POOL(pool) {
        if (!pool->handle && pool->account == account)
            return pool;
    }
    return add((struct pool){.account = account, .threshold = UINT64_MAX});
}

__attribute__((noinline)) struct pool_reading pool_read(struct pool *pool) {
    cuuint64_t size;
    uint64_t number = ++pool->readings;
    CUresult result =
        pool->handle
            ? RELAXED(
                  cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &size))
            : RELAXED(cuDeviceGetGraphMemAttribute(account_device(pool->account),
                                                   CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &size));
    return result ? (struct pool_reading){0} : (struct pool_reading){number, size};
}

void pool_charge(struct pool *pool, uint64_t size) {
    struct account *account = pool->account;
    size = lesser(size, TOO_MANY_BYTES);
    uint64_t rise = minus(size, pool->size), fall = minus(pool->size, size);
    uint64_t charged = greater(size, lesser(pool->charged, size + pool->promised));
    if (pool->is_managed)
        account_count_managed(account, -fall);
    account_begin(account, fall);
    account_end(account, pool->charged + rise - charged, rise);
    if (pool->is_managed)
        account_count_managed(account, rise);
    if (pool->is_destroyed)
        account->doubtful += size - pool->size;
    pool->is_too_big &= !fall;
    pool->size = size;
    pool->charged = charged;
    if (pool->handle)
        pool_learn_step(size);
    else if (fall)
        launches_forget();
}

/* The size of a destroyed one cannot be read, and may fall at any time. */
void pool_set_destroyed(struct pool *pool, bool is_destroyed) {
    if (pool->account)
        pool->account->doubtful += (is_destroyed - pool->is_destroyed) * pool->size;
    pool->is_destroyed = is_destroyed;
}

void pools_forget(struct driver *gone) {
    for (struct pool *pool = gone->pools; pool; pool = pool->next) {
        if (pool->charged) {
            pool->account->has_leftovers = true;
            pool_charge(pool, 0);
        }
        pool->allocated = 0;
        pool->is_destroyed = true;
        pool->account = NULL;
    }
}

static void refresh(struct pool *pool, const struct account *only, bool trims) {
    lock(&process_lock);
    bool is_meant = pool->account && (!only || pool->account == only);
    bool can_be_read = is_meant && !pool->is_destroyed;
    trims = (trims && pool->charged > pool->allocated) || pool->is_too_big;
    if (can_be_read)
        pool_begin(pool, 0);
    else if (is_meant && !pool->allocated && !pool->freeing && !pool->users)
        pool_charge(pool, 0);
    unlock(&process_lock);
    if (!can_be_read)
        return;

    if (trims && pool->handle)
        RELAXED(cuMemPoolTrimTo(pool->handle, 0));
    else if (trims)
        RELAXED(cuDeviceGraphMemTrim(account_device(pool->account)));
    struct pool_reading reading = pool_read(pool);
    lock(&process_lock);
    pool_end(pool, 0, reading);
    unlock(&process_lock);
}

void pool_refresh(struct pool *pool) {
    refresh(pool, NULL, false);
}

void pool_undo_growth(struct pool *pool) {
    lock(&process_lock);
    pool->is_too_big = true;
    unlock(&process_lock);
    pools_await_frees(pool->account);
    pool_refresh(pool);
}

void pools_refresh(struct account *account) {
    FOR_EACH_POOL(pool) {
        refresh(pool, account, false);
    }
}

/* Returns by how much they have shrunk, and adds what they might after their frees to `pending`. */
static uint64_t trim_all(struct account *account, const struct pool *busy, uint64_t *pending) {
    uint64_t shrunk = 0;
    FOR_EACH_POOL(pool) {
        lock(&process_lock);
        uint64_t before = pool->charged;
        bool is_meant = pool != busy && pool->account == account;
        unlock(&process_lock);
        if (!is_meant)
            continue;
        refresh(pool, account, true);
        lock(&process_lock);
        shrunk += minus(before, pool->charged);
        *pending += pool->freeing ? minus(pool->charged, pool->allocated) : 0;
        unlock(&process_lock);
    }
    return shrunk;
}

void pools_trim(struct account *account, const struct pool *busy, uint64_t missing) {
    uint64_t pending = 0;
    missing = minus(missing, trim_all(account, busy, &pending));
    if (missing && missing <= pending) {
        pools_await_frees(account);
        trim_all(account, busy, &pending);
    }
}

/* Not with cuCtxSynchronize: a kernel may be waiting for this very thread. */
static bool await_event(CUevent event) {
    uint64_t deadline = now_us() + LONGEST_WAIT_US;
    CUresult result;
    while ((result = RELAXED(cuEventQuery(event))) == CUDA_ERROR_NOT_READY && nap_until(deadline)) {
    }
    return !result && !RELAXED(cuEventSynchronize(event)); /* which is when pools take notice */
}

bool pools_await_frees(struct account *account) {
    struct context *context = context_current();
    uint64_t unseen_free = driver->unseen_free;
    CUcontext handle;
    CUevent event;
    if (!context || context->account != account || cuda.cuCtxGetCurrent(&handle) ||
        RELAXED(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING)))
        return false;
    /* Either would invalidate a capture. Before CUDA 12.5 there is only the second, which does not
     * cover non-blocking streams. */
    bool covers_all = false, is_recorded = false;
    if (capture_keep_out()) {
        covers_all = !cuda.cuCtxRecordEvent(handle, event);
        is_recorded = covers_all || !cuda.cuEventRecord(event, CU_STREAM_LEGACY);
        capture_restore(NO_CAPTURE);
    }

    bool is_done = is_recorded && await_event(event);
    RELAXED(cuEventDestroy_v2(event));
    if (is_done)
        pools_after_wait(covers_all ? SEVERAL_STREAMS : CU_STREAM_LEGACY, unseen_free);
    return is_done && covers_all;
}

COLD void pools_after_wait(CUstream stream, uint64_t unseen_free) {
    /* These mean something only with the context, whose GPU may not be a pool's. */
    bool is_relative = stream == SEVERAL_STREAMS || stream == CU_STREAM_LEGACY ||
                       stream == stream_identity(CU_STREAM_PER_THREAD);
    struct context *context = is_relative ? context_lock_current(driver) : NULL;
    const struct account *current = context ? context->account : NULL;
    if (context)
        unlock(&process_lock);

    bool all_are_seen = true;
    FOR_EACH_POOL(pool) {
        lock(&process_lock);
        if (pool->latest_free <= unseen_free && (!is_relative || pool->account == current) &&
            (stream == SEVERAL_STREAMS || stream == pool->freeing))
            pool->freeing = NULL;
        all_are_seen &= !pool->freeing;
        bool may_have_shrunk = pool->charged > greater(pool->allocated, pool->threshold) ||
                               pool->is_too_big || (pool->is_destroyed && pool->charged);
        unlock(&process_lock);
        if (may_have_shrunk)
            pool_refresh(pool);
    }
    if (all_are_seen)
        atomic_compare_exchange_strong(&driver->unseen_free, &unseen_free, 0);
}
