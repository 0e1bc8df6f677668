#include "overhead.h"

#include "agent.h"
#include "exports.h"
#include "pool.h"

/* A figure younger than this is as good as new. Routine questions start this far apart, and the
 * gap doubles while nothing changes, up to about half a minute. */
enum { FRESH_US = 125000, MOST_DOUBLINGS = 8 };

/* How long a question is waited for, in milliseconds from when it was asked. Over time, a process
 * spends at most a tenth of its time in these waits. */
enum wait { NOT_AT_ALL = 0, BRIEFLY = 50, PATIENTLY = 250, BEFORE_REFUSING = 1000 };
enum { RUNNING_FOR_EACH_WAITING = 10 };

static struct checks {
    lock_t turn; /* for the next two; a thread that cannot have it in time goes without */
    struct question question;
    uint64_t exported; /* when it was asked */

    _Atomic bool is_open;
    _Atomic uint64_t asked_at_us;
    _Atomic unsigned doublings, refusals_in_a_row;
    _Atomic int64_t room;              /* at the last question */
    _Atomic uint64_t highest_overhead; /* that a question has been asked about */
} checks_by_gpu[GPUFENCE_MAX_GPUS];

/* When the process will have run long enough to make up for its waits. */
static _Atomic uint64_t waits_are_paid_at_us;

static struct checks *checks_of(const struct account *account) {
    return &checks_by_gpu[account->place];
}

/* In whole MiB, as the ledger has it, which needs no lock. */
static uint64_t published_overhead(const struct account *account) {
    return account->shared->overhead_mib[pod.slot] * MIB;
}

/* The least change that makes the account agree with the answer. */
static void correct(struct account *account, uint64_t used) {
    struct checks *checks = checks_of(account);
    pools_refresh(account);
    uint64_t exported = exports_made_here(account);
    lock(&process_lock);
    struct window window = account_window(account, FOR_THE_AGENT);
    uint64_t most = window.most + greater(exported, checks->exported);
    uint64_t least = minus(window.least, account->doubtful) + lesser(exported, checks->exported);
    uint64_t rise = minus(used, most), fall = lesser(minus(least, used), account->overhead);
    if (rise || fall) {
        account_set_overhead(account, account->overhead + rise - fall);
        checks->doublings = 0;
    }
    unlock(&process_lock);
    if (rise)
        account_note_peak(account);
}

static bool ask(struct account *account) {
    struct checks *checks = checks_of(account);
    pools_refresh(account); /* they shrink without a call of ours */
    checks->exported = exports_made_here(account);
    lock(&process_lock);
    account_open_window(account, FOR_THE_AGENT);
    unlock(&process_lock);
    checks->asked_at_us = now_us();
    checks->room = account_room(account, 0);
    checks->doublings = (unsigned)lesser(checks->doublings + 1, MOST_DOUBLINGS);
    return checks->is_open = agent_ask(&checks->question, account->quota.uuid);
}

/* True if the open question has got an answer with a figure in it. */
static bool collect(struct account *account, enum wait wait, uint64_t deadline) {
    struct checks *checks = checks_of(account);
    uint64_t used;
    if (!agent_await(&checks->question, lesser(deadline, checks->asked_at_us + 1000 * wait), &used))
        return false;
    checks->is_open = false;
    if (used)
        correct(account, used);
    return used;
}

/* Picks up the open question, and may ask another. True if that one has been answered. */
static bool converse(struct account *account, enum wait wait, bool asks_anew) {
    struct checks *checks = checks_of(account);
    if (!account->is_open || !(asks_anew || checks->is_open))
        return false;
    UNCANCELLABLE;
    uint64_t start = now_us();
    uint64_t owed = minus(waits_are_paid_at_us, start) / RUNNING_FOR_EACH_WAITING;
    uint64_t deadline = start + lesser(1000 * wait, minus(1000 * greater(wait, PATIENTLY), owed));
    bool has_turn, is_answered = false;
    while (!(has_turn = try_lock(&checks->turn)) && nap_until(deadline)) {
    }
    if (has_turn) {
        if (checks->is_open)
            collect(account, wait, deadline);
        if (asks_anew && !checks->is_open && ask(account) && wait)
            is_answered = collect(account, wait, deadline);
        unlock(&checks->turn);
    }
    ledger_raise(&waits_are_paid_at_us, start);
    waits_are_paid_at_us += (lesser(now_us(), deadline) - start) * RUNNING_FOR_EACH_WAITING;
    return is_answered;
}

static bool is_near_quota(const struct account *account, uint64_t bytes) {
    return (ledger_held(account->shared) + bytes) / MIB > account->near_quota_mib;
}

static bool check_growth(struct account *account, uint64_t bytes) {
    return converse(account, is_near_quota(account, bytes) ? PATIENTLY : BRIEFLY, true);
}

uint64_t overhead_check_new(struct account *account) {
    uint64_t before = published_overhead(account);
    check_growth(account, 0);
    return minus(published_overhead(account), before);
}

/* Whether that would leave less than half of the room that there was at the last question. */
static bool halves_room(const struct account *account, uint64_t bytes) {
    return is_near_quota(account, bytes) &&
           2 * account_room(account, bytes) < checks_of(account)->room;
}

void overhead_estimate(struct account *account, int64_t change) {
    if (!change || !account->is_open)
        return;
    struct checks *checks = checks_of(account);
    bool is_record = published_overhead(account) + change > checks->highest_overhead / 8 * 9;
    bool asks = change > 0 && (is_record || halves_room(account, change));
    bool is_measured = asks && check_growth(account, change);
    lock(&process_lock);
    if (!is_measured) {
        account_set_overhead(account, change > 0 ? account->overhead + change
                                                 : minus(account->overhead, -change));
        checks->doublings = 0;
    }
    if (asks)
        ledger_raise(&checks->highest_overhead, account->overhead);
    unlock(&process_lock);
}

/* A process that holds nothing is not in NVML's list. */
static bool is_older_than(const struct account *account, uint64_t age_us) {
    return (*account->balance & HELD_MASK) && now_us() - checks_of(account)->asked_at_us >= age_us;
}

void overhead_check_routinely(struct account *account) {
    uint64_t gap = (uint64_t)FRESH_US << checks_of(account)->doublings;
    converse(account, NOT_AT_ALL, is_older_than(account, gap));
}

void overhead_check_for_view(struct account *account) {
    converse(account, PATIENTLY, is_older_than(account, FRESH_US));
}

/* Launches grow overhead unseen, so an allocation that takes much of the last room waits for a
 * figure. As the room must halve between two questions, their number is its logarithm. */
void overhead_check_before(struct account *account, uint64_t bytes) {
    struct checks *checks = checks_of(account);
    int64_t room = account_room(account, bytes);
    if (room < 0)
        return;
    checks->refusals_in_a_row = 0;
    if (!is_near_quota(account, bytes))
        return overhead_check_routinely(account);
    bool is_stale = is_older_than(account, FRESH_US);
    if (is_older_than(account, 0) &&
        (2 * room < checks->room || (is_stale && (int64_t)bytes > room))) {
        converse(account, PATIENTLY, true);
        checks->room = room;
    } else {
        converse(account, NOT_AT_ALL, is_stale);
    }
}

/* Of refusals in a row, the first, second, fourth and so on ask. */
void overhead_check_before_refusing(struct account *account, uint64_t shortfall) {
    unsigned count = ++checks_of(account)->refusals_in_a_row;
    if (shortfall <= published_overhead(account))
        converse(account, BEFORE_REFUSING,
                 !(count & (count - 1)) || is_older_than(account, FRESH_US));
}
