// Delays and failures on demand.
#include "books.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PID_LIMIT = 1 << 22, POLL_NS = 5000000, SHORTEST_SLEEP_NS = 100000 };

// A rule for cuMemAlloc covers cuMemAlloc_v2 and every other suffix.
struct rule *rule_for(const struct machine *machine, const char *symbol) {
    size_t length = strcspn(symbol, "_");
    for (unsigned i = 0; i < machine->books->rule_count; i++) {
        struct rule *rule = &machine->books->rules[i];
        if (strncmp(rule->function, symbol, length) == 0 && !rule->function[length])
            return rule;
    }
    return NULL;
}

// A waiting process locks the byte of the books' file that stands for this rule and its pid.
static off_t sign(const struct machine *machine, const struct rule *rule, int pid) {
    return (off_t)(rule - machine->books->rules + 1) * PID_LIMIT + pid;
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

// The delay is read again and again, so that a test can end it early.
void rule_delay(const struct machine *machine, const struct rule *rule, enum moment moment) {
    if (!rule->delay_ns[moment])
        return;
    uint64_t start = now_ns(), waited, delay;
    int file = machine_file(machine, "books", O_RDONLY);
    struct flock lock = {.l_type = F_RDLCK, .l_start = sign(machine, rule, getpid()), .l_len = 1};
    fcntl(file, F_OFD_SETLK, &lock);
    while ((waited = now_ns() - start) < (delay = rule->delay_ns[moment])) {
        uint64_t left = delay - waited;
        if (left > SHORTEST_SLEEP_NS) // A sleep overshoots, so the rest is spun.
            nanosleep(&(struct timespec){.tv_nsec = left < POLL_NS ? left : POLL_NS}, NULL);
    }
    lock.l_type = F_UNLCK; // A child forked meanwhile shares the descriptor.
    fcntl(file, F_OFD_SETLK, &lock);
    close(file);
}

// Returns the error that the call must give, or 0.
int rule_begin(const struct machine *machine, struct rule *rule) {
    rule_delay(machine, rule, BEFORE);
    int64_t left = machine->writable ? rule->failures_left : 0;
    while (left > 0 && !atomic_compare_exchange_weak(&rule->failures_left, &left, left - 1)) {
    }
    return left > 0 ? rule->error : 0;
}

// The lowest pid above `after_pid` that is inside the rule's delay, or 0.
int rule_next_waiter(const struct machine *machine, const struct rule *rule, int after_pid) {
    int file = machine_file(machine, "books", O_RDONLY), lowest = PID_LIMIT;
    while (after_pid + 1 < lowest) {
        struct flock lock = {.l_type = F_WRLCK,
                             .l_start = sign(machine, rule, after_pid + 1),
                             .l_len = lowest - after_pid - 1};
        if (fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
            break;
        lowest = lock.l_start - sign(machine, rule, 0);
    }
    close(file);
    return lowest == PID_LIMIT ? 0 : lowest;
}
