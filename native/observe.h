/* Fills in the evidence file. None of this is on the quick path of an allocation. */
#pragma once

#include "account.h"

/* Call before the ledger counts the refusal, so that no reader takes an open one for unmet. */
void observe_refusal(struct account *account, uint64_t bytes);
/* The program has got memory that it can use. That may be its recovery from a refusal. */
void observe_success(struct account *account, uint64_t bytes);
/* The program has read its GPU's size, or how much of it is free. */
void observe_look(struct account *account, enum look look);
/* The pod has reached a new peak. */
void observe_peak(const struct account *account);
