/* Counts the stream captures that are under way. A count that is too high only costs time. */
#include "../capture.h"
#include "../pod.h"

enum { LONGEST_WAIT_US = 1000000 };

_Atomic unsigned captures, calls_outside_capture;

static void count_one_more(void) {
    captures++;
    uint64_t deadline = now_us() + LONGEST_WAIT_US;
    while (calls_outside_capture && nap_until(deadline)) {
    }
}

#define BEGIN(call)                                                                                \
    if (!holding())                                                                                \
        return cuda.call;                                                                          \
    count_one_more();                                                                              \
    CUresult result = cuda.call;                                                                   \
    if (result)                                                                                    \
        captures--;                                                                                \
    return result

#define END(call)                                                                                  \
    bool held = holding();                                                                         \
    CUresult result = cuda.call;                                                                   \
    if (held && captures && (!result || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED))          \
        captures--;                                                                                \
    return result

#define HOOKS(suffix)                                                                              \
    CUresult cuStreamBeginCapture##suffix(CUstream stream) {                                       \
        BEGIN(cuStreamBeginCapture##suffix(stream));                                               \
    }                                                                                              \
    CUresult cuStreamBeginCapture_v2##suffix(CUstream stream, CUstreamCaptureMode mode) {          \
        BEGIN(cuStreamBeginCapture_v2##suffix(stream, mode));                                      \
    }                                                                                              \
    CUresult cuStreamBeginCaptureToGraph##suffix(                                                  \
        CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,    \
        size_t count, CUstreamCaptureMode mode) {                                                  \
        BEGIN(cuStreamBeginCaptureToGraph##suffix(stream, graph, after, edges, count, mode));      \
    }                                                                                              \
    CUresult cuStreamBeginRecaptureToGraph##suffix(CUstream stream, CUstreamCaptureMode mode,      \
                                                   CUgraph graph, CUgraphRecaptureCallback notify, \
                                                   void *data) {                                   \
        BEGIN(cuStreamBeginRecaptureToGraph##suffix(stream, mode, graph, notify, data));           \
    }                                                                                              \
    CUresult cuStreamBeginCaptureToCig##suffix(CUstream stream, CUstreamCigCaptureParams *to) {    \
        BEGIN(cuStreamBeginCaptureToCig##suffix(stream, to));                                      \
    }                                                                                              \
    CUresult cuStreamEndCapture##suffix(CUstream stream, CUgraph *graph) {                         \
        END(cuStreamEndCapture##suffix(stream, graph));                                            \
    }                                                                                              \
    CUresult cuStreamEndCaptureToCig##suffix(CUstream stream) {                                    \
        END(cuStreamEndCaptureToCig##suffix(stream));                                              \
    }

HOOKS()
HOOKS(_ptsz)
