#include "objects.h"

#include <dlfcn.h>

static struct object object_of(const char *path, uintptr_t base, const ElfW(Phdr) * segments,
                               size_t count) {
    struct object object = {path, base, NULL};
    for (const ElfW(Phdr) *segment = segments; segment < segments + count; segment++)
        if (segment->p_type == PT_DYNAMIC)
            object.dynamic = (const void *)(base + segment->p_vaddr);
    return object;
}

struct visitor {
    bool (*visit)(const struct object *, void *);
    void *state;
};

static int visit_one(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    const struct visitor *visitor = data;
    struct object object =
        object_of(info->dlpi_name, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum);
    return object.dynamic && visitor->visit(&object, visitor->state);
}

void objects_visit(bool (*visit)(const struct object *, void *), void *state) {
    dl_iterate_phdr(visit_one, &(struct visitor){visit, state});
}

struct object object_at(const void *address) {
    Dl_info found;
    if (!dladdr(address, &found))
        return (struct object){0};
    const ElfW(Ehdr) *header = found.dli_fbase;
    const void *segments = (const char *)header + header->e_phoff;
    uintptr_t base = header->e_type == ET_DYN ? (uintptr_t)header : 0;
    return object_of(found.dli_fname, base, segments, header->e_phnum);
}

static uintptr_t value_of(const struct object *object, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc turns these offsets into addresses where it can write, and musl never does. */
static const void *address_of(const struct object *object, ElfW(Sxword) tag) {
    uintptr_t value = value_of(object, tag);
    return (const void *)(value && value < object->base ? object->base + value : value);
}

struct range {
    uint32_t first, end;
};

/* The symbols that a name may be among: its bucket in a GNU hash table, or else all of them. */
static struct range candidates(const struct object *object, const char *name) {
    const struct {
        uint32_t bucket_count, first_hashed, filter_words, filter_shift;
        uintptr_t filter[];
    } *table = address_of(object, DT_GNU_HASH);
    if (!table || !table->bucket_count) {
        const uint32_t *older_table = address_of(object, DT_HASH);
        return (struct range){0, older_table ? older_table[1] : 0};
    }
    uint32_t hash = 5381;
    while (*name)
        hash = 33 * hash + (unsigned char)*name++;
    const uint32_t *buckets = (const void *)(table->filter + table->filter_words);
    const uint32_t *hashes = buckets + table->bucket_count;
    uint32_t first = buckets[hash % table->bucket_count], last = first;
    while (first && !(hashes[last - table->first_hashed] & 1))
        last++;
    return (struct range){first, first ? last + 1 : 0};
}

void *object_function(const struct object *object, const char *name) {
    const ElfW(Sym) *symbols = address_of(object, DT_SYMTAB);
    const char *names = address_of(object, DT_STRTAB);
    struct range range = candidates(object, name);
    for (uint32_t i = range.first; i < range.end; i++)
        if (symbols[i].st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
            !strcmp(names + symbols[i].st_name, name))
            return (void *)(object->base + symbols[i].st_value);
    return NULL;
}

const char *object_name(const struct object *object) {
    uintptr_t soname = value_of(object, DT_SONAME);
    if (soname)
        return (const char *)address_of(object, DT_STRTAB) + soname;
    const char *path = object->path ?: "", *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
