#include "pod.h"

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
    forked_from_cuda = pod.joined;
    for (struct driver *each = drivers; forked_from_cuda && each < drivers + MOST_COPIES; each++) {
        each->is_held = false;
        each->only_context = NULL; /* the quickest paths look only at these two */
        each->allocations = (struct table){0};
    }
    process_lock = UNLOCKED;
}

/* Sets `*mapping`, unless it is set already or there is a fault. */
static enum fault map_file(const char *name, const struct file_format *format, int access,
                           void **mapping) {
    if (*mapping)
        return NO_FAULT;
    char path[sizeof pod.folder + sizeof "/evidence"];
    snprintf(path, sizeof path, "%s/%s", pod.folder, pod.faulty_file = name);
    int file = open(path, access | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return fault_of(errno);
    enum fault fault = file_check(file, format);
    int protection = access == O_RDWR ? PROT_READ | PROT_WRITE : PROT_READ;
    void *mapped = fault ? MAP_FAILED : mmap(NULL, format->size, protection, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED)
        *mapping = mapped;
    else
        fault = fault ?: fault_of(errno);
    close(file);
    return fault;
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

static enum fault open_files(bool quota_is_late) {
    enum fault fault = map_file("ledger", &LEDGER_FORMAT, O_RDWR, (void **)&pod.ledger);
    if (fault)
        return fault;
    /* A pod can do without these two, but must not lose them to a passing failure. */
    if (map_file("evidence", &EVIDENCE_FORMAT, O_RDWR, (void **)&pod.evidence) == IS_OUT_OF_REACH ||
        map_file("control", &CONTROL_FORMAT, O_RDONLY, (void **)&pod.control) == IS_OUT_OF_REACH)
        return IS_OUT_OF_REACH;
    pod.faulty_file = "quota";
    return quota_is_late ? IS_LATE : quota_read(pod.folder, &pod.quota);
}

void pod_open(void) {
    static atomic_flag watching_forks = ATOMIC_FLAG_INIT;
    if (opened)
        return;
    UNCANCELLABLE;
    if (__register_atfork && !atomic_flag_test_and_set(&watching_forks))
        __register_atfork(before_fork, after_fork, after_fork_in_child, NULL);
    lock(&process_lock);
    if (!opened && !*pod.folder) {
        snprintf(pod.folder, sizeof pod.folder, "%s", find_folder());
        snprintf(ledger_path, sizeof ledger_path, "%s/ledger", pod.folder);
        opened = !*pod.folder;
    }
    unlock(&process_lock);

    /* Not under the lock, which a fork in another thread would wait for. */
    bool quota_is_late = !opened && !quota_await(pod.folder);
    lock(&process_lock);
    if (!opened) {
        pod.fault = open_files(quota_is_late);
        pod.error = errno;
        opened = !pod.fault;
    }
    unlock(&process_lock);
}

DETOUR bool pod_start_cuda(void) {
    if (!driver_find_cuda())
        return false;
    pod_open();
    return *pod.folder && !forked_from_cuda && (driver->is_held = true);
}

int pod_open_ledger(void) {
    return open(ledger_path, O_RDWR | O_CLOEXEC);
}

void *pod_keep_locks(int ledger) {
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, ledger, 0);
    return page != MAP_FAILED && !madvise(page, 1, MADV_DONTFORK) ? page : NULL;
}

/* Exported memory keeps its slot without a lock, for as long as a descriptor of it is open. */
static bool holds_exported_memory(uint64_t slot) {
    for (int gpu = 0; gpu < pod.quota.gpu_count; gpu++)
        if (ledger_exported(&pod.ledger->gpus[gpu], slot))
            return true;
    return false;
}

int pod_take_slot(int ledger, int slots) {
    for (int gpu = 0; gpu < pod.quota.gpu_count; gpu++)
        ledger_reap(&pod.ledger->gpus[gpu], ledger);
    int slot = 0;
    while (slot < slots && (holds_exported_memory(slot) || !lock_byte(ledger, slot, F_WRLCK)))
        slot++;
    if (slot == slots)
        return errno = EUSERS, -1;
    for (int index = 0; index < pod.quota.gpu_count; index++) {
        struct ledger_gpu *gpu = &pod.ledger->gpus[index];
        gpu->balances[slot] = (gpu->balances[slot] | ~TENURE_MASK) + 1;
        gpu->overhead_mib[slot] = 0;
    }
    return slot;
}

bool pod_join(void) {
    if (pod.joined)
        return true;
    UNCANCELLABLE;
    int file = pod_open_ledger();
    if (file < 0)
        return false;
    int slot = pod_take_slot(file, LEDGER_SLOTS);
    if (slot >= 0 && pod_keep_locks(file)) {
        for (int gpu = 0; gpu < pod.quota.gpu_count; gpu++)
            ledger_raise(&pod.ledger->gpus[gpu].slots_used, slot + 1);
        pod.ledger->pids[slot] = (uint64_t)getpid();
        pod.ledger->pid_namespaces[slot] = pod_pid_namespace();
        pod.slot = slot;
        pod.joined = true;
    }
    close(file);
    return pod.joined;
}

void pod_reap(struct ledger_gpu *gpu) {
    UNCANCELLABLE;
    int file = pod_open_ledger();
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
