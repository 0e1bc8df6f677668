/* Every free by address, whichever call made the allocation.
 *
 * The record goes before the driver's call, after which another thread may get the address.
 * The charge goes after it, when the memory is really free.
 */
#include "../pool_layout.h"

enum function { FIRST_ABI, AT_ONCE, IN_ORDER, IN_ORDER_PER_THREAD };

HOT CUresult call(const struct driver *copy, enum function function, CUdeviceptr address,
                  CUstream stream) {
    switch (function) {
    case FIRST_ABI:
        return copy->cuda_functions.cuMemFree((CUdeviceptr_v1)address);
    case AT_ONCE:
        return copy->cuda_functions.cuMemFree_v2(address);
    case IN_ORDER:
        return copy->cuda_functions.cuMemFreeAsync(address, stream);
    default:
        return copy->cuda_functions.cuMemFreeAsync_ptsz(address, stream);
    }
}

static COLD CUresult pass_on(CUdeviceptr address, enum function function, CUstream stream) {
    holding();
    return call(driver, function, address, stream);
}

static COLD CUresult put_back(struct account *account, uint64_t refund, struct entry *allocation,
                              CUresult result) {
    uint64_t tag = allocation->tag, cost = allocation->bytes;
    lock(&process_lock);
    table_attach(&driver->allocations, allocation);
    if (tag & SMALL)
        cost = block_enter(allocation->owner, allocation_context(allocation, tag), cost, tag);
    account_end(account, refund, cost);
    if (tag & MANAGED_MEMORY)
        account_count_managed(account, cost);
    unlock(&process_lock);
    return result;
}

/* These two are given process_lock, and an entry that has been detached. */
HOT CUresult free_linear(struct driver *copy, struct entry *allocation, uint64_t tag,
                         enum function function, CUdeviceptr address, CUstream stream) {
    struct account *account = allocation_context(allocation, tag)->account;
    uint64_t refund = allocation_refund(allocation, tag);
    if (tag & MANAGED_MEMORY)
        account_count_managed(account, -refund);
    account_begin(account, refund);
    unlock(&process_lock);

    CUresult result = call(copy, function, address, stream);
    if (unlikely(result))
        return put_back(account, refund, allocation, result);
    lock(&process_lock);
    table_recycle(&copy->allocations, allocation);
    account_end(account, refund, 0);
    unlock(&process_lock);
    return CUDA_SUCCESS;
}

HOT CUresult free_pooled(struct driver *copy, struct entry *allocation, enum function function,
                         CUdeviceptr address, CUstream stream) {
    struct pool *pool = allocation->owner;
    if (unlikely(pool->layout))
        layout_leave(pool, address);
    unlock(&process_lock);

    CUresult result = call(copy, function, address, stream);
    lock(&process_lock);
    table_recycle(&copy->allocations, allocation);
    if (unlikely(result))
        pool_record(copy, pool, address, allocation->bytes);
    else
        pool_note_free(copy, pool, allocation->bytes,
                       function < IN_ORDER ? NULL : stream_identity(stream));
    unlock(&process_lock);
    return result;
}

static __attribute__((noinline)) CUresult free_any(CUdeviceptr address, struct entry *allocation,
                                                   enum function function, CUstream stream) {
    if (allocation->tag == POOLED)
        return free_pooled(driver, allocation, function, address, stream);
    return free_linear(driver, allocation, allocation->tag, function, address, stream);
}

/* The usual pairs of a call and a kind of allocation are inlined, and so compiled for just that. */
HOT CUresult release(enum function function, CUdeviceptr address, CUstream stream) {
    struct driver *copy = driver;
    /* A captured free takes effect when its graph is launched. */
    if (function >= IN_ORDER && is_capturing(stream))
        return pass_on(address, function, stream);
    lock(&process_lock);
    struct entry *allocation = table_detach(&copy->allocations, address);
    if (unlikely(!allocation)) {
        unlock(&process_lock);
        return pass_on(address, function, stream);
    }
    if (function == AT_ONCE && allocation->tag == SMALL)
        return free_linear(copy, allocation, SMALL, function, address, stream);
    if (function == AT_ONCE && allocation->tag == DEVICE_MEMORY)
        return free_linear(copy, allocation, DEVICE_MEMORY, function, address, stream);
    if (function >= IN_ORDER && allocation->tag == POOLED)
        return free_pooled(copy, allocation, function, address, stream);
    return free_any(address, allocation, function, stream);
}

CUresult cuMemFree(CUdeviceptr_v1 address) {
    return release(FIRST_ABI, address, NULL);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return release(AT_ONCE, address, NULL);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return release(IN_ORDER, address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return release(IN_ORDER_PER_THREAD, address, per_thread(stream));
}
