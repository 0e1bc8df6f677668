/* A graph's allocation nodes take no memory until it is uploaded or launched. A launch cannot be
 * taken back, but an upload can, so a graph that needs new memory is uploaded first. */
#pragma once

#include "footprint.h"

/* Launches that need nothing of us, as nearly all do after the first. Each has a place, where its
 * key stands until graph memory falls short or the handle comes to mean another graph. */
enum { READY_PLACES = 1024 };
extern _Atomic uint64_t ready_launches[READY_PLACES];

HOT uint64_t launch_key(CUgraphExec graph, CUstream stream) {
    return scramble((uintptr_t)graph) + (uintptr_t)stream;
}

HOT bool launch_is_ready(CUgraphExec graph, CUstream stream) {
    uint64_t key = launch_key(graph, stream);
    return ready_launches[key % READY_PLACES] == key;
}

/* Needs process_lock. */
void launches_forget(void);

/* Takes the footprint over. */
void needs_remember(CUgraphExec graph, struct footprint *footprint);
void needs_forget(CUgraphExec graph);
CUresult graph_upload(CUgraphExec graph, CUstream stream);
CUresult graph_launch(CUgraphExec graph, CUstream stream);
