#include "pool_layout.h"

#include "allocation.h"

#include <stdlib.h>

#define STEP (32 * MIB)
enum { SNUG = 4 };

static uint64_t step_at(const struct pool *pool, uint64_t address) {
    return (address - pool->origin % STEP) / STEP;
}

static void enter_step(struct pool *pool, uint64_t step) {
    struct entry *known =
        table_find_or_add(&pool->shared_steps, (struct entry){step + 1, 1, NULL, 0});
    if (known)
        known->bytes++;
    else
        pool->busy += STEP;
}

static void leave_step(struct pool *pool, uint64_t step) {
    struct entry *known = table_find(&pool->shared_steps, step + 1);
    if (known && --known->bytes)
        return;
    if (known)
        table_remove(&pool->shared_steps, known);
    pool->busy = minus(pool->busy, STEP);
}

DETOUR void pool_enter(struct pool *pool, uint64_t address, uint64_t bytes) {
    pool->origin = pool->origin ?: address;
    uint64_t first = step_at(pool, address), last = step_at(pool, address + bytes - 1);
    enter_step(pool, first);
    if (last > first) {
        enter_step(pool, last);
        pool->busy += (last - first - 1) * STEP;
    }
}

void pool_record(struct pool *pool, uint64_t address, uint64_t bytes) {
    pool->allocated += bytes;
    table_add(&allocations, (struct entry){address, bytes, pool, POOLED});
    pool_enter(pool, address, bytes);
}

DETOUR void pool_leave(struct pool *pool, uint64_t address, uint64_t bytes) {
    uint64_t first = step_at(pool, address), last = step_at(pool, address + bytes - 1);
    leave_step(pool, first);
    if (last > first) {
        leave_step(pool, last);
        pool->busy = minus(pool->busy, (last - first - 1) * STEP);
    }
}

struct span {
    uint64_t start, end;
};

static int by_start(const void *one, const void *other) {
    uint64_t left = ((const struct span *)one)->start, right = ((const struct span *)other)->start;
    return (left > right) - (left < right);
}

/* The gaps before, between and after the pool's allocations. NULL if the host has no memory. */
static struct span *gaps_of(const struct pool *pool, size_t *count) {
    size_t found = 0;
    lock(&process_lock);
    struct span *spans = malloc((allocations.mask + 2) * sizeof *spans);
    FOR_EACH_ENTRY(each, &allocations) {
        if (spans && each->owner == pool)
            spans[found++] = (struct span){each->key, each->key + each->bytes};
    }
    unlock(&process_lock);
    if (!spans)
        return NULL;
    qsort(spans, found, sizeof *spans, by_start);
    uint64_t start = pool->origin;
    for (size_t i = 0; i < found; i++) {
        struct span allocation = spans[i];
        spans[i] = (struct span){start, greater(start, allocation.start)};
        start = aligned(allocation.end, SMALL_ALIGNMENT);
    }
    spans[found] = (struct span){start, start + TOO_MANY_BYTES};
    *count = found + 1;
    return spans;
}

/* What the steps that are in use grow by, with an allocation at the start of that gap. */
static uint64_t newly_busy(const struct pool *pool, struct span gap, uint64_t bytes) {
    uint64_t first =
        gap.start == pool->origin ? step_at(pool, gap.start) : step_at(pool, gap.start - 1) + 1;
    uint64_t past_last = lesser(step_at(pool, gap.start + bytes - 1) + 1, step_at(pool, gap.end));
    return minus(past_last, first) * STEP;
}

/* The driver is taken to choose a gap that is not much larger than the tightest, and of those the
 * worst. Whichever it chooses, that is out by two steps at most. */
static COLD uint64_t likely_newly_busy(const struct pool *pool, uint64_t bytes) {
    size_t count = 0;
    struct span *gaps = gaps_of(pool, &count);
    uint64_t tightest = TOO_MANY_BYTES, most = 0;
    for (size_t i = 0; i < count; i++)
        if (gaps[i].end - gaps[i].start >= bytes)
            tightest = lesser(tightest, gaps[i].end - gaps[i].start);
    for (size_t i = 0; i < count; i++) {
        uint64_t size = gaps[i].end - gaps[i].start;
        if (size >= bytes && size <= SNUG * tightest)
            most = greater(most, newly_busy(pool, gaps[i], bytes));
    }
    free(gaps);
    return most;
}

uint64_t pool_forecast(const struct pool *pool, uint64_t bytes) {
    uint64_t with_no_gaps = round_up(minus(bytes, minus(pool->charged, pool->allocated)), STEP);
    uint64_t busy = pool->busy, idle = minus(pool->charged, busy);
    /* If more is busy than it holds, this driver lays its pools out in some other way. */
    if (!busy || busy > pool->charged)
        return with_no_gaps;
    /* The gaps are looked at only where the worst that could happen would pass the request. */
    uint64_t room = minus(pool->account->quota.request, ledger_held(pool->account->shared));
    if (likely(round_up(bytes, STEP) + STEP <= idle + room))
        return with_no_gaps;
    return greater(with_no_gaps,
                   minus(likely_newly_busy(pool, lesser(bytes, TOO_MANY_BYTES)), idle));
}
