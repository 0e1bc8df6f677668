/* A graph's allocation nodes take no memory until it is uploaded or launched. A launch cannot be
 * taken back, but an upload can, so a graph that needs new memory is uploaded first. */
#include "../admit.h"
#include "../allocation.h"
#include "../footprint.h"
#include "../pool_layout.h"

#include <stdlib.h>

/* What an executable graph allocates. Most allocate nothing, and have no record. */
struct needs {
    struct footprint footprint;
    uint64_t devices;
};

static struct table graphs;

static void drop(struct needs *needs) {
    if (needs)
        footprint_drop(&needs->footprint);
    free(needs);
}

static void forget(CUgraphExec graph) {
    struct entry taken = {0};
    lock(&process_lock);
    table_take(&graphs, (uintptr_t)graph, &taken);
    unlock(&process_lock);
    drop(taken.owner);
}

static void study(CUgraphExec executable, CUgraph graph) {
    forget(executable);
    struct needs *needs = calloc(1, sizeof *needs);
    bool kept = needs && footprint_of(graph, &needs->footprint);
    for (uint64_t device = 0; kept && device < MAX_DEVICES; device++)
        if (needs->footprint.bytes[device])
            needs->devices = device + 1;
    lock(&process_lock);
    kept = kept && table_add(&graphs, (struct entry){.key = (uintptr_t)executable, .owner = needs});
    unlock(&process_lock);
    if (!kept)
        drop(needs);
}

#define STUDY(call, executable)                                                                    \
    bool held = holding();                                                                         \
    CUresult result = cuda.call;                                                                   \
    if (held && !result)                                                                           \
        study(executable, graph);                                                                  \
    return result

CUresult cuGraphInstantiate(CUgraphExec *made, CUgraph graph, CUgraphNode *culprit, char *log,
                            size_t log_size) {
    STUDY(cuGraphInstantiate(made, graph, culprit, log, log_size), *made);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *made, CUgraph graph, CUgraphNode *culprit, char *log,
                               size_t log_size) {
    STUDY(cuGraphInstantiate_v2(made, graph, culprit, log, log_size), *made);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    STUDY(cuGraphInstantiateWithFlags(made, graph, flags), *made);
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *culprit,
                           CUgraphExecUpdateResult *outcome) {
    STUDY(cuGraphExecUpdate(executable, graph, culprit, outcome), executable);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                              CUgraphExecUpdateResultInfo *outcome) {
    STUDY(cuGraphExecUpdate_v2(executable, graph, outcome), executable);
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
    if (holding())
        forget(graph);
    return cuda.cuGraphExecDestroy(graph);
}

/* What other graphs have left allocated on the pool's device. Needs pools_lock. */
static uint64_t left_by_others(const struct pool *pool, const struct footprint *footprint) {
    lock(&process_lock);
    uint64_t left = pool->allocated;
    FOR_EACH_ENTRY(own, &footprint->kept) {
        if (table_owner(&allocations, own->key) == pool)
            left = minus(left, own->bytes);
    }
    unlock(&process_lock);
    return lesser(left, pool->charged);
}

/* A launch leaves allocations in the device's graph memory, and may free those of earlier ones. */
static void record_launch(const struct footprint *footprint) {
    lock(&pools_lock);
    lock(&process_lock);
    struct entry freed;
    FOR_EACH_ENTRY(each, &footprint->freed) {
        const struct entry *known = table_find(&allocations, each->key);
        if (known && known->tag == POOLED && table_take(&allocations, each->key, &freed)) {
            ((struct pool *)freed.owner)->allocated -= freed.bytes;
            pool_leave(freed.owner, freed.key, freed.bytes);
        }
    }
    FOR_EACH_ENTRY(each, &footprint->kept) {
        struct pool *pool = pool_of_graphs(each->owner);
        if (pool && !table_find(&allocations, each->key))
            pool_record(pool, each->key, each->bytes);
    }
    unlock(&process_lock);
    unlock(&pools_lock);
}

