// What the living hold. Needs no right to write, since NVML's caller may have none.
#include "books.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

// With a card's instances. Managed memory beyond the capacity has been evicted, and is left out.
uint64_t gpu_used(const struct machine *machine, unsigned gpu) {
    const struct books *books = machine->books;
    int file = machine_file(machine, "books", O_RDONLY);
    uint64_t used = mps_server_size(books, gpu), room = capacity(&books->gpus[gpu]);
    for (unsigned slot = 0; slot < books->slot_count; slot++) {
        uint64_t bytes = account_bytes(&books->accounts[gpu][slot]);
        if (bytes && slot_alive(file, slot))
            used += bytes;
    }
    close(file);
    for (unsigned part = books->card_count; part < books->gpu_count; part++)
        if (part != gpu && is_within(books, part, gpu))
            used += gpu_used(machine, part);
    return used < room ? used : room;
}

// A process that has loaded several copies of the driver has a slot for each, and is listed once.
static unsigned first_of_process(const struct books *books, const bool *present, unsigned slot) {
    const struct slot *own = &books->slots[slot];
    for (unsigned other = 0; own->owner == slot && other < slot; other++)
        if (present[other] && books->slots[other].owner == other &&
            books->slots[other].pid == own->pid &&
            books->slots[other].pid_namespace == own->pid_namespace)
            return other;
    return slot;
}

// The slot that answers for this one: an export's owner while that lives, else the slot itself.
static unsigned answerable(const struct books *books, int file, unsigned slot) {
    unsigned owner = books->slots[slot].owner;
    bool owned = owner != slot && books->slots[owner].ticket == books->slots[slot].owner_ticket;
    return owned && slot_alive(file, owner) ? owner : slot;
}

// Everyone with a context or memory on the GPU, in an array for the caller to free.
struct holder *gpu_holders(const struct machine *machine, unsigned gpu, unsigned *count) {
    const struct books *books = machine->books;
    unsigned slots = books->slot_count;
    struct holder *holders = calloc(slots + 1, sizeof *holders);
    bool present[MAX_SLOTS] = {false};
    *count = 0;
    if (!holders)
        return NULL;

    int file = machine_file(machine, "books", O_RDONLY);
    for (unsigned slot = 0; slot < slots; slot++) {
        const struct account *account = &books->accounts[gpu][slot];
        if (!(account_bytes(account) || account->contexts) || !slot_alive(file, slot))
            continue;
        unsigned holder = first_of_process(books, present, answerable(books, file, slot));
        if (holder >= slots)
            continue;
        present[holder] = true;
        for (enum kind kind = 0; kind < KINDS; kind++)
            holders[holder].held[kind] += account->held[kind];
    }
    close(file);

    uint64_t own_namespace = pid_namespace();
    for (unsigned slot = 0; slot < slots; slot++) {
        if (!present[slot])
            continue;
        struct holder holder = holders[slot];
        holder.slot = slot;
        holder.is_process = books->slots[slot].owner == slot;
        holder.pid = holder.is_process ? pid_seen_from(machine, slot, own_namespace) : 0;
        holders[(*count)++] = holder;
    }
    return holders;
}
