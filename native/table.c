#include "table.h"

#include <stdlib.h>

enum { FIRST_BUCKETS = 64 };

DETOUR struct entry *table_grow(struct table *table) {
    uint64_t old_size = table->buckets ? table->mask + 1 : 0;
    uint64_t size = old_size ? 2 * old_size : FIRST_BUCKETS, more = (size - old_size) / 2;
    struct entry *slab = calloc(1 + more, sizeof *slab);
    struct table grown = {calloc(size, sizeof *grown.buckets), size - 1, NULL, slab};
    if (!slab || !grown.buckets) {
        free(slab);
        free(grown.buckets);
        return NULL;
    }
    slab->next = table->slabs;
    for (; more; more--)
        table_recycle(&grown, &slab[more]);
    for (uint64_t bucket = 0; bucket < old_size; bucket++) {
        for (struct entry *entry = table->buckets[bucket], *next; entry; entry = next) {
            next = entry->next;
            table_attach(&grown, entry);
        }
    }
    free(table->buckets);
    *table = grown;
    return table->spare;
}

bool is_owned_by(const struct entry *entry, const void *owner) {
    return entry->owner == owner;
}

void table_sweep(struct table *table, bool (*goes)(const struct entry *, const void *),
                 const void *state) {
    for (uint64_t bucket = 0; table->buckets && bucket <= table->mask; bucket++) {
        for (struct entry **link = &table->buckets[bucket], *entry; (entry = *link);) {
            if (goes(entry, state)) {
                *link = entry->next;
                table_recycle(table, entry);
            } else {
                link = &entry->next;
            }
        }
    }
}

void table_empty(struct table *table) {
    for (struct entry *slab = table->slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    free(table->buckets);
    *table = (struct table){0};
}
