/* The request kind of submissions. */
#pragma once

#include "../writer.h"

extern const struct request_kind submission_kind;

/* Runs the queries of `submission`'s evaluation, and discards the result. */
void submit_look_up(struct batch *batch, struct submission *submission);
