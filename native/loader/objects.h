/* Reads the symbols of what is loaded, without the loader's help. dlopen and dlsym wait for a lock
 * that is held while constructors run, and a constructor may be waiting for the calling thread. */
#pragma once

#include "../base.h"

#include <link.h>

/* A loaded file. */
struct object {
    const char *path;
    uintptr_t base;
    const ElfW(Dyn) * dynamic; /* tells it from the others; NULL for no object */
};

/* Shows each to `visit`, in the order of loading, until that returns true. None can go meanwhile.
 */
void objects_visit(bool (*visit)(const struct object *, void *), void *state);
/* This one does wait for the loader. It also finds what dlmopen has loaded. */
struct object object_at(const void *address);

/* NULL unless the object itself defines a function of that name. */
void *object_function(const struct object *object, const char *name);
/* Its soname, or else its file's name. */
const char *object_name(const struct object *object);

static inline bool object_is_ours(const struct object *object) {
    return object->dynamic == _DYNAMIC;
}
