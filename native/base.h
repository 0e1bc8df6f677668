/* Words and units that every file of the library shares. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define HOT static inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))
/* A rare call from the middle of a quick path. It saves the registers, so its callers need not. */
#if __has_attribute(preserve_most)
#define DETOUR __attribute__((cold, noinline, preserve_most))
#else
#define DETOUR COLD
#endif
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define MIB ((uint64_t)1 << 20)
/* More than any GPU has. Sizes are cut to this on the way in, so that no sum can wrap. */
#define TOO_MANY_BYTES ((uint64_t)1 << 42)

/* Why one of the pod's files cannot be used. */
enum fault { NO_FAULT, IS_DAMAGED, IS_NEWER, IS_LATE, IS_OUT_OF_REACH };

static inline enum fault fault_of(int error) {
    return error == EMFILE || error == ENFILE || error == ENOMEM ? IS_OUT_OF_REACH : IS_DAMAGED;
}

static inline uint64_t lesser(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t greater(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t minus(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static inline uint64_t times(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? TOO_MANY_BYTES
                                                  : lesser(product, TOO_MANY_BYTES);
}

static inline uint64_t round_up(uint64_t bytes, uint64_t step) {
    return (lesser(bytes, TOO_MANY_BYTES) + step - 1) / step * step;
}

/* For a power of two, and a size that the driver has accepted and so cannot wrap. */
HOT uint64_t aligned(uint64_t bytes, uint64_t step) {
    return (bytes + step - 1) & -step;
}

static inline uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t now_ms(void) {
    return now_us() / 1000;
}

/* All zeros if it fails. glibc before 2.33 exports no fstat, and musl lacks what it has instead. */
static inline struct stat status_of(int file) {
    struct stat status = {0};
    syscall(SYS_fstat, file, &status);
    return status;
}

static inline int cancellation_put_off(void) {
    int state = PTHREAD_CANCEL_ENABLE;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void cancellation_restore(int *state) {
    pthread_setcancelstate(*state, state);
}

/* Opens every block that waits or uses a file. A thread that ended there would leave a lock, a
 * descriptor or a reservation behind, so pthread_cancel takes effect only after the block. */
#define UNCANCELLABLE                                                                              \
    __attribute__((cleanup(cancellation_restore))) int cancel_state = cancellation_put_off()

/* One turn of a wait that has a deadline. False, at once, if that has passed. */
static inline bool nap_until(uint64_t deadline_us) {
    if (now_us() >= deadline_us)
        return false;
    UNCANCELLABLE;
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return true;
}
