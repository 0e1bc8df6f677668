/* Every free by address, whichever call made the allocation.
 *
 * The record goes before the driver's call, after which another thread may get the address.
 * The charge goes after it, when the memory is really free.
 */
#include "../allocation.h"
#include "../pool_layout.h"

struct release {
    struct account *account; /* NULL if a pool keeps the memory */
    uint64_t refund;
};

/* False if the address is none of ours. */
HOT bool release_open(struct release *release, struct entry *allocation, CUdeviceptr address) {
    if (unlikely(!holding()))
        return false;
    lock(&process_lock);
    struct entry *entry = table_find(&allocations, address);
    if (unlikely(!entry)) {
        unlock(&process_lock);
        return false;
    }
    *release = (struct release){0};
    if (likely(entry->tag != POOLED)) {
        release->account = allocation_account(entry);
        release->refund = allocation_refund(entry);
        account_begin(release->account);
    } else {
        pool_leave(entry->owner, address, entry->bytes);
    }
    *allocation = *entry;
    table_remove(&allocations, entry);
    unlock(&process_lock);
    return true;
}

static COLD CUresult put_back(struct release release, const struct entry *allocation,
                              CUresult result) {
    lock(&process_lock);
    if (release.account) {
        account_end(release.account, release.refund, allocation_add(*allocation));
    } else {
        table_add(&allocations, *allocation);
        pool_enter(allocation->owner, allocation->key, allocation->bytes);
    }
    unlock(&process_lock);
    return result;
}

HOT CUresult release_close(struct release release, const struct entry *allocation,
                           CUresult result) {
    if (unlikely(result))
        return put_back(release, allocation, result);
    if (likely(release.account))
        account_settle(release.account, release.refund, 0);
    else
        ((struct pool *)allocation->owner)->allocated -= allocation->bytes;
    return CUDA_SUCCESS;
}

#define FREE(address, call)                                                                        \
    struct release release;                                                                        \
    struct entry allocation;                                                                       \
    if (unlikely(!release_open(&release, &allocation, address)))                                   \
        return cuda.call;                                                                          \
    return release_close(release, &allocation, cuda.call)

CUresult cuMemFree(CUdeviceptr_v1 address) {
    FREE(address, cuMemFree(address));
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    FREE(address, cuMemFree_v2(address));
}

/* Under capture only a graph's allocations can be freed. One that an earlier launch has left is
 * taken for freed from then on, before the new graph has run. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    FREE(address, cuMemFreeAsync(address, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    FREE(address, cuMemFreeAsync_ptsz(address, stream));
}
