/* When a wait ends, frees are done, pools give memory back, and the kernels before it have grown
 * what they will. Looking now is what lets kernel launches go unhooked. */
#include "../overhead.h"
#include "../pool.h"

/* time() is the cheapest clock, and this needs only to notice that it has moved. */
static _Atomic time_t last_second;

static COLD CUresult catch_up(time_t second) {
    last_second = second;
    FOR_EACH_ACCOUNT(account) {
        pools_refresh(account);
        overhead_check_routinely(account);
    }
    return CUDA_SUCCESS;
}

HOT CUresult after_wait(CUresult result) {
    if (unlikely(result))
        return result;
    time_t second = time(NULL);
    return likely(second == last_second) ? CUDA_SUCCESS : catch_up(second);
}

/* `stream` is as pools_after_wait() takes it. */
#define WAIT(function, parameters, arguments, stream)                                              \
    static __attribute__((noinline)) CUresult function##_with_pools parameters {                   \
        if (!holding())                                                                            \
            return cuda.function arguments;                                                        \
        uint64_t unseen_free = driver->unseen_free;                                                \
        CUresult result = cuda.function arguments;                                                 \
        if (!result && unseen_free)                                                                \
            pools_after_wait(stream, unseen_free);                                                 \
        return after_wait(result);                                                                 \
    }                                                                                              \
    CUresult function parameters {                                                                 \
        const struct driver *copy = driver;                                                        \
        if (unlikely(!copy->is_held || copy->unseen_free))                                         \
            return function##_with_pools arguments;                                                \
        return after_wait(copy->cuda_functions.function arguments);                                \
    }

static bool is_current(CUcontext context) {
    CUcontext current;
    return !context || (!cuda.cuCtxGetCurrent(&current) && current == context);
}

WAIT(cuCtxSynchronize, (void), (), SEVERAL_STREAMS)
WAIT(cuCtxSynchronize_v2, (CUcontext context), (context),
     is_current(context) ? SEVERAL_STREAMS : NULL)
WAIT(cuEventSynchronize, (CUevent event), (event), NULL)
WAIT(cuStreamSynchronize, (CUstream stream), (stream), stream_identity(stream))
WAIT(cuStreamSynchronize_ptsz, (CUstream stream), (stream), stream_identity(per_thread(stream)))

/* Its frees may still be pending when a new stream gets its handle. */
static void forget(CUstream stream) {
    if (!holding() || !stream)
        return;
    lock(&process_lock);
    FOR_EACH_POOL(pool) {
        if (pool->freeing == stream)
            pool->freeing = SEVERAL_STREAMS;
    }
    unlock(&process_lock);
}

CUresult cuStreamDestroy(CUstream stream) {
    forget(stream);
    return cuda.cuStreamDestroy(stream);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    forget(stream);
    return cuda.cuStreamDestroy_v2(stream);
}
