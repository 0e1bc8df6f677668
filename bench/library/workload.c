/* A CUDA program for the benchmark. callgrind counts only inside measured_rounds().
 *
 *   workload pair|async BYTES LIVE [second-context|at-the-brim]
 *                                    allocate and free, with LIVE other allocations held
 *   workload churn BYTES LIVE        free one of LIVE allocations at random, and make another
 *   workload launch|graph|allocating-graph|sync|sync-with-pool|dlsym
 *   workload kernel|function NAME    look a kernel up again, in a library or in a module
 *   workload fill|arrays|mixed BYTES      print the seconds that it takes
 *   workload hold                    keep a context and some memory until stdin closes
 *   workload context                 on a byte from stdin, start CUDA and hold a context
 */
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call)                                                                                \
    if (call)                                                                                      \
    fprintf(stderr, "failed: %s\n", #call), exit(1)

#define IMAGE ".version 8.0\n.visible .entry kernel() { ret; }"
enum { MIB = 1 << 20 };

static const char *job, *name;
static size_t bytes, live_count;
static CUdeviceptr *live;
static CUmodule module;
static CUkernel kernel;
static CUfunction function;
static CUgraphExec graph;

static bool is(const char *word) {
    return !strcmp(job, word);
}

static void pair(void) {
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, bytes));
    CHECK(cuMemFree(address));
}

static void churn(void) {
    CUdeviceptr *address = &live[(size_t)rand() % live_count];
    CHECK(cuMemFree(*address));
    CHECK(cuMemAlloc(address, bytes));
}

static void async_pair(void) {
    CUdeviceptr address;
    CHECK(cuMemAllocAsync(&address, bytes, NULL));
    CHECK(cuMemFreeAsync(address, NULL));
}

static void launch(void) {
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static void launch_graph(void) {
    CHECK(cuGraphLaunch(graph, NULL));
}

static void synchronize(void) {
    CHECK(cuStreamSynchronize(NULL));
}

static void look_up_symbol(void) {
    CHECK(!dlsym(RTLD_DEFAULT, "cuserid"));
}

static void look_up_kernel(void) {
    CHECK(cuKernelGetFunction(&function, kernel));
}

static void look_up_function(void) {
    CHECK(cuModuleGetFunction(&function, module, name));
}

__attribute__((noinline)) void measured_rounds(void (*round)(void)) {
    for (int i = 0; i < ROUNDS; i++)
        round();
}

static void measure(void (*round)(void)) {
    round(); /* binds the symbols, and sets the pod's peak */
    measured_rounds(round);
}

static void measure_allocations(const char *variant) {
    CUdeviceptr address;
    size_t free_bytes, total;
    if (!strcmp(variant, "second-context"))
        CHECK(cuCtxCreate(&(CUcontext){0}, NULL, 0, 0));
    live = calloc(live_count, sizeof *live);
    for (size_t i = 0; i < live_count; i++)
        CHECK(is("async") ? cuMemAllocAsync(&live[i], 4096, NULL)
                          : cuMemAlloc(&live[i], is("churn") ? bytes : 4096));
    if (!strcmp(variant, "at-the-brim"))
        CHECK(cuMemGetInfo(&free_bytes, &total) || cuMemAlloc(&address, free_bytes - 40 * MIB));
    measure(is("churn") ? churn : is("async") ? async_pair : pair);
}

static void measure_graph(void) {
    CUstream stream;
    CUgraph captured;
    CUdeviceptr scratch;
    CHECK(cuStreamCreate(&stream, 0) ||
          cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    if (is("allocating-graph"))
        CHECK(cuMemAllocAsync(&scratch, 4 * MIB, stream) || cuMemFreeAsync(scratch, stream));
    CHECK(cuStreamEndCapture(stream, &captured) || cuGraphInstantiate(&graph, captured, 0));
    measure(launch_graph);
}

/* A bare driver refuses nothing at the quota, so the filling stops there too. */
static void fill(void) {
    CUdeviceptr address;
    for (size_t taken = 0; taken < bytes && !cuMemAlloc(&address, 2 * MIB); taken += 2 * MIB) {
    }
}

static void make_arrays(void) {
    CUDA_ARRAY_DESCRIPTOR shape = {1024, bytes / 4096, CU_AD_FORMAT_FLOAT, 1};
    CUarray array;
    for (int i = 0; i < ROUNDS; i++)
        CHECK(cuArrayCreate(&array, &shape) || cuArrayDestroy(array));
}

/* It ends with all of BYTES taken. */
static void mix(void) {
    CUdeviceptr address;
    size_t free_bytes, total;
    CHECK(cuMemAlloc(&address, bytes - (size_t)ROUNDS * 2 * MIB - 2 * MIB));
    for (int i = 0; i < ROUNDS; i++)
        CHECK(cuMemAlloc(&address, 2 * MIB) || cuMemGetInfo(&free_bytes, &total) ||
              cuModuleLoadData(&module, "gpufence-sim\ndata 1048576\n") || cuModuleUnload(module));
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void report(void) {
    putchar('\n');
    fflush(stdout);
}

int main(int count, char **arguments) {
    job = arguments[1];
    name = count > 2 ? arguments[2] : "kernel";
    bytes = strtoull(name, NULL, 10);
    if (is("context")) {
        report();
        getchar();
    }
    CUcontext context;
    CUlibrary library;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));

    if (is("context") || is("hold")) {
        if (is("hold"))
            CHECK(cuMemAlloc(&(CUdeviceptr){0}, 4 * MIB));
        report();
        while (getchar() != EOF) {
        }
    } else if (is("fill") || is("arrays") || is("mixed")) {
        double start = seconds();
        is("fill") ? fill() : is("arrays") ? make_arrays() : mix();
        printf("%f\n", seconds() - start);
    } else if (count > 3) {
        live_count = strtoull(arguments[3], NULL, 10);
        measure_allocations(count > 4 ? arguments[4] : "");
    } else if (is("sync") || is("sync-with-pool")) {
        bytes = 4 * MIB;
        if (is("sync-with-pool"))
            async_pair();
        measure(synchronize);
    } else if (is("dlsym")) {
        measure(look_up_symbol);
    } else if (is("kernel")) {
        CHECK(cuLibraryLoadData(&library, IMAGE, NULL, NULL, 0, NULL, NULL, 0));
        CHECK(cuLibraryGetKernel(&kernel, library, name));
        measure(look_up_kernel);
    } else {
        CHECK(cuModuleLoadData(&module, IMAGE) || cuModuleGetFunction(&function, module, name));
        is("launch")     ? measure(launch)
        : is("function") ? measure(look_up_function)
                         : measure_graph();
    }
}
