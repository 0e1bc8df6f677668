#include "pod.h"

#include "driver.h"
#include "lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define POD_FOLDER "/run/gpufence"

struct pod pod;
_Atomic bool pod_cuda_is_held;

static _Atomic bool opened;
static bool forked_from_cuda;
static char ledger_path[PATH_MAX + sizeof "/ledger"];

/* What pthread_atfork calls. Weak, because musl must load this file and has no such symbol. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *module) __attribute__((weak));

static void before_fork(void) {
    lock(&process_lock);
}

static void after_fork(void) {
    unlock(&process_lock);
}

/* The driver fails every call in the child of a process that has used it, so we step aside. */
static void after_fork_in_child(void) {
    if (pod.joined) {
        forked_from_cuda = true;
        pod_cuda_is_held = false;
    }
    process_lock = UNLOCKED;
}

/* Sets `*mapping` unless there is a fault. */
static enum fault map_file(const char *name, const struct file_format *format, int access,
                           void **mapping) {
    char path[sizeof pod.folder + sizeof "/evidence"];
    snprintf(path, sizeof path, "%s/%s", pod.folder, name);
    int file = open(path, access | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return IS_DAMAGED;
    enum fault fault = file_check(file, format);
    int protection = access == O_RDWR ? PROT_READ | PROT_WRITE : PROT_READ;
    void *mapped = fault ? MAP_FAILED : mmap(NULL, format->size, protection, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED)
        return fault ?: IS_DAMAGED;
    *mapping = mapped;
    return NO_FAULT;
}

struct evidence_gpu *pod_evidence(int gpu) {
    static struct evidence_gpu nowhere;
    return pod.evidence && gpu >= 0 ? &pod.evidence->gpus[gpu] : &nowhere;
}

/* In a pod the environment has no say, so losing or changing it cannot lift the quota. */
static const char *find_folder(void) {
    bool in_pod = !access(POD_FOLDER, F_OK) || (errno != ENOENT && errno != ENOTDIR);
    return in_pod ? POD_FOLDER : getenv("GPUFENCE_DIR") ?: "";
}

static void open_files(const char *folder, bool quota_is_late) {
    snprintf(pod.folder, sizeof pod.folder, "%s", folder);
    snprintf(ledger_path, sizeof ledger_path, "%s/ledger", pod.folder);
    pod.faulty_file = "ledger";
    if ((pod.fault = map_file("ledger", &LEDGER_FORMAT, O_RDWR, (void **)&pod.ledger)))
        return;
    map_file("evidence", &EVIDENCE_FORMAT, O_RDWR, (void **)&pod.evidence);
    map_file("control", &CONTROL_FORMAT, O_RDONLY, (void **)&pod.control);
    pod.faulty_file = "quota";
    pod.fault = quota_is_late ? IS_LATE : quota_read(pod.folder, &pod.quota);
}

void pod_open(void) {
    static atomic_flag watching_forks = ATOMIC_FLAG_INIT;
    if (opened)
        return;
    if (__register_atfork && !atomic_flag_test_and_set(&watching_forks))
        __register_atfork(before_fork, after_fork, after_fork_in_child, NULL);
    const char *folder = find_folder();
    /* Not under the lock, which a fork in another thread would wait for. */
    bool quota_is_late = *folder && !quota_await(folder);
    lock(&process_lock);
    if (!opened && *folder)
        open_files(folder, quota_is_late);
    opened = true;
    unlock(&process_lock);
}

DETOUR bool pod_start_cuda(void) {
    pod_open();
    if (!driver_find_cuda() || !*pod.folder || forked_from_cuda)
        return false;
    return pod_cuda_is_held = true;
}

/* A mapping keeps the lock alive in place of the descriptor. So closing every descriptor does not
 * lose it, a forked child does not inherit it, and exec or death ends it. */
static bool keep_lock(int file) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    return page != MAP_FAILED && !madvise(page, 1, MADV_DONTFORK);
}

static void move_in(uint64_t slot) {
    for (int index = 0; index < pod.quota.gpu_count; index++) {
        struct ledger_gpu *gpu = &pod.ledger->gpus[index];
        gpu->balances[slot] = (gpu->balances[slot] | ~TENURE_MASK) + 1;
        gpu->overhead_mib[slot] = 0;
        ledger_raise(&gpu->slots_used, slot + 1);
    }
    pod.ledger->pids[slot] = (uint64_t)getpid();
    pod.ledger->pid_namespaces[slot] = pod_pid_namespace();
    pod.slot = slot;
    pod.joined = true;
}

bool pod_join(void) {
    if (pod.joined)
        return true;
    int file = open(ledger_path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return false;
    uint64_t slot = 0;
    while (slot < LEDGER_SLOTS && !ledger_lock_slot(file, slot))
        slot++;
    if (slot < LEDGER_SLOTS && keep_lock(file))
        move_in(slot);
    close(file);
    return pod.joined;
}

void pod_reap(struct ledger_gpu *gpu) {
    int file = open(ledger_path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    ledger_reap(gpu, file);
    close(file);
}

uint64_t pod_pid_namespace(void) {
    char link[64] = "";
    uint64_t inode = 0;
    if (readlink("/proc/self/ns/pid", link, sizeof link - 1) > 0)
        sscanf(link, "pid:[%" SCNu64, &inode);
    return inode;
}
