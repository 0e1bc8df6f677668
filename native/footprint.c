/* How far the driver reuses memory inside a graph is its own affair. But the nodes may run in any
 * order that their edges allow, so allocations that are alive together in one such order cannot
 * share memory. This plays one through, with each free put off for as long as it can be. */
#include "footprint.h"

#include <stdlib.h>

struct survey {
    struct footprint *footprint; /* `kept` is what is alive so far */
    uint64_t alive[MAX_DEVICES];
};

struct node {
    CUgraphNode handle;
    CUgraphNodeType type;
    size_t awaited;     /* dependencies that have not run */
    struct edge *edges; /* to the nodes that depend on it */
    struct node *next_ready;
};

struct edge {
    struct node *to;
    struct edge *next;
};

static void play(struct survey *survey, CUgraph graph);

static void allocate(struct survey *survey, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    if (cuda.cuGraphMemAllocNodeGetParams(node, &allocation))
        return;
    struct account *account = account_at(&allocation.poolProps.location);
    if (!account)
        return;
    struct footprint *footprint = survey->footprint;
    uint64_t bytes = lesser(allocation.bytesize, TOO_MANY_BYTES);
    uint64_t *alive = &survey->alive[account->device], *most = &footprint->bytes[account->device];
    *most = greater(*most, *alive + bytes);
    if (table_add(&footprint->kept, (struct entry){allocation.dptr, bytes, account, 0}))
        *alive += bytes;
}

static void release(struct survey *survey, CUgraphNode node) {
    CUdeviceptr address;
    struct entry own;
    if (cuda.cuGraphMemFreeNodeGetParams(node, &address))
        return;
    if (table_take(&survey->footprint->kept, address, &own))
        survey->alive[((struct account *)own.owner)->device] -= own.bytes;
    else
        table_add(&survey->footprint->freed, (struct entry){.key = address});
}

static void run(struct survey *survey, const struct node *node) {
    CUgraph child;
    if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        allocate(survey, node->handle);
    else if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        release(survey, node->handle);
    else if (node->type == CU_GRAPH_NODE_TYPE_GRAPH &&
             !cuda.cuGraphChildGraphNodeGetGraph(node->handle, &child))
        play(survey, child);
}

/* NULL if none of the graph's nodes can allocate or free, as in most. */
static struct node *nodes_of(CUgraph graph, size_t *count) {
    if (cuda.cuGraphGetNodes(graph, NULL, count) || !*count)
        return NULL;
    CUgraphNode *handles = calloc(*count, sizeof *handles);
    struct node *nodes = calloc(*count, sizeof *nodes);
    bool are_listed = handles && nodes && !cuda.cuGraphGetNodes(graph, handles, count),
         matters = false;
    for (size_t i = 0; are_listed && i < *count; i++) {
        nodes[i].handle = handles[i];
        cuda.cuGraphNodeGetType(handles[i], &nodes[i].type);
        matters |= nodes[i].type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ||
                   nodes[i].type == CU_GRAPH_NODE_TYPE_MEM_FREE ||
                   nodes[i].type == CU_GRAPH_NODE_TYPE_GRAPH;
    }
    free(handles);
    if (matters)
        return nodes;
    free(nodes);
    return NULL;
}

/* Drivers before CUDA 12.3 have only the first version, which later ones refuse for some graphs. */
static CUresult list_edges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                           size_t *count) {
    CUresult result = cuda.cuGraphGetEdges_v2(graph, from, to, data, count);
    return result == CUDA_ERROR_NOT_FOUND ? cuda.cuGraphGetEdges(graph, from, to, count) : result;
}

/* Returns the edges, for the caller to free. NULL if they could not be read. */
static struct edge *join(CUgraph graph, struct node *nodes, size_t node_count) {
    size_t count = 0;
    struct table by_handle = {0};
    bool is_whole = !list_edges(graph, NULL, NULL, NULL, &count);
    CUgraphNode *from = calloc(count + 1, 2 * sizeof *from), *to = from ? from + count : NULL;
    CUgraphEdgeData *data = calloc(count + 1, sizeof *data);
    struct edge *edges = calloc(count + 1, sizeof *edges);
    is_whole =
        is_whole && from && data && edges && !(count && list_edges(graph, from, to, data, &count));
    for (struct node *node = nodes; is_whole && node < nodes + node_count; node++)
        is_whole = table_add(&by_handle, (struct entry){(uintptr_t)node->handle, 0, node, 0});
    for (size_t i = 0; is_whole && i < count; i++) {
        struct node *first = table_owner(&by_handle, (uintptr_t)from[i]);
        struct node *second = table_owner(&by_handle, (uintptr_t)to[i]);
        if ((is_whole = first && second)) {
            edges[i] = (struct edge){second, first->edges};
            first->edges = &edges[i];
            second->awaited++;
        }
    }
    free(by_handle.entries);
    free(from);
    free(data);
    if (is_whole)
        return edges;
    free(edges);
    return NULL;
}

/* Two stacks of nodes that can run: the others, and the frees. */
static void make_ready(struct node *ready[2], struct node *node) {
    struct node **stack = &ready[node->type == CU_GRAPH_NODE_TYPE_MEM_FREE];
    node->next_ready = *stack;
    *stack = node;
}

static void play_in_order(struct survey *survey, struct node *nodes, size_t count) {
    struct node *ready[2] = {NULL, NULL};
    for (struct node *node = nodes; node < nodes + count; node++)
        if (!node->awaited)
            make_ready(ready, node);
    while (ready[0] || ready[1]) {
        struct node **stack = &ready[!ready[0]], *node = *stack;
        *stack = node->next_ready;
        run(survey, node);
        for (const struct edge *edge = node->edges; edge; edge = edge->next)
            if (!--edge->to->awaited)
                make_ready(ready, edge->to);
    }
}

/* With no order known, no two allocations can be added up. But each must fit by itself. */
static void play_apart(struct footprint *whole, const struct node *nodes, size_t count) {
    for (const struct node *node = nodes; node < nodes + count; node++) {
        struct footprint alone = {0};
        run(&(struct survey){.footprint = &alone}, node);
        for (int device = 0; device < MAX_DEVICES; device++)
            whole->bytes[device] = greater(whole->bytes[device], alone.bytes[device]);
        footprint_drop(&alone);
    }
}

static void play(struct survey *survey, CUgraph graph) {
    size_t count = 0;
    struct node *nodes = nodes_of(graph, &count);
    struct edge *edges = nodes ? join(graph, nodes, count) : NULL;
    if (edges)
        play_in_order(survey, nodes, count);
    else if (nodes)
        play_apart(survey->footprint, nodes, count);
    free(edges);
    free(nodes);
}

bool footprint_of(CUgraph graph, struct footprint *footprint) {
    play(&(struct survey){.footprint = footprint}, graph);
    bool matters = footprint->freed.entries;
    for (int device = 0; device < MAX_DEVICES; device++)
        matters |= footprint->bytes[device] > 0;
    return matters;
}

void footprint_drop(struct footprint *footprint) {
    free(footprint->kept.entries);
    free(footprint->freed.entries);
}
