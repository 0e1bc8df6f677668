/* The process's CUDA contexts: which GPU each is on, what it costs, and what dies with it. */
#pragma once

#include "account.h"

enum memory { DEVICE_MEMORY, MANAGED_MEMORY };

/* See hooks/arrays.c. */
struct small_arrays {
    uint64_t count, bytes, charged;
};

/* Guarded by process_lock. */
struct context {
    struct account *account;
    struct driver *driver;
    uint64_t block, largest_small; /* see allocation.h */
    struct context *next_alive;
    bool is_alive;
    unsigned attachments;
    uint64_t overhead;     /* what it cost when it was made */
    int64_t block_room[2]; /* unused bytes in its small allocations' blocks, by enum memory */
    uint64_t latest_block_key;
    struct entry *latest_block; /* the driver fills one at a time */
    struct small_arrays small_arrays;
    struct pool *current_pool; /* NULL if the driver must be asked */
};

/* The driver's handles, each pointing to a context. */
extern struct table context_handles;

/* A driver's `contexts` are the live ones. Its `only_context` is set while there is just one, as in
 * most processes. A call that succeeds must then be in it, which saves asking the driver. Both are
 * guarded by process_lock. */

/* Lookups of kernels and variables that have been made, and so load nothing when made again. It is
 * emptied whenever code is unloaded. Guarded by process_lock. */
extern struct table lookups_made;

/* One that is not alive yet. */
struct context context_on(struct account *account);
struct context *context_primary(struct account *account);
/* The context behind a handle that we did not see made. NULL if we have no say over it. */
struct context *context_adopt(CUcontext handle);

static inline struct context *context_find(CUcontext handle) {
    lock(&process_lock);
    struct context *context = table_owner(&context_handles, (uintptr_t)handle);
    unlock(&process_lock);
    return likely(context) ? context : context_adopt(handle);
}

/* The one that a call of this thread's would be in. NULL if it has none, which the driver will say.
 */
static inline struct context *context_current(void) {
    lock(&process_lock);
    struct context *only = driver->only_context;
    unlock(&process_lock);
    CUcontext handle;
    return only ?: cuda.cuCtxGetCurrent(&handle) ? NULL : context_find(handle);
}

/* The same if we know it already, with process_lock taken. Otherwise NULL, and no lock. */
HOT struct context *context_lock_current(const struct driver *copy) {
    lock(&process_lock);
    if (likely(copy->only_context))
        return copy->only_context;
    unlock(&process_lock);
    if (!copy->is_held)
        return NULL;
    CUcontext handle = NULL;
    copy->cuda_functions.cuCtxGetCurrent(&handle);
    lock(&process_lock);
    struct context *context = table_owner(&context_handles, (uintptr_t)handle);
    if (unlikely(!context))
        unlock(&process_lock);
    return context;
}

/* Ends the call that admit() began for the context's estimate, and asks what it really costs.
 * False if that is too much: the caller then destroys the context. */
bool context_was_made(struct context *context);
/* Gives back all that it held, and ends the call that account_begin_shrinking() began. */
void context_was_destroyed(struct context *context);
/* The same for each context of a copy of the driver that has gone. Needs process_lock. */
void contexts_forget(struct driver *gone);
