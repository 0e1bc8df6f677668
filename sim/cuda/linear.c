// Linear, pitched and managed memory. Large allocations take whole blocks; small ones share them.
#include "driver.h"

#define LARGEST_SMALL (BLOCK / 2)

// An empty block keeps its addresses and gives back its memory. So an allocation takes the same
// steps whether or not it is the block's first, and benchmarks have a steady cost to subtract.
struct small_block {
    struct object object;
    enum space space;
    struct piece *addresses, *lowest;
    unsigned users;
};

static enum kind kind_in(enum space space) {
    static const enum kind kinds[SPACES] = {[SPACE_DEVICE] = KIND_LINEAR,
                                            [SPACE_ARRAY] = KIND_ARRAY,
                                            [SPACE_32_BIT] = KIND_LINEAR,
                                            [SPACE_HOST] = KIND_MANAGED};
    return kinds[space];
}

static enum space space_of(const struct allocation *allocation) {
    if (allocation->origin == FROM_MANAGED)
        return SPACE_HOST;
    if (allocation->origin == FROM_ARRAY)
        return SPACE_ARRAY;
    return allocation->object.key <= UINT32_MAX ? SPACE_32_BIT : SPACE_DEVICE;
}

static void destroy_block(void *object) {
    struct small_block *block = object;
    heap_remove_span(&block->object.context->small[block->space], block->lowest);
    addresses_give(block->space, block->addresses);
    object_delete(block);
}

static struct piece *cut_small(CUcontext context, enum space space, uint64_t size) {
    struct heap *heap = &context->small[space];
    struct piece *piece = heap_take(heap, size), *addresses;
    if (piece || !(addresses = addresses_take(space, BLOCK)))
        return piece;
    struct small_block *block = object_new(sizeof *block, SMALL_BLOCK, context, destroy_block);
    block->space = space;
    block->addresses = addresses;
    block->lowest = heap_add_span(heap, addresses->start, BLOCK, block);
    return heap_take(heap, size);
}

static void destroy_small(void *object) {
    struct allocation *allocation = object;
    struct small_block *block = allocation->piece->span;
    give_back(allocation->device, kind_in(block->space), BLOCK * (--block->users == 0));
    heap_give(&allocation->object.context->small[block->space], allocation->piece);
    allocation_forget(allocation);
}

static CUresult take_small(CUcontext context, enum space space, uint64_t size,
                           struct piece **piece) {
    REQUIRE(*piece = cut_small(context, space, round_up(size, ALIGNMENT)),
            CUDA_ERROR_OUT_OF_MEMORY);
    struct small_block *block = (*piece)->span;
    CUresult result = take(context->device, kind_in(space), BLOCK * (block->users == 0));
    if (result)
        heap_give(&context->small[space], *piece);
    else
        block->users++;
    return result;
}

static void destroy_large(void *object) {
    struct allocation *allocation = object;
    enum space space = space_of(allocation);
    give_back(allocation->device, kind_in(space), allocation->piece->size);
    addresses_give(space, allocation->piece);
    allocation_forget(allocation);
}

static CUresult take_large(CUcontext context, enum space space, uint64_t size,
                           struct piece **piece) {
    REQUIRE(size < LARGEST_REQUEST, CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(*piece = addresses_take(space, round_up(size, BLOCK)), CUDA_ERROR_OUT_OF_MEMORY);
    CUresult result = take(context->device, kind_in(space), (*piece)->size);
    if (result)
        addresses_give(space, *piece);
    return result;
}

CUresult linear_allocate(enum space space, CUdeviceptr *address, uint64_t size) {
    VALID(address && size);
    CUcontext context = current->base;
    bool small = size <= LARGEST_SMALL, managed = space == SPACE_HOST;
    enum origin origin = managed ? FROM_MANAGED : space == SPACE_ARRAY ? FROM_ARRAY : FROM_LINEAR;
    struct piece *piece;
    TRY((small ? take_small : take_large)(context, space, size, &piece));
    struct allocation *allocation = allocation_new(origin, piece->start, size, context->device,
                                                   context, small ? destroy_small : destroy_large);
    allocation->piece = piece;
    allocation->contents = managed ? (char *)piece->start : NULL;
    *address = piece->start;
    return CUDA_SUCCESS;
}

CUresult pitched_allocate(enum space space, CUdeviceptr *address, size_t *pitch, size_t width,
                          size_t height, unsigned element_size) {
    VALID(pitch && width && height);
    VALID(element_size == 4 || element_size == 8 || element_size == 16);
    REQUIRE(width < LARGEST_REQUEST / height, CUDA_ERROR_OUT_OF_MEMORY);
    size_t padded = round_up(width, process.machine.traits.pitch);
    TRY(linear_allocate(space, address, padded * height));
    *pitch = padded;
    return CUDA_SUCCESS;
}

CUresult pointer_free(CUdeviceptr address) {
    const unsigned freeable =
        1 << FROM_LINEAR | 1 << FROM_MANAGED | 1 << FROM_POOL | 1 << FROM_GRAPH | 1 << FROM_IMPORT;
    if (!address)
        return CUDA_SUCCESS;
    struct allocation *allocation = allocation_at(address);
    VALID(allocation && freeable & 1 << allocation->origin);
    allocation->object.destroy(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    ENTER(IN_CONTEXT | UNSAFE);
    return linear_allocate(SPACE_DEVICE, address, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size) {
    ENTER(IN_CONTEXT | UNSAFE);
    return pitched_allocate(SPACE_DEVICE, address, pitch, width, height, element_size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    ENTER(IN_CONTEXT | UNSAFE);
    VALID(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return linear_allocate(SPACE_HOST, address, size);
}

// The pointer names its own context, so the thread needs none.
CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER(UNSAFE);
    return pointer_free(address);
}
