// Entry points that exist, as in every real driver, but whose features are not simulated.
#include "driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define UNSUPPORTED(symbol, ...)                                                                   \
    CUresult symbol(__VA_ARGS__) {                                                                 \
        ENTER(ANYTIME);                                                                            \
        return CUDA_ERROR_NOT_SUPPORTED;                                                           \
    }

typedef CUmemGenericAllocationHandle handle;
typedef unsigned long long options;

UNSUPPORTED(cuMemGetHandleForAddressRange, void *file, CUdeviceptr address, size_t size,
            CUmemRangeHandleType type, options flags)
UNSUPPORTED(cuMulticastCreate, handle *group, const CUmulticastObjectProp *properties)
UNSUPPORTED(cuMulticastAddDevice, handle group, CUdevice device)
UNSUPPORTED(cuMulticastBindMem, handle group, size_t at, handle memory, size_t offset, size_t size,
            options flags)
UNSUPPORTED(cuMulticastBindMem_v2, handle group, CUdevice device, size_t at, handle memory,
            size_t offset, size_t size, options flags)
UNSUPPORTED(cuMulticastBindAddr, handle group, size_t at, CUdeviceptr address, size_t size,
            options flags)
UNSUPPORTED(cuMulticastBindAddr_v2, handle group, CUdevice device, size_t at, CUdeviceptr address,
            size_t size, options flags)
UNSUPPORTED(cuMulticastUnbind, handle group, CUdevice device, size_t at, size_t size)
UNSUPPORTED(cuMulticastGetGranularity, size_t *granularity, const CUmulticastObjectProp *properties,
            CUmulticastGranularity_flags option)
UNSUPPORTED(cuCheckpointProcessCheckpoint, int pid, CUcheckpointCheckpointArgs *arguments)
UNSUPPORTED(cuCheckpointProcessRestore, int pid, CUcheckpointRestoreArgs *arguments)

// cuda.core will not start unless it finds these.
UNSUPPORTED(cuGraphNodeSetParams, CUgraphNode node, CUgraphNodeParams *parameters)
UNSUPPORTED(cuGraphNodeFindInClone, CUgraphNode *found, CUgraphNode node, CUgraph clone)
UNSUPPORTED(cuGraphRetainUserObject, CUgraph graph, CUuserObject object, unsigned count,
            unsigned flags)
UNSUPPORTED(cuGraphReleaseUserObject, CUgraph graph, CUuserObject object, unsigned count)
UNSUPPORTED(cuUserObjectCreate, CUuserObject *object, void *data, CUhostFn destroy, unsigned count,
            unsigned flags)
UNSUPPORTED(cuUserObjectRelease, CUuserObject object, unsigned count)
UNSUPPORTED(cuLinkDestroy, CUlinkState link)
UNSUPPORTED(cuGraphicsUnmapResources, unsigned count, CUgraphicsResource *resources,
            CUstream stream)
UNSUPPORTED(cuGraphicsUnmapResources_ptsz, unsigned count, CUgraphicsResource *resources,
            CUstream stream)
UNSUPPORTED(cuGraphicsUnregisterResource, CUgraphicsResource resource)
UNSUPPORTED(cuTexObjectCreate, CUtexObject *texture, const CUDA_RESOURCE_DESC *resource,
            const CUDA_TEXTURE_DESC *sampling, const CUDA_RESOURCE_VIEW_DESC *view)
UNSUPPORTED(cuTexObjectDestroy, CUtexObject texture)
UNSUPPORTED(cuSurfObjectCreate, CUsurfObject *surface, const CUDA_RESOURCE_DESC *resource)
UNSUPPORTED(cuSurfObjectDestroy, CUsurfObject surface)
