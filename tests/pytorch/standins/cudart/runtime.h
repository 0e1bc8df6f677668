// A stand-in for NVIDIA's CUDA runtime, which needs private tables from the driver and so cannot
// run on the simulator. This one uses the public driver API alone, and finds it as NVIDIA's does.
#pragma once

#include "../standin.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <stdbool.h>

extern struct driver {
#define DRIVER(name, version) PFN_##name##_v##version name;
#include "driver.def"
#undef DRIVER
} driver;

// Loads and initialises the driver, once.
CUresult start(void);
// The same, and gives the thread its device's primary context if it has none.
CUresult enter_context(void);
// Keeps a failure for cudaGetLastError. The two APIs give the same numbers to the same errors.
int remember_status(int status);

// The body of a call that needs only the driver, and of one that needs a context.
#define WITH_DRIVER(call) return remember_status(start() ?: (call))
#define IN_CONTEXT(call) return remember_status(enter_context() ?: (call))
