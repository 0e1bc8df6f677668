#include "context.h"

#include "admit.h"
#include "allocation.h"
#include "overhead.h"

struct table context_handles, lookups_made;

static struct context primaries[MOST_COPIES][MAX_DEVICES];

static void set_alive(struct context *context, bool is_alive) {
    if (context->is_alive == is_alive)
        return;
    context->is_alive = is_alive;
    context->account->contexts += is_alive ? 1 : -1;
    struct driver *copy = context->driver;
    struct context **link = &copy->contexts;
    if (is_alive) {
        context->next_alive = *link;
        *link = context;
    } else {
        while (*link != context)
            link = &(*link)->next_alive;
        *link = context->next_alive;
    }
    copy->only_context = copy->contexts && !copy->contexts->next_alive ? copy->contexts : NULL;
}

struct context context_on(struct account *account) {
    return (struct context){account, driver, account->block, .largest_small = account->block / 2};
}

struct context *context_primary(struct account *account) {
    struct context *context = &primaries[driver_number()][account_device(account)];
    lock(&process_lock);
    if (context->account != account)
        *context = context_on(account);
    unlock(&process_lock);
    return context;
}

static struct account *account_behind(CUcontext handle) {
    CUdevice device;
    if (cuda.cuCtxPushCurrent_v2(handle))
        return NULL;
    CUresult result = cuda.cuCtxGetDevice(&device);
    cuda.cuCtxPopCurrent_v2(&handle);
    return result ? NULL : account_of(device);
}

/* Every way to create a context is hooked, so this is a primary one or a green part of one. */
COLD struct context *context_adopt(CUcontext handle) {
    struct account *account = handle ? account_behind(handle) : NULL;
    if (!account)
        return NULL;
    struct context *context = context_primary(account);
    lock(&process_lock);
    if (account->is_open && !table_find(&context_handles, (uintptr_t)handle)) {
        set_alive(context, true);
        table_add(&context_handles, (struct entry){.key = (uintptr_t)handle, .owner = context});
    }
    unlock(&process_lock);
    return context;
}

bool context_was_made(struct context *context) {
    struct account *account = context->account;
    uint64_t estimate = account->quota.context_estimate;
    lock(&process_lock);
    uint64_t before = account->overhead;
    account_end_as_overhead(account, estimate, estimate);
    set_alive(context, true);
    unlock(&process_lock);

    overhead_check_new(account);
    lock(&process_lock);
    uint64_t cost = context->overhead = minus(account->overhead, before);
    unlock(&process_lock);
    if (cost > estimate)
        return admit_afterwards(account, cost);
    account_note_peak(account);
    return true;
}

static void forget(struct context *context) {
    table_sweep(&context_handles, is_owned_by, context);
    table_empty(&lookups_made);
    allocations_forget(context);
    set_alive(context, false);
    context->current_pool = NULL; /* a reset may undo the program's choice */
}

void context_was_destroyed(struct context *context) {
    struct account *account = context->account;
    lock(&process_lock);
    forget(context);
    bool has_more = account->contexts || account->has_leftovers;
    account_set_overhead(account, has_more ? minus(account->overhead, context->overhead) : 0);
    context->overhead = 0;
    unlock(&process_lock);
    account_end_shrinking(account);
    if (has_more) /* Its code has gone with it, and no estimate says how much that was. */
        overhead_check_new(account);
}

void contexts_forget(struct driver *gone) {
    while (gone->contexts) {
        gone->contexts->account->has_leftovers = true;
        forget(gone->contexts);
    }
    memset(primaries[gone - drivers], 0, sizeof *primaries);
}
