// Device addresses are only numbers, from ranges that Linux does not give to programs unasked.
// Touching one from the CPU faults, as on a real GPU.
#include "driver.h"

#include <stdlib.h>
#include <sys/mman.h>

#define FIRST_DEVICE_ADDRESS UINT64_C(0x240000000000)
#define DEVICE_ADDRESSES UINT64_C(0x200000000000)

static struct heap wide, narrow;

static struct heap *heap_of(enum space space) {
    return space == SPACE_32_BIT ? &narrow : &wide;
}

bool is_device_address(CUdeviceptr address) {
    return address - FIRST_DEVICE_ADDRESS < DEVICE_ADDRESSES;
}

void addresses_lay_out(void) {
    heap_add_span(&wide, FIRST_DEVICE_ADDRESS, DEVICE_ADDRESSES, NULL);
    heap_add_span(&narrow, BLOCK, (UINT64_C(1) << 32) - BLOCK, NULL);
}

// Costs no RAM until it is written.
void *untouched_memory(uint64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

// `size` is whole blocks, and the range starts on one.
struct piece *addresses_take(enum space space, uint64_t size) {
    if (space != SPACE_HOST)
        return heap_take(heap_of(space), size);
    void *memory = untouched_memory(size + BLOCK);
    if (!memory)
        return NULL;
    struct piece *piece = must_allocate(sizeof *piece);
    *piece = (struct piece){.start = round_up((uintptr_t)memory, BLOCK), .size = size};
    piece->span = memory;
    return piece;
}

void addresses_give(enum space space, struct piece *piece) {
    if (space != SPACE_HOST) {
        heap_give(heap_of(space), piece);
        return;
    }
    munmap(piece->span, piece->size + BLOCK);
    free(piece);
}
