/* Stream captures. Many calls invalidate one, even one of another thread, so the calls that we add
 * to a program's own are made between capture_relax() and capture_restore(). Captures are counted,
 * so that none of this needs the driver while there are none. */
#pragma once

#include "driver.h"

extern _Atomic unsigned captures;
/* Our calls under way that rely on there being no capture. A new one waits for them. */
extern _Atomic unsigned calls_outside_capture;

#define NO_CAPTURE ((CUstreamCaptureMode) - 1)

/* True if there is no capture. Then none begins before capture_restore(NO_CAPTURE). */
HOT bool capture_keep_out(void) {
    calls_outside_capture++;
    if (likely(!captures))
        return true;
    calls_outside_capture--;
    return false;
}

HOT CUstreamCaptureMode capture_relax(void) {
    if (capture_keep_out())
        return NO_CAPTURE;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

HOT void capture_restore(CUstreamCaptureMode mode) {
    if (likely(mode == NO_CAPTURE))
        calls_outside_capture--;
    else
        cuda.cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){mode});
}

/* One call of ours, made so. */
#define RELAXED(call)                                                                              \
    ({                                                                                             \
        CUstreamCaptureMode mode_before = capture_relax();                                         \
        CUresult outcome = cuda.call;                                                              \
        capture_restore(mode_before);                                                              \
        outcome;                                                                                   \
    })

HOT bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status;
    return unlikely(captures) && !cuda.cuStreamIsCapturing(stream, &status) &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}
