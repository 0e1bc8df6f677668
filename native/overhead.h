/* Overhead is what the driver takes beyond what was allocated: contexts, code, stacks. The library
 * charges its own estimate of it (estimate.h), and this part corrects that, up or down, from what
 * the agent measures. The quota never depends on an answer.
 *
 * A question stays open until it is answered, however long that takes, and the answer is picked up
 * by a later call. None of these may be called with a lock held.
 */
#pragma once

#include "account.h"

/* Asks now, after a change that has no good estimate. Returns how much the overhead rose. */
uint64_t overhead_check_new(struct account *account);
/* Charges an estimated change. A large rise is put to the agent first, because it may be a
 * neighbour's, and the pod's other processes could be refused over it. */
void overhead_estimate(struct account *account, int64_t change);

/* These ask if it is time to. */
void overhead_check_routinely(struct account *account);
void overhead_check_for_view(struct account *account);
void overhead_check_before(struct account *account, uint64_t bytes);
void overhead_check_before_refusing(struct account *account, uint64_t shortfall);
