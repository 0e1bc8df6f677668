// Views of memory that the simulated GPU does not offer. A real NVML exports them anyway.
#include "library.h"

#define UNSUPPORTED(symbol, answer_type)                                                           \
    nvmlReturn_t symbol(nvmlDevice_t device, answer_type *answer) {                                \
        ENTER_ON(device, answer);                                                                  \
        return NVML_ERROR_NOT_SUPPORTED;                                                           \
    }

UNSUPPORTED(nvmlDeviceGetBAR1MemoryInfo, nvmlBAR1Memory_t)
UNSUPPORTED(nvmlDeviceGetConfComputeMemSizeInfo, nvmlConfComputeMemSizeInfo_t)
UNSUPPORTED(nvmlDeviceGetConfComputeProtectedMemoryUsage, nvmlMemory_t)

// Accounting mode is off.
nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned pid,
                                          nvmlAccountingStats_t *stats) {
    ENTER_ON(device, pid && stats);
    return NVML_ERROR_NOT_SUPPORTED;
}

// There is no NVLink. PyTorch will not use NVML unless it finds these two.
#define NO_LINK(symbol, answer_type)                                                               \
    nvmlReturn_t symbol(nvmlDevice_t device, unsigned link, answer_type *answer) {                 \
        ENTER_ON(device, link < NVML_NVLINK_MAX_LINKS && answer);                                  \
        return NVML_ERROR_NOT_SUPPORTED;                                                           \
    }

NO_LINK(nvmlDeviceGetNvLinkRemoteDeviceType, nvmlIntNvLinkDeviceType_t)
NO_LINK(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlPciInfo_t)
