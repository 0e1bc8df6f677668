// Stream-ordered allocation. Under capture it only adds nodes, and the pool is left alone.
#include "pools.h"
#include "work.h"

static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    VALID(address);
    if (!size) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    if (!stream->capture)
        return pool_allocate(pool, address, size, end_of_stream(stream));

    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {.poolProps = pool->properties, .bytesize = size};
    struct operation operation = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    TRY(graph_allocation_new(&parameters, &operation.memory));
    CUresult result = capture_append(stream, &operation);
    graph_allocation_drop(operation.memory);
    TRY(result);
    *address = parameters.dptr;
    return CUDA_SUCCESS;
}

// The pool is that of the stream's device, whichever context is current.
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    ENTER(ANYTIME);
    CUmemoryPool pool;
    TRY(stream_for_work(&stream));
    TRY(pool_of_device(stream->context->device, &pool));
    return allocate(address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    ENTER(ANYTIME);
    VALID(is_pool(pool));
    REQUIRE(!pool->imported, CUDA_ERROR_NOT_PERMITTED);
    TRY(stream_for_work(&stream));
    return allocate(address, size, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER(ANYTIME);
    TRY(stream_for_work(&stream));
    struct allocation *allocation = stream->capture ? NULL : allocation_at(address);
    if (allocation && allocation->origin == FROM_POOL) {
        pool_free_in_order(allocation, end_of_stream(stream));
        return CUDA_SUCCESS;
    }
    if (!stream->capture || !address)
        return pointer_free(address);
    struct graph_allocation *memory = object_find(GRAPH_ALLOCATION, address);
    VALID(memory);
    return capture_append(stream,
                          &(struct operation){CU_GRAPH_NODE_TYPE_MEM_FREE, .memory = memory});
}
