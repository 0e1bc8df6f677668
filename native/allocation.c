#include "allocation.h"

struct table arrays;

DETOUR bool block_find(struct context *context, uint64_t key) {
    struct table *blocks = &context->driver->blocks;
    context->latest_block =
        table_find(blocks, key) ?: table_add(blocks, (struct entry){.key = key});
    context->latest_block_key = context->latest_block ? key : 0;
    return context->latest_block;
}

static bool forget_allocation(const struct entry *allocation, const void *context) {
    if (allocation->tag == POOLED || allocation_context(allocation, allocation->tag) != context)
        return false;
    struct account *account = ((const struct context *)context)->account;
    uint64_t refund = allocation_refund(allocation, allocation->tag);
    if (allocation->tag & MANAGED_MEMORY)
        account_count_managed(account, -refund);
    account_change(account, refund, 0);
    return true;
}

static bool forget_array(const struct entry *array, const void *context) {
    if (array->owner == context && !(array->tag & SMALL))
        account_change(((const struct context *)context)->account, array->bytes, 0);
    return array->owner == context;
}

void allocations_forget(struct context *context) {
    table_sweep(&context->driver->allocations, forget_allocation, context);
    table_sweep(&context->driver->blocks, is_owned_by, context);
    for (struct context *each = context->driver->contexts; each; each = each->next_alive)
        each->latest_block_key = 0; /* an empty block may have changed hands */
    table_sweep(&arrays, forget_array, context);
    context->account->doubtful -= context->small_arrays.charged;
    account_change(context->account, context->small_arrays.charged, 0);
    context->small_arrays = (struct small_arrays){0};
    context->block_room[DEVICE_MEMORY] = context->block_room[MANAGED_MEMORY] = 0;
}
