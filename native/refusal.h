/* Tells the user why memory was refused, at most once in ten seconds, and counts it in the ledger.
 */
#pragma once

#include "account.h"

/* `charged` is how much of `bytes` the ledger shows at this moment. */
void refusal_report(struct account *account, uint64_t bytes, uint64_t charged);
void refusal_report_denial(const struct account *account);
void refusal_report_copy(const char *path);
