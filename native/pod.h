/* This process's link to its pod: the quota, the ledger and its own slot there.
 *
 * Nothing runs when the library is loaded. The first hooked call opens the pod's files.
 */
#pragma once

#include "control.h"
#include "driver.h"
#include "evidence.h"
#include "ledger.h"
#include "quota.h"

#include <limits.h>

struct pod {
    char folder[PATH_MAX]; /* empty outside a pod, where every hook only passes its call on */
    enum fault fault;      /* with any, no GPU is granted, and pod_open() tries again */
    const char *faulty_file;
    int error; /* the errno behind IS_OUT_OF_REACH */
    struct quota quota;
    struct ledger *ledger;
    struct evidence *evidence;     /* NULL if the pod has no such file */
    const struct control *control; /* the same */
    bool joined;
    uint64_t slot;
};

extern struct pod pod;

void pod_open(void);
DETOUR bool pod_start_cuda(void);

/* Every CUDA hook begins here. After it, `cuda` may be called; if false, that is all the hook does.
 */
HOT bool holding(void) {
    return likely(driver->is_held) || pod_start_cuda();
}

/* Takes a slot, unless this process has one. If it fails, errno says why: EUSERS if none is left.
 * The caller holds process_lock. */
bool pod_join(void);
/* The ledger, for the caller to close, or -1. */
int pod_open_ledger(void);
/* Locks and clears one of the first `slots` slots. Returns its number, or -1. */
int pod_take_slot(int ledger, int slots);
/* A mapping that keeps the descriptor's locks alive in its place, or NULL. So closing every
 * descriptor does not lose them, a forked child does not inherit them, and exec or death ends them.
 */
void *pod_keep_locks(int ledger);
/* Gives back what the pod's dead processes held on one GPU. */
void pod_reap(struct ledger_gpu *gpu);
/* By the GPU's place in the quota, or -1. With no file or no place, what is written goes nowhere.
 */
struct evidence_gpu *pod_evidence(int gpu);
uint64_t pod_pid_namespace(void);
