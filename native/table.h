/* A hash table from the driver's addresses and handles to what we know of them.
 *
 * Entries are chained, newest first, in at least twice as many buckets. So a call costs the same
 * however many are live, and an entry never moves. A key may stand twice: the driver can hand an
 * address to one thread before another has struck out its last use. A table that threads share is
 * guarded by process_lock.
 */
#pragma once

#include "base.h"

struct entry {
    uint64_t key;
    uint64_t bytes;
    void *owner;
    uint64_t tag;
    struct entry *next;
};

/* Empty when it is all zeros. */
struct table {
    struct entry **buckets;
    uint64_t mask;
    struct entry *spare;
    struct entry *slabs; /* the arrays that the entries come from, chained by their first */
};

#define FOR_EACH_ENTRY(each, table)                                                                \
    for (uint64_t bucket = 0; (table)->buckets && bucket <= (table)->mask; bucket++)               \
        for (const struct entry *each = (table)->buckets[bucket]; each; each = each->next)

/* Removes every entry for which `goes` returns true. */
void table_sweep(struct table *table, bool (*goes)(const struct entry *, const void *),
                 const void *state);
bool is_owned_by(const struct entry *entry, const void *owner);
void table_empty(struct table *table);
/* The first of some new spare entries, or NULL if the host has no memory left. */
DETOUR struct entry *table_grow(struct table *table);

/* Addresses differ in their middle bits; the product's top bits depend on them all. */
HOT uint64_t scramble(uint64_t key) {
    return __builtin_bswap64(key * 0x9e3779b97f4a7c15u);
}

/* A key for something longer than one. Two are as good as never the same. */
HOT uint64_t key_of(uint64_t key, const void *contents, size_t size) {
    const char *at = contents, *end = at + size;
    uint64_t word = 0;
    uint32_t halves[2];
    for (key += size << 48; end - at > 8; at += 8) {
        memcpy(&word, at, 8);
        key = scramble(key) + word;
    }
    /* The last bytes are read in pieces that may overlap. */
    if (size >= 8) {
        memcpy(&word, end - 8, 8);
    } else if (size >= 4) {
        memcpy(&halves[0], at, 4), memcpy(&halves[1], end - 4, 4);
        word = (uint64_t)halves[1] << 32 | halves[0];
    } else if (size) {
        word = (uint8_t)at[0] << 16 | (uint8_t)at[size / 2] << 8 | (uint8_t)end[-1];
    }
    return scramble(key) + word;
}

/* What points to the key's entry, or to NULL. The table must have buckets. */
HOT struct entry **table_link(const struct table *table, uint64_t key) {
    struct entry **link = &table->buckets[scramble(key) & table->mask];
    while (likely(*link) && unlikely((*link)->key != key))
        link = &(*link)->next;
    return link;
}

HOT struct entry *table_find(const struct table *table, uint64_t key) {
    return likely(table->buckets) ? *table_link(table, key) : NULL;
}

HOT void table_attach(struct table *table, struct entry *entry) {
    struct entry **bucket = &table->buckets[scramble(entry->key) & table->mask];
    entry->next = *bucket;
    *bucket = entry;
}

/* NULL if the host has no memory left. */
HOT struct entry *table_add(struct table *table, struct entry fields) {
    struct entry *entry = table->spare;
    if (unlikely(!entry) && !(entry = table_grow(table)))
        return NULL;
    table->spare = entry->next;
    memcpy(entry, &fields, offsetof(struct entry, next));
    table_attach(table, entry);
    return entry;
}

/* The entry is the caller's until it is attached again, or recycled. */
HOT struct entry *table_detach(struct table *table, uint64_t key) {
    if (unlikely(!table->buckets))
        return NULL;
    struct entry **link = table_link(table, key), *entry = *link;
    if (likely(entry))
        *link = entry->next;
    return entry;
}

HOT void table_recycle(struct table *table, struct entry *entry) {
    entry->next = table->spare;
    table->spare = entry;
}

/* For tables whose entries only point to a record. */
HOT void *table_owner(const struct table *table, uint64_t key) {
    struct entry *entry = table_find(table, key);
    return entry ? entry->owner : NULL;
}

/* Removes an entry, and returns a copy of it: all zeros if there was none. */
static inline struct entry table_take(struct table *table, uint64_t key) {
    struct entry *entry = table_detach(table, key);
    if (!entry)
        return (struct entry){0};
    table_recycle(table, entry);
    return *entry;
}
