/* Stream-ordered allocation. */
#include "../admit.h"
#include "../allocation.h"
#include "../pool_layout.h"

static struct account *account_of_stream(CUstream stream) {
    lock(&process_lock);
    struct account *only = context_if_only_one ? context_if_only_one->account : NULL;
    unlock(&process_lock);
    if (only)
        return only;
    CUcontext handle;
    struct context *context = cuda.cuStreamGetCtx(stream, &handle) ? NULL : context_find(handle);
    return context ? context->account : NULL;
}

struct order {
    struct pool *pool; /* NULL if the call is none of our business */
    uint64_t reserved;
};

/* The pool's record, with its account set; NULL for a pool of host memory. Needs pools_lock. */
static struct pool *chargeable_pool(CUmemoryPool handle, CUstream stream) {
    struct pool *pool = pool_find(handle);
    if (pool && !pool->account)
        pool->account = account_at(&pool->location);
    if (pool && (pool->account || !pool->is_managed))
        return pool->account ? pool : NULL;

    /* Managed memory with no home, or a pool that we never saw: it goes where the work runs. */
    struct account *account = account_of_stream(stream);
    if (!account || !(pool = pool ?: pool_note(handle, on_device(account->device), false)))
        return NULL;
    pool->account = account;
    return pool;
}

/* If it returns true and sets a pool, pools_lock is held. */
static bool order_open(struct order *order, CUmemoryPool handle, uint64_t bytes, CUstream stream) {
    lock(&pools_lock);
    struct pool *pool = order->pool = handle ? chargeable_pool(handle, stream) : NULL;
    if (!pool) {
        unlock(&pools_lock);
        return true;
    }
    order->reserved = pool_forecast(pool, bytes);
    if (!order->reserved) {
        lock(&process_lock);
        account_begin(pool->account);
        unlock(&process_lock);
        return true;
    }
    unlock(&pools_lock);
    if (!admit_slowly(pool->account, order->reserved, pool))
        return false;
    lock(&pools_lock);
    return true;
}

static CUresult order_close(const struct order *order, CUresult result, const CUdeviceptr *address,
                            uint64_t bytes, CUstream stream) {
    struct pool *pool = order->pool;
    if (!pool)
        return result;
    uint64_t before = pool->charged, grown = pool_settle(pool, order->reserved);
    bool allocated = !result && *address;
    if (allocated && grown > order->reserved && !admit_afterwards(pool->account, grown)) {
        /* The free is in stream order and we may not wait, so the trim may have to be repeated. */
        cuda.cuMemFreeAsync(*address, stream);
        pool->is_too_big = true;
        pool_trim(pool, before);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    } else if (allocated) {
        lock(&process_lock);
        pool_record(pool, *address, bytes);
        unlock(&process_lock);
        if (grown)
            account_note_peak(pool->account);
    }
    unlock(&pools_lock);
    return result;
}

static COLD CUmemoryPool ask_current_pool(struct account *account) {
    CUmemoryPool handle;
    lock(&pools_lock);
    CUstreamCaptureMode mode = capture_relax();
    if (cuda.cuDeviceGetMemPool(&handle, account->device))
        handle = NULL;
    capture_restore(mode);
    account->current_pool = handle;
    unlock(&pools_lock);
    return handle;
}

static CUmemoryPool current_pool(CUstream stream) {
    struct account *account = account_of_stream(stream);
    return account ? account->current_pool ?: ask_current_pool(account) : NULL;
}

/* Under capture nothing is allocated yet: the graph is charged when it runs. */
#define ALLOCATE(pool, stream, call)                                                               \
    struct order order = {0};                                                                      \
    if (holding() && !is_capturing(stream) && !order_open(&order, pool, bytes, stream))            \
        return CUDA_ERROR_OUT_OF_MEMORY;                                                           \
    return order_close(&order, cuda.call, address, bytes, stream)

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    ALLOCATE(current_pool(stream), stream, cuMemAllocAsync(address, bytes, stream));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
    ALLOCATE(current_pool(per_thread(stream)), per_thread(stream),
             cuMemAllocAsync_ptsz(address, bytes, stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    ALLOCATE(pool, stream, cuMemAllocFromPoolAsync(address, bytes, pool, stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    ALLOCATE(pool, per_thread(stream), cuMemAllocFromPoolAsync_ptsz(address, bytes, pool, stream));
}
