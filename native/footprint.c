/* A graph's nodes may run in any order that their edges allow. So an allocation can reuse only what
 * is freed on the way to it, and whatever it lacks after that, the graph needs more. */
#include "footprint.h"

#include "allocation.h"

#include <stdlib.h>

struct node {
    CUgraphNode handle;
    CUgraphNodeType type;
    struct edge *edges; /* to the nodes that it depends on */
    struct account *account;
    uint64_t bytes; /* that it allocates; or that it frees, and no allocation has reused yet */
    const struct node *visited_for;
    struct node *next_to_visit;
};

struct edge {
    struct node *to;
    struct edge *next;
};

static void note_allocation(struct footprint *footprint, struct node *node) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation;
    if (cuda.cuGraphMemAllocNodeGetParams(node->handle, &allocation) ||
        !(node->account = account_at(&allocation.poolProps.location)))
        return;
    node->bytes = round_up(allocation.bytesize, SMALL_ALIGNMENT);
    table_add(&footprint->kept,
              (struct entry){.key = allocation.dptr, .bytes = node->bytes, .owner = node->account});
}

static void note_free(struct footprint *footprint, struct node *node) {
    CUdeviceptr address;
    if (cuda.cuGraphMemFreeNodeGetParams(node->handle, &address))
        return;
    struct entry own = table_take(&footprint->kept, address);
    node->account = own.owner;
    node->bytes = own.bytes;
    if (!own.owner)
        table_add(&footprint->freed, (struct entry){.key = address});
}

/* Takes from the nearest frees before it, and returns what it still lacks. */
static uint64_t reuse(struct node *allocation) {
    uint64_t lacking = allocation->bytes;
    struct node *last = allocation;
    last->next_to_visit = NULL;
    for (struct node *node = allocation; node && lacking; node = node->next_to_visit) {
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE && node->account == allocation->account) {
            uint64_t reused = lesser(lacking, node->bytes);
            node->bytes -= reused;
            lacking -= reused;
        }
        for (const struct edge *edge = node->edges; edge; edge = edge->next) {
            if (edge->to->visited_for == allocation || edge->to == allocation)
                continue;
            edge->to->visited_for = allocation;
            edge->to->next_to_visit = NULL;
            last = last->next_to_visit = edge->to;
        }
    }
    return lacking;
}

/* NULL if they cannot be read. */
static struct node *nodes_of(CUgraph graph, size_t *count) {
    if (cuda.cuGraphGetNodes(graph, NULL, count) || !*count)
        return NULL;
    CUgraphNode *handles = calloc(*count, sizeof *handles);
    struct node *nodes = calloc(*count, sizeof *nodes);
    if (!handles || !nodes || cuda.cuGraphGetNodes(graph, handles, count)) {
        free(nodes);
        nodes = NULL;
    }
    for (size_t i = 0; nodes && i < *count; i++)
        cuda.cuGraphNodeGetType(nodes[i].handle = handles[i], &nodes[i].type);
    free(handles);
    return nodes;
}

/* Drivers before CUDA 12.3 have only the first version, which later ones refuse for some graphs. */
static CUresult list_edges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
                           size_t *count) {
    CUresult result = cuda.cuGraphGetEdges_v2(graph, from, to, data, count);
    return result == CUDA_ERROR_NOT_FOUND ? cuda.cuGraphGetEdges(graph, from, to, count) : result;
}

/* Returns the edges, for the caller to free. One that is missed only makes the footprint larger. */
static struct edge *join(CUgraph graph, struct node *nodes, size_t node_count) {
    size_t count = 0;
    if (list_edges(graph, NULL, NULL, NULL, &count) || !count)
        return NULL;
    CUgraphNode *from = calloc(count, 2 * sizeof *from), *to = from ? from + count : NULL;
    CUgraphEdgeData *data = calloc(count, sizeof *data);
    struct edge *edges = calloc(count, sizeof *edges);
    if (!from || !data || !edges || list_edges(graph, from, to, data, &count))
        count = 0;
    struct table by_handle = {0};
    for (struct node *node = nodes; node < nodes + node_count; node++)
        table_add(&by_handle, (struct entry){.key = (uintptr_t)node->handle, .owner = node});
    while (count--) {
        struct node *first = table_owner(&by_handle, (uintptr_t)from[count]);
        struct node *second = table_owner(&by_handle, (uintptr_t)to[count]);
        if (first && second) {
            edges[count] = (struct edge){first, second->edges};
            second->edges = &edges[count];
        }
    }
    table_empty(&by_handle);
    free(from);
    free(data);
    return edges;
}

#define FOR_EACH_NODE(of_type)                                                                     \
    for (struct node *node = nodes; node < nodes + count; node++)                                  \
        if (node->type == CU_GRAPH_NODE_TYPE_##of_type)

/* No memory is taken to be reused between a child graph and its parent. */
void footprint_of(CUgraph graph, struct footprint *footprint) {
    size_t count = 0;
    struct node *nodes = nodes_of(graph, &count);
    if (!nodes)
        return;
    footprint->nodes += count;
    bool has_frees = false;
    CUgraph child;
    FOR_EACH_NODE(MEM_ALLOC) {
        note_allocation(footprint, node);
    }
    FOR_EACH_NODE(GRAPH) {
        if (!cuda.cuGraphChildGraphNodeGetGraph(node->handle, &child))
            footprint_of(child, footprint);
    }
    FOR_EACH_NODE(MEM_FREE) {
        note_free(footprint, node);
        has_frees = true;
    }
    struct edge *edges = has_frees ? join(graph, nodes, count) : NULL;
    FOR_EACH_NODE(MEM_ALLOC) {
        if (node->account)
            footprint->bytes[account_device(node->account)] += reuse(node);
    }
    free(edges);
    free(nodes);
}

void footprint_drop(struct footprint *footprint) {
    table_empty(&footprint->kept);
    table_empty(&footprint->freed);
}
