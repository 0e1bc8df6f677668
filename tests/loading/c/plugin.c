/* A plugin that is linked to libcuda, and takes memory until it is refused. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef int allocator(uint64_t *address, size_t bytes);
allocator cuMemAlloc_v2;
int cuCtxCreate_v2(void **context, unsigned flags, int device);

static void *fill(void *allocate) {
    uint64_t address;
    int error = cuCtxCreate_v2(&(void *){NULL}, 0, 0);
    while (!error)
        error = ((allocator *)allocate)(&address, 64 << 20);
    printf("%d\n", error);
    return NULL;
}

__attribute__((constructor)) static void start(void) {
#ifdef IN_A_THREAD /* The loader holds its lock until this returns. */
    pthread_t thread;
    pthread_create(&thread, NULL, fill, cuMemAlloc_v2);
    pthread_join(thread, NULL);
#elif defined(BY_NEXT)
    fill(dlsym(RTLD_NEXT, "cuMemAlloc_v2"));
#else
    fill(cuMemAlloc_v2);
#endif
}
