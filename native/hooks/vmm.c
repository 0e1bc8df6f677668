/* Virtual memory management. Memory is charged from cuMemCreate until its last handle and its last
 * mapping are gone, in either order. It needs no context, and outlives them all. */
#include "../admit.h"
#include "../observe.h"
#include "../overhead.h"
#include "../table.h"

#include <stdlib.h>

/* Guarded by process_lock, as are the tables. */
struct memory {
    struct account *account;
    CUmemGenericAllocationHandle handle;
    uint64_t bytes;
    uint64_t references;
    bool has_unseen_holders;
};

struct mapping {
    struct mapping *next;
    struct entry entry;
};

static struct table handles;  /* each points to its memory */
static struct table mappings; /* by address; the owner is NULL for host and imported memory */

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    struct account *account = holding() && properties ? account_at(&properties->location) : NULL;
    if (!account)
        return cuda.cuMemCreate(handle, size, properties, flags);

    uint64_t bytes = lesser(size, TOO_MANY_BYTES);
    struct memory *memory = malloc(sizeof *memory);
    if (!memory || !admit_piece(account, bytes)) {
        free(memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result = cuda.cuMemCreate(handle, size, properties, flags);
    if (result) {
        free(memory);
        account_settle(account, bytes, 0);
        return result;
    }

    bool is_for_arrays = properties->allocFlags.usage & CU_MEM_CREATE_USAGE_TILE_POOL;
    *memory = (struct memory){account, *handle, bytes, 1, .has_unseen_holders = is_for_arrays};
    lock(&process_lock);
    table_add(&handles, (struct entry){.key = *handle, .owner = memory});
    account_end(account, bytes, bytes);
    unlock(&process_lock);
    account_note_peak(account);
    return CUDA_SUCCESS;
}

/* Takes a reference away, before the driver's call: after it, the handle may mean other memory.
 * True if it was the last. Needs process_lock. */
static bool unreference(struct memory *memory) {
    if (--memory->references)
        return false;
    struct entry taken;
    table_take(&handles, memory->handle, &taken);
    account_begin(memory->account);
    return true;
}

/* Undoes that, when the call has failed. Needs process_lock. */
static void restore_reference(struct memory *memory) {
    if (memory->references++)
        return;
    table_add(&handles, (struct entry){.key = memory->handle, .owner = memory});
    account_end(memory->account, 0, 0);
}

static void refund(struct memory *memory) {
    struct account *account = memory->account;
    lock(&process_lock);
    account_end(account, memory->bytes, 0);
    /* A shareable handle or a sparse array keeps the memory alive, and we cannot see it let go.
     * While the driver still counts it as ours, it is overhead. */
    account->overhead_is_unsteady |= memory->has_unseen_holders;
    unlock(&process_lock);
    if (memory->has_unseen_holders)
        overhead_measure(account);
    free(memory);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    if (!holding())
        return cuda.cuMemRelease(handle);
    lock(&process_lock);
    struct memory *memory = table_owner(&handles, handle);
    bool was_last = memory && unreference(memory);
    unlock(&process_lock);

    CUresult result = cuda.cuMemRelease(handle);
    if (memory && result) {
        lock(&process_lock);
        restore_reference(memory);
        unlock(&process_lock);
    } else if (was_last) {
        refund(memory);
    }
    return result;
}

static struct memory *reference(CUmemGenericAllocationHandle handle) {
    struct memory *memory = table_owner(&handles, handle);
    if (memory)
        memory->references++;
    return memory;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    bool held = holding();
    CUresult result = cuda.cuMemRetainAllocationHandle(handle, address);
    if (held && !result) {
        lock(&process_lock);
        reference(*handle);
        unlock(&process_lock);
    }
    return result;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    bool held = holding();
    CUresult result = cuda.cuMemExportToShareableHandle(shareable, handle, type, flags);
    if (held && !result) {
        lock(&process_lock);
        struct memory *memory = table_owner(&handles, handle);
        if (memory)
            memory->has_unseen_holders = true;
        unlock(&process_lock);
    }
    return result;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    bool held = holding();
    CUresult result = cuda.cuMemMap(address, size, offset, handle, flags);
    if (held && !result) {
        lock(&process_lock);
        struct memory *memory = reference(handle);
        table_add(&mappings, (struct entry){address, size, memory, 0});
        /* PyTorch creates every piece of a tensor before it maps the first. */
        if (memory)
            observe_success(memory->account, memory->bytes);
        unlock(&process_lock);
    }
    return result;
}

/* One call may remove many mappings that lie end to end. A tag is set if it held the last
 * reference. */
static struct mapping *take_mappings(CUdeviceptr address, size_t size) {
    struct mapping *taken = NULL;
    lock(&process_lock);
    for (uint64_t offset = 0; offset < size; offset += taken->entry.bytes) {
        struct mapping *mapping = malloc(sizeof *mapping);
        if (!mapping || !table_take(&mappings, address + offset, &mapping->entry)) {
            free(mapping);
            break;
        }
        mapping->entry.tag = mapping->entry.owner && unreference(mapping->entry.owner);
        mapping->next = taken;
        taken = mapping;
    }
    unlock(&process_lock);
    return taken;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    struct mapping *mapping = holding() ? take_mappings(address, size) : NULL, *next;
    CUresult result = cuda.cuMemUnmap(address, size);
    for (; mapping; mapping = next) {
        struct memory *memory = mapping->entry.owner;
        if (result) {
            lock(&process_lock);
            table_add(&mappings, mapping->entry);
            if (memory)
                restore_reference(memory);
            unlock(&process_lock);
        } else if (mapping->entry.tag) {
            refund(memory);
        }
        next = mapping->next;
        free(mapping);
    }
    return result;
}
