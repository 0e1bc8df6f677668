/* Memory that cuMemCreate made and that was exported as a descriptor. It can outlive its maker.
 *
 * So it leaves the maker's balance for a slot of its own, which lives while the memory does. Every
 * process with a handle or a mapping shares that slot's lock. The descriptor itself carries a lock
 * too, the tag: it names the slot to an importer, and shows that a descriptor is still open.
 */
#pragma once

#include "account.h"

/* This process's hold on such a slot. All zeros for none. */
struct export {
    void *locks;
    uint64_t tag;
};

/* Moves `bytes` from the account to a new slot. The hold is empty if that could not be done. */
struct export export_begin(struct account *account, uint64_t bytes, int descriptor);
/* For a further descriptor of the same memory. */
void export_tag(struct export export, int descriptor);
/* The hold is empty if the descriptor is not of this pod's memory. */
struct export export_join(int descriptor);
void export_leave(struct export export);

/* What is still alive of this process's exports. NVML counts that as the maker's. */
uint64_t exports_made_here(struct account *account);
