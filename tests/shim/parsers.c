/* Feeds the library's own parsers, and prints a line on what they made of each input.
 *
 *   parsers quota|answer|ledger FOLDER   each input on stdin follows its length, in four bytes
 */
#include "../../native/agent.c"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

struct pod pod;

static int create(const char *name) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    assert(file >= 0);
    return file;
}

static void read_quota(const char *input, size_t length) {
    int file = create("quota");
    assert(write(file, input, length) == (ssize_t)length);
    close(file);
    struct quota quota = {0};
    enum fault fault = quota_read(".", &quota);
    printf("%s", fault == IS_NEWER ? "newer"
                 : fault           ? "damaged"
                 : quota.audit     ? "audit"
                                   : "enforce");
    for (struct gpu_quota *gpu = quota.gpus; gpu < quota.gpus + quota.gpu_count; gpu++)
        printf(" %s %" PRIu64 " %" PRIu64, gpu->uuid, gpu->request, gpu->context_estimate);
}

static void read_answer(const char *input, size_t length) {
    int ends[2];
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    assert(write(ends[1], input, length) == (ssize_t)length);
    shutdown(ends[1], SHUT_WR);
    uint64_t used;
    assert(agent_await(&(struct question){ends[0], status_of(ends[0]).st_ino}, 0, &used));
    printf("%" PRIu64, used);
    close(ends[1]);
}

static void use_ledger(int file) {
    static struct ledger ledger;
    assert(pread(file, &ledger, sizeof ledger, 0) == sizeof ledger);
    for (struct ledger_gpu *gpu = ledger.gpus; gpu < ledger.gpus + GPUFENCE_MAX_GPUS; gpu++) {
        ledger_try(gpu, &gpu->balances[0], 0, 2, 1024);
        ledger_strike_bids(gpu);
        ledger_usage(gpu);
    }
}

/* The input is a list of words to write over a new ledger, whose first two slots are alive. */
static void read_ledger(const char *input, size_t length) {
    int processes = create("ledger"), file = create("ledger");
    assert(!gpufence_ledger_format(file));
    assert(lock_byte(processes, 0, F_WRLCK) && lock_byte(processes, 1, F_WRLCK));
    struct __attribute__((packed)) {
        uint16_t place;
        uint64_t value;
    } word;
    for (; length >= sizeof word; input += sizeof word, length -= sizeof word) {
        memcpy(&word, input, sizeof word);
        assert(pwrite(file, &word.value, 8, 8 * word.place) == 8);
    }
    struct gpufence_usage usage[GPUFENCE_MAX_GPUS];
    int error = gpufence_ledger_read(file, usage);
    if (error) {
        printf("%s", error == EPROTONOSUPPORT ? "newer" : "damaged");
    } else {
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64, usage->held, usage->overhead, usage->processes);
        use_ledger(file);
    }
    close(processes);
    close(file);
}

int main(int count, char **arguments) {
    assert(count == 3 && !chdir(arguments[2]));
    const char *kind = arguments[1];
    for (uint32_t length; fread(&length, sizeof length, 1, stdin);) {
        char *input = malloc(length);
        assert(fread(input, 1, length, stdin) == length);
        (*kind == 'q' ? read_quota : *kind == 'a' ? read_answer : read_ledger)(input, length);
        free(input);
        putchar('\n');
        fflush(stdout);
    }
}
