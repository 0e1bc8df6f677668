/* The driver that a call was made through, and its own functions. We never load it ourselves.
 *
 * A process may have several copies of the driver loaded, such as the node's and its image's. Each
 * has its own entry points here, which set `driver` and then run the one set of hooks.
 */
#pragma once

#include "table.h"

/* These make the headers declare every ABI version under its exported name. */
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <cuda.h>
#include <nvml.h>
/* The headers for these need OpenGL's and VDPAU's. */
CUresult cuGLCtxCreate(CUcontext *, unsigned flags, CUdevice);
CUresult cuGLCtxCreate_v2(CUcontext *, unsigned flags, CUdevice);
CUresult cuVDPAUCtxCreate(CUcontext *, unsigned flags, CUdevice, uint32_t vdpau, void *lookup);
CUresult cuVDPAUCtxCreate_v2(CUcontext *, unsigned flags, CUdevice, uint32_t vdpau, void *lookup);
#pragma GCC visibility pop

enum { MOST_COPIES = 4, MAX_DEVICES = 64 };

#define HOOK(name) __typeof__(name) *name;
#define CALL(name) __typeof__(name) *name;
struct driver {
    _Atomic bool is_held; /* see holding() */

    /* Addresses, pools and device numbers mean something only to the copy that gave them out. */
    struct table allocations, blocks, mappings;
    struct context *contexts, *only_context; /* see context.h */
    struct pool *_Atomic pools;
    _Atomic uint64_t unseen_free; /* see pool.h */
    struct account *_Atomic accounts[MAX_DEVICES];

    /* A function that is not there returns an error. */
    struct {
#define CUDA_TABLE
#include "hooks.def"
    } cuda_functions;
    struct {
#define NVML_TABLE
#include "hooks.def"
    } nvml_functions;
};
#undef HOOK
#undef CALL

/* The first is the one behind our exports. */
extern struct driver drivers[MOST_COPIES];
extern __thread struct driver *driver __attribute__((tls_model("initial-exec")));
#define cuda (driver->cuda_functions)
#define nvml (driver->nvml_functions)

/* After one of these, that library's functions may be called. It is false unless they are a copy's
 * own: there may be no driver yet, or another library's wrappers in front of it. */
bool driver_find_cuda(void);
bool driver_find_nvml(void);

static inline size_t driver_number(void) {
    return (size_t)(driver - drivers);
}

/* What the null stream means to a _ptsz function. */
static inline CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}
