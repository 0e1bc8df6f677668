/* The memory that a graph needs when it runs, and what it leaves allocated. */
#pragma once

#include "account.h"

struct footprint {
    uint64_t bytes[MAX_DEVICES]; /* on each GPU */
    uint64_t nodes;              /* its children's included */
    struct table kept;           /* what it allocates and does not free; the owner is an account */
    struct table freed;          /* the addresses that it frees of what other graphs have kept */
};

/* Fills in a footprint that starts as zeros. */
void footprint_of(CUgraph graph, struct footprint *footprint);
void footprint_drop(struct footprint *footprint);
