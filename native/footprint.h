/* The least memory that a graph can need on each GPU when it runs. */
#pragma once

#include "account.h"

/* Fills in bytes by device, which must start at zero. False if the graph allocates nothing. */
bool footprint_of(CUgraph graph, uint64_t bytes[MAX_DEVICES]);
