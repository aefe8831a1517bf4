/* A concurrent batch's audit events. Other batches may commit first, so the server assigns their
 * `seq` and `chain`, in the batch's last statement. */
#pragma once

#include <sendonce/base/array.h>

#include "../db/array.h"
#include "chain.h"

struct batch;

/* The array parameters of finish_batch() in schema/3/concurrency.sql. */
enum pending_column {
    PENDING_LINK,
    PENDING_EVENT,
    PENDING_OPERATION,
    PENDING_ID,
    PENDING_ACTOR,
    PENDING_DETAIL,
    PENDING_SALT,
    PENDING_COLUMN_COUNT,
};

struct pending_events {
    struct db_array columns[PENDING_COLUMN_COUNT];
    ARRAY(size_t) log_offsets; /* Where the batch's log lines lack a `seq`. */
    struct db_rows previous_seq;
};

/* Adds the event that the batch is writing. */
void pending_events_add(struct batch *batch, const struct chain_link *link, struct span salt);
/* Writes the events and the metadata row. `last_operation` is 0 if the batch stored none. */
void pending_events_write(struct batch *batch, int64_t last_operation);
/* Call it after the transaction. Adds `seq` to the log lines, unless the commit's reply was lost,
 * and frees the events. */
void pending_events_finish(struct batch *batch);
