// How a pool grows and shrinks, and when a free in stream order takes effect.
#include "pools.h"

#include <stdlib.h>

static bool is_managed(CUmemoryPool pool) {
    return pool->properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
}

static enum kind kind_of(CUmemoryPool pool) {
    return is_managed(pool) ? KIND_MANAGED : KIND_POOL;
}

static enum space space_of(CUmemoryPool pool) {
    return is_managed(pool) || pool->device == HOST ? SPACE_HOST : SPACE_DEVICE;
}

CUresult pool_new(CUmemoryPool *created, const CUmemPoolProps *properties) {
    VALID(created && properties);
    bool managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    VALID(managed || properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    VALID(!properties->handleTypes || properties->location.type != CU_MEM_LOCATION_TYPE_HOST);
    REQUIRE(properties->handleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            CUDA_ERROR_NOT_SUPPORTED);
    CUdevice device = HOST;
    if (!managed || properties->location.type != CU_MEM_LOCATION_TYPE_NONE)
        TRY(locate(properties->location, &device));
    // A managed pool's location is only a preference: its pages go where they are used.
    if (managed && device == HOST)
        device = current ? current->device : 0;

    CUmemoryPool pool = *created = object_new(sizeof *pool, POOL, NULL, NULL);
    pool->properties = *properties;
    pool->device = device;
    for (size_t i = 0; i < COUNT(pool->may_reuse); i++)
        pool->may_reuse[i] = true;
    return CUDA_SUCCESS;
}

void pool_trim(CUmemoryPool pool, uint64_t keep) {
    if (keep >= pool->reserved)
        return;
    keep = keep > pool->busy ? round_up(keep, POOL_STEP) : pool->busy;
    give_back(pool->device, kind_of(pool), pool->reserved - keep);
    pool->reserved = keep;
}

void pools_release_excess(void) {
    EACH(POOL, CUmemoryPool, pool) {
        if (!pool->destroyed)
            pool_trim(pool, pool->threshold);
    }
}

// While any allocation is outstanding, the pool keeps all that it has.
void pool_destroy(CUmemoryPool pool) {
    pool->destroyed = true;
    if (pool->used || pool->pending)
        return;
    pool_trim(pool, 0);
    if (pool->addresses) {
        heap_remove_span(&pool->heap, pool->lowest);
        addresses_give(space_of(pool), pool->addresses);
    }
    free(pool->step_users);
    object_delete(pool);
}

static CUresult lay_out(CUmemoryPool pool) {
    uint64_t size = round_up(2 * gpu_of(pool->device == HOST ? 0 : pool->device)->total, POOL_STEP);
    REQUIRE(pool->addresses = addresses_take(space_of(pool), size), CUDA_ERROR_OUT_OF_MEMORY);
    pool->lowest = heap_add_span(&pool->heap, pool->addresses->start, size, pool);
    pool->step_users = must_allocate(size / POOL_STEP * sizeof *pool->step_users);
    return CUDA_SUCCESS;
}

static void count_users(CUmemoryPool pool, const struct piece *piece, int change) {
    uint64_t offset = piece->start - pool->addresses->start;
    for (uint64_t step = offset / POOL_STEP; step * POOL_STEP < offset + piece->size; step++) {
        pool->busy -= pool->step_users[step] ? POOL_STEP : 0;
        pool->step_users[step] += change;
        pool->busy += pool->step_users[step] ? POOL_STEP : 0;
    }
}

static void give_piece(CUmemoryPool pool, struct piece *piece) {
    count_users(pool, piece, -1);
    heap_give(&pool->heap, piece);
}

static void destroy_allocation(void *object) {
    struct allocation *allocation = object;
    CUmemoryPool pool = allocation->source;
    pool->used -= allocation->size;
    if (allocation->piece)
        give_piece(pool, allocation->piece);
    allocation_forget(allocation);
    if (pool->destroyed)
        pool_destroy(pool);
}

void pool_free_in_order(struct allocation *allocation, struct place_in_work place) {
    CUmemoryPool pool = allocation->source;
    struct pending_free *pending = must_resize(NULL, sizeof *pending);
    *pending = (struct pending_free){pool->pending, allocation->piece, place, 0};
    pool->pending = pending;
    allocation->piece = NULL;
    destroy_allocation(allocation);
}

static bool precedes(struct place_in_work early, struct place_in_work late) {
    bool is_in_line = !late.stream || late.stream == early.stream ||
                      (late.is_legacy && early.blocks) || (early.is_legacy && late.blocks);
    return early.context == late.context && is_in_line && early.turn <= late.turn;
}

static void finish(CUmemoryPool pool, struct pending_free **link) {
    struct pending_free *pending = *link;
    *link = pending->older;
    give_piece(pool, pending->piece);
    free(pending);
}

void pools_finish_frees(struct place_in_work reached) {
    for (struct object *object = newest[POOL], *older; object; object = older) {
        CUmemoryPool pool = (CUmemoryPool)object;
        older = object->older;
        for (struct pending_free **link = &pool->pending; *link;) {
            if (precedes((*link)->place, reached))
                finish(pool, link);
            else
                link = &(*link)->older;
        }
        if (pool->destroyed)
            pool_destroy(pool);
    }
}

void pools_follow_frees(struct place_in_work awaited, uint64_t follower) {
    EACH(POOL, CUmemoryPool, pool) {
        for (struct pending_free *each = pool->pending; each; each = each->older)
            if (precedes(each->place, awaited))
                each->follower = follower;
    }
}

// Frees the newest memory that an allocation at that place may reuse. A full GPU makes its stream
// wait for any other, so then all of it may be.
static bool reuse_one(CUmemoryPool pool, struct place_in_work place, bool gpu_is_full) {
    bool inserts =
        gpu_is_full && pool->may_reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES];
    bool follows = pool->may_reuse[CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES];
    for (struct pending_free **link = &pool->pending; *link; link = &(*link)->older) {
        bool is_ordered = precedes((*link)->place, place) || (*link)->follower == place.stream;
        if (inserts || (*link)->place.stream == place.stream || (follows && is_ordered)) {
            finish(pool, link);
            return true;
        }
    }
    return false;
}