/* The least that the device's graph memory must grow by. More is caught after the upload. */
static bool reserve(struct account *account, const struct footprint *footprint, struct pool **pool,
                    uint64_t *reserved) {
    lock(&pools_lock);
    *pool = pool_of_graphs(account);
    if (*pool) {
        uint64_t bytes = footprint->bytes[account->device] + left_by_others(*pool, footprint);
        *reserved = round_up(minus(bytes, (*pool)->charged), BLOCK);
    }
    unlock(&pools_lock);
    return *pool && admit_slowly(account, *reserved, *pool);
}

static bool settle(struct pool *pool, uint64_t reserved) {
    lock(&pools_lock);
    uint64_t grown = pool_settle(pool, reserved);
    bool may_stay = grown <= reserved || admit_afterwards(pool->account, grown);
    if (may_stay) {
        account_note_peak(pool->account);
    } else {
        pool->is_too_big = true;
        pool_trim(pool, 0);
    }
    unlock(&pools_lock);
    return may_stay;
}

/* Reserves on each device from this one on, uploads, and settles on the way back. */
static CUresult upload_from(uint64_t device, const struct needs *needs, CUgraphExec graph,
                            CUstream stream) {
    while (device < needs->devices && !needs->footprint.bytes[device])
        device++;
    if (device == needs->devices)
        return cuda.cuGraphUpload(graph, stream);

    struct pool *pool;
    uint64_t reserved;
    if (!reserve(&accounts[device], &needs->footprint, &pool, &reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = upload_from(device + 1, needs, graph, stream);
    return settle(pool, reserved) ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

static const struct needs *needs_of(CUgraphExec graph) {
    if (!holding())
        return NULL;
    lock(&process_lock);
    const struct needs *needs = table_owner(&graphs, (uintptr_t)graph);
    unlock(&process_lock);
    return needs;
}

static CUresult upload(CUgraphExec graph, CUstream stream) {
    const struct needs *needs = needs_of(graph);
    return needs ? upload_from(0, needs, graph, stream) : cuda.cuGraphUpload(graph, stream);
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) {
    return upload(graph, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
    return upload(graph, per_thread(stream));
}

static CUresult launch(CUgraphExec graph, CUstream stream) {
    const struct needs *needs = needs_of(graph);
    if (!needs || is_capturing(stream))
        return cuda.cuGraphLaunch(graph, stream);
    CUresult result = upload_from(0, needs, graph, stream) ?: cuda.cuGraphLaunch(graph, stream);
    if (!result)
        record_launch(&needs->footprint);
    FOR_EACH_ACCOUNT(account) {
        if (needs->footprint.bytes[account->device])
            pools_refresh(account);
    }
    return result;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    return launch(graph, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
    return launch(graph, per_thread(stream));
}

/* An upload that the program asks for along with the instantiation is taken out and done by us. */
static CUresult instantiate(CUgraphExec *made, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *options,
                            __typeof__(cuGraphInstantiateWithParams) *call, bool is_per_thread) {
    if (!options)
        return call(made, graph, options);
    cuuint64_t flags = options->flags;
    options->flags &= ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = call(made, graph, options);
    options->flags = flags;
    if (result)
        return result;
    study(*made, graph);
    CUstream stream = is_per_thread ? per_thread(options->hUploadStream) : options->hUploadStream;
    if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) && (result = upload(*made, stream))) {
        cuGraphExecDestroy(*made);
        options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *made, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    if (!holding())
        return cuda.cuGraphInstantiateWithParams(made, graph, options);
    return instantiate(made, graph, options, cuda.cuGraphInstantiateWithParams, false);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *made, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    if (!holding())
        return cuda.cuGraphInstantiateWithParams_ptsz(made, graph, options);
    return instantiate(made, graph, options, cuda.cuGraphInstantiateWithParams_ptsz, true);
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
    struct account *account = holding() ? account_of(device) : NULL;
    CUresult result = cuda.cuDeviceGraphMemTrim(device);
    if (account)
        pools_refresh(account);
    return result;
}
