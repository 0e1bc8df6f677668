/* The live allocations, and what each costs. Everything here needs process_lock.
 *
 * The driver rounds a large allocation up to whole blocks, and packs small ones into shared blocks.
 * Their addresses show which block, so a block is charged while anything lies in it.
 *
 * In the driver's `allocations`, an entry's owner is its context, and `bytes` is its size as the
 * driver rounds it. For a small one the owner is its block instead: an entry of `blocks`, whose
 * `bytes` is how much of it is in use, and which stays there until its context ends.
 */
#pragma once

#include "context.h"

enum { SMALL_ALIGNMENT = 512 };

/* An entry's tag: an enum memory, perhaps with SMALL. Or POOLED, and then its owner is a pool. */
enum { SMALL = 2, POOLED = 4 };

extern struct table arrays; /* by handle */

HOT bool is_small(const struct context *context, uint64_t bytes) {
    return bytes <= context->largest_small;
}

/* What an allocation will most likely add to the charge. `bytes` is at most TOO_MANY_BYTES. */
HOT uint64_t allocation_forecast(const struct context *context, uint64_t bytes, uint64_t tag) {
    if (tag & SMALL)
        return context->block_room[tag & MANAGED_MEMORY] >= (int64_t)bytes ? 0 : context->block;
    return aligned(bytes, context->block);
}

/* Not for a POOLED one. `tag` is the entry's, which a caller may know without looking. */
HOT struct context *allocation_context(const struct entry *allocation, uint64_t tag) {
    return tag & SMALL ? ((struct entry *)allocation->owner)->owner : allocation->owner;
}

/* Makes it the context's latest. False if the host has no memory left. */
DETOUR bool block_find(struct context *context, uint64_t key);

/* Each of these two returns what the charge changes by. */
HOT uint64_t block_enter(struct entry *block, struct context *context, uint64_t bytes,
                         uint64_t tag) {
    int64_t *room = &context->block_room[tag & MANAGED_MEMORY];
    uint64_t cost = 0;
    if (!block->bytes) {
        block->owner = context;
        *room += cost = context->block;
    }
    block->bytes += bytes;
    *room -= bytes;
    return cost;
}

HOT uint64_t block_leave(struct entry *block, uint64_t bytes, uint64_t tag) {
    struct context *context = block->owner;
    uint64_t refund = (block->bytes -= bytes) ? 0 : context->block;
    context->block_room[tag & MANAGED_MEMORY] += bytes - refund;
    return refund;
}

/* Records an allocation, and returns what it adds to the charge. If the host has no memory for the
 * record, the allocation stays charged for good, which errs on the neighbours' side. */
HOT uint64_t allocation_add(struct driver *copy, struct context *context, uint64_t address,
                            uint64_t bytes, uint64_t tag) {
    if (!(tag & SMALL)) {
        bytes = aligned(bytes, context->block);
        table_add(&copy->allocations, (struct entry){address, bytes, context, tag, NULL});
        return bytes;
    }
    uint64_t key = address | (context->block - 1);
    if (unlikely(key != context->latest_block_key) && !block_find(context, key))
        return context->block;
    struct entry *block = context->latest_block;
    bytes = aligned(bytes, SMALL_ALIGNMENT);
    table_add(&copy->allocations, (struct entry){address, bytes, block, tag, NULL});
    return block_enter(block, context, bytes, tag);
}

/* What is no longer charged when an allocation leaves the table. */
HOT uint64_t allocation_refund(const struct entry *allocation, uint64_t tag) {
    return tag & SMALL ? block_leave(allocation->owner, allocation->bytes, tag) : allocation->bytes;
}

/* Gives back the allocations and arrays that died with a context. */
void allocations_forget(struct context *context);
