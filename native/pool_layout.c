#include "pool_layout.h"

#include <stdlib.h>

enum { SNUG = 4, MANY_ALLOCATIONS = 256 };

struct span {
    uint64_t start, end;
};

/* A pool's allocations, by address. */
struct layout {
    size_t count, room;
    struct span spans[];
};

/* The largest power of two that divides every size so far. The driver's step may still be less. */
static uint64_t step = LARGEST_STEP;

void pool_learn_step(uint64_t size) {
    while (size % step)
        step /= 2;
}

/* Of the first span that starts there or later. */
static size_t place_of(const struct layout *layout, uint64_t address) {
    size_t low = 0, high = layout->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (layout->spans[middle].start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* If the host has no memory, the pool is left with no layout. */
static bool resize(struct pool *pool, size_t count, size_t room) {
    struct layout *layout = realloc(pool->layout, sizeof *layout + room * sizeof *layout->spans);
    if (layout)
        layout->count = count, layout->room = room;
    else
        free(pool->layout);
    return (pool->layout = layout);
}

DETOUR void layout_enter(struct pool *pool, uint64_t address, uint64_t bytes) {
    size_t count = pool->layout->count, place = place_of(pool->layout, address);
    if (count == pool->layout->room && !resize(pool, count, 2 * count))
        return;
    struct span *spans = pool->layout->spans;
    memmove(spans + place + 1, spans + place, (pool->layout->count++ - place) * sizeof *spans);
    spans[place] = (struct span){address, address + aligned(bytes, SMALL_ALIGNMENT)};
}

DETOUR void layout_leave(struct pool *pool, uint64_t address) {
    struct span *spans = pool->layout->spans;
    size_t place = place_of(pool->layout, address);
    if (place < pool->layout->count && spans[place].start == address)
        memmove(spans + place, spans + place + 1, (--pool->layout->count - place) * sizeof *spans);
}

static bool has_layout(struct pool *pool) {
    if (pool->layout || !resize(pool, 0, 16))
        return pool->layout;
    FOR_EACH_ENTRY(each, &driver->allocations) {
        if (each->owner == pool && pool->layout)
            layout_enter(pool, each->key, each->bytes);
    }
    return pool->layout;
}

/* The gap before that span, or after the last, counted from the start of a step. */
static struct span gap_before(const struct pool *pool, size_t place) {
    const struct span *spans = pool->layout->spans;
    uint64_t start = place ? spans[place - 1].end : pool->origin, shift = pool->origin & (step - 1);
    uint64_t end = place < pool->layout->count ? spans[place].start : start + TOO_MANY_BYTES;
    return (struct span){start - shift, greater(start, end) - shift};
}

/* The steps that lie wholly in the gap, and that its first `bytes` touch. */
static uint64_t steps_taken(struct span gap, uint64_t bytes) {
    return minus(lesser(aligned(gap.start + bytes, step), gap.end & -step),
                 aligned(gap.start, step));
}

/* The driver is taken to choose a gap that is not much larger than the tightest, and of those the
 * worst. Whichever it chooses, that is out by two steps at most. */
static uint64_t growth_among_gaps(const struct pool *pool, uint64_t bytes) {
    size_t count = pool->layout->count;
    uint64_t tightest = TOO_MANY_BYTES, most = 0;
    uint64_t busy = aligned(gap_before(pool, count).start, step);
    busy -=
        (lesser(pool->origin, pool->layout->spans[0].start) - (pool->origin & (step - 1))) & -step;
    for (size_t place = 0; place < count; place++) {
        struct span gap = gap_before(pool, place);
        busy -= steps_taken(gap, gap.end - gap.start);
        if (gap.end - gap.start >= bytes)
            tightest = lesser(tightest, gap.end - gap.start);
    }
    for (size_t place = 0; place <= count; place++) {
        struct span gap = gap_before(pool, place);
        if (gap.end - gap.start >= bytes && gap.end - gap.start <= SNUG * tightest)
            most = greater(most, steps_taken(gap, bytes));
    }
    return minus(most, minus(pool->charged, busy));
}

uint64_t pool_forecast(struct pool *pool, uint64_t bytes, bool can_reuse) {
    uint64_t likely_step = lesser(step, USUAL_STEP);
    uint64_t unused = can_reuse ? minus(pool->charged, pool->allocated) : 0;
    uint64_t with_no_gaps = round_up(minus(bytes, unused), likely_step);
    if (!unused || !pool_is_tight(pool, bytes) || !has_layout(pool) || !pool->layout->count)
        return with_no_gaps;
    /* A wrong guess about a small one costs two steps for a moment, which is less than a long
     * search for each. */
    if (bytes <= likely_step && pool->layout->count > MANY_ALLOCATIONS)
        return with_no_gaps;
    return greater(with_no_gaps, minus(growth_among_gaps(pool, bytes), step - likely_step));
}
