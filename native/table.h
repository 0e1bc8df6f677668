/* A hash table from the driver's addresses and handles to what we know of them.
 *
 * Open addressing, at most half full, so a call costs the same however many entries are live.
 * A key may stand twice: the driver can hand an address to one thread before another has struck
 * out its last use. The caller holds process_lock; an entry moves at the next add or remove.
 */
#pragma once

#include "base.h"

struct entry {
    uint64_t key; /* 0 marks an empty place */
    uint64_t bytes;
    void *owner;
    uint64_t tag;
};

struct table {
    struct entry *entries;
    uint64_t mask;
    uint64_t room; /* how many more entries fit before it must grow */
};

#define FOR_EACH_ENTRY(each, table)                                                                \
    for (const struct entry *each = (table)->entries;                                              \
         each && each <= (table)->entries + (table)->mask; each++)                                 \
        if (each->key)

/* Removes every entry of one owner, and shows each to `removed` first. */
void table_sweep(struct table *table, const void *owner, void (*removed)(const struct entry *));

/* For when an entry's home is taken, or the table is full. */
DETOUR struct entry *table_search(const struct table *table, uint64_t key);
DETOUR struct entry *table_make_room(struct table *table, uint64_t key);
DETOUR void table_close_gap(struct table *table, struct entry *gap);

/* Where the search for a key starts. The table must have entries. */
HOT struct entry *table_home(const struct table *table, uint64_t key) {
    /* Addresses differ in their middle bits; the product's top bits depend on them all. */
    return &table->entries[__builtin_bswap64(key * 0x9e3779b97f4a7c15u) & table->mask];
}

HOT struct entry *table_find(const struct table *table, uint64_t key) {
    if (unlikely(!table->entries))
        return NULL;
    struct entry *home = table_home(table, key);
    if (!home->key)
        return NULL;
    return likely(home->key == key) ? home : table_search(table, key);
}

/* False if the host has no memory left. */
HOT bool table_add(struct table *table, struct entry entry) {
    struct entry *place;
    if (unlikely(!table->room || (place = table_home(table, entry.key))->key) &&
        !(place = table_make_room(table, entry.key)))
        return false;
    *place = entry;
    table->room--;
    return true;
}

/* The entry that has this one's key. If there is none, adds this one and returns NULL. */
HOT struct entry *table_find_or_add(struct table *table, struct entry entry) {
    struct entry *home = likely(table->room) ? table_home(table, entry.key) : NULL;
    if (likely(home) && !home->key) {
        *home = entry;
        table->room--;
        return NULL;
    }
    struct entry *found = table_find(table, entry.key);
    if (unlikely(!found))
        table_add(table, entry);
    return found;
}

HOT void table_remove(struct table *table, struct entry *entry) {
    entry->key = 0;
    table->room++;
    /* The array ends with a spare entry that is never empty, so this needs no wrap-around. */
    if (unlikely(entry[1].key))
        table_close_gap(table, entry);
}

/* For tables whose entries only point to a record. */
HOT void *table_owner(const struct table *table, uint64_t key) {
    struct entry *entry = table_find(table, key);
    return entry ? entry->owner : NULL;
}

HOT bool table_take(struct table *table, uint64_t key, struct entry *taken) {
    struct entry *entry = table_find(table, key);
    if (unlikely(!entry))
        return false;
    *taken = *entry;
    table_remove(table, entry);
    return true;
}
