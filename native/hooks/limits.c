/* A context's limits, some of which size device memory. */
#include "../context.h"
#include "../estimate.h"

/* Every thread that the GPU can run at one time has a stack. */
static uint64_t resident_threads(void) {
    CUdevice device;
    int processors = 0, threads = 0;
    if (cuda.cuCtxGetDevice(&device))
        return 0;
    cuda.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    cuda.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    return times(processors, threads);
}

static uint64_t forecast(CUlimit limit, uint64_t rise) {
    switch (limit) {
    case CU_LIMIT_STACK_SIZE:
        return times(rise, resident_threads());
    case CU_LIMIT_PRINTF_FIFO_SIZE:
    case CU_LIMIT_MALLOC_HEAP_SIZE:
        return lesser(rise, TOO_MANY_BYTES);
    default:
        return 0;
    }
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    size_t before = 0;
    bool is_known = holding() && !cuda.cuCtxGetLimit(&before, limit);
    WATCH(cuCtxSetLimit(limit, value), cuCtxSetLimit(limit, before),
          .change = !is_known         ? FOR_GOOD
                    : value <= before ? SHRINKS
                                      : CAN_BE_UNDONE,
          .forecast = is_known && value > before ? forecast(limit, value - before) : 0);
}
