/* Which copies of the driver are loaded, and which of our entry points stand for each. */
#pragma once

#include "../driver.h"
#include "objects.h"

bool is_hooked(const char *name);
bool is_driver(const struct object *object);

/* The function of that name that comes after `object`: another library's, if one stands before any
 * driver, and otherwise the first driver's. NULL if there is none. */
void *definition_after(const struct object *object, const char *name);
/* Whether the first driver that is loaded has such a function. */
bool driver_has(const char *name);

/* Our entry point in place of a known copy's hooked function; any other pointer as it is. */
void *copies_swap(void *function);
/* The same, for what the loader has found under a hooked name. That may be in a new copy, and the
 * answer is NULL if it is one too many. */
void *copies_admit(void *function, const char *name);
/* After dlclose. `forget` is called for each libcuda that has gone, with process_lock held. */
void copies_prune(void (*forget)(struct driver *));