static bool may_grow(CUmemoryPool pool) {
    uint64_t most = pool->properties.maxSize;
    return (!most || pool->busy - POOL_STEP < most) &&
           !take(pool->device, kind_of(pool), pool->busy - pool->reserved);
}

// NULL if there is no memory for it.
static struct piece *cut(CUmemoryPool pool, uint64_t size, bool grows) {
    struct piece *piece = heap_take(&pool->heap, size);
    if (!piece)
        return NULL;
    count_users(pool, piece, +1);
    if (pool->busy > pool->reserved && grows && may_grow(pool))
        pool->reserved = pool->busy;
    if (pool->busy <= pool->reserved)
        return piece;
    give_piece(pool, piece);
    return NULL;
}

// It reuses what it may, then grows, and only then waits for other streams.
static struct piece *find_room(CUmemoryPool pool, uint64_t size, struct place_in_work place) {
    struct piece *piece;
    while (!(piece = cut(pool, size, false)) && reuse_one(pool, place, false)) {
    }
    while (!piece && !(piece = cut(pool, size, true)) && reuse_one(pool, place, true)) {
    }
    return piece;
}

CUresult pool_allocate(CUmemoryPool pool, CUdeviceptr *address, uint64_t size,
                       struct place_in_work place) {
    REQUIRE(size < LARGEST_REQUEST, CUDA_ERROR_OUT_OF_MEMORY);
    if (!pool->addresses)
        TRY(lay_out(pool));
    struct piece *piece = find_room(pool, round_up(size, ALIGNMENT), place);
    REQUIRE(piece, CUDA_ERROR_OUT_OF_MEMORY);

    struct allocation *allocation =
        allocation_new(FROM_POOL, piece->start, size, pool->device, NULL, destroy_allocation);
    allocation->piece = piece;
    allocation->source = pool;
    allocation->contents = space_of(pool) == SPACE_HOST ? (char *)piece->start : NULL;
    pool->used += size;
    if (pool->used > pool->used_high)
        pool->used_high = pool->used;
    if (pool->reserved > pool->reserved_high)
        pool->reserved_high = pool->reserved;
    *address = piece->start;
    return CUDA_SUCCESS;
}
