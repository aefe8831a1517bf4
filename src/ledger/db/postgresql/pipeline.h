/* One pipelined connection to PostgreSQL. No call waits without limit. */
#pragma once

#include <libpq-fe.h>

#include <sendonce/base/array.h>
#include <sendonce/base/error.h>
#include <sendonce/ledger/ledger.h>

static constexpr int RESPONSE_TIMEOUT_MS = 30000;

/* The rows of a queued statement. */
struct pipeline_result {
    PGresult *rows; /* nullptr if there are none, or if the statement failed or is pending. */
    bool is_pending;
    size_t index; /* In the pipeline's `results`, while it is pending. */
};

struct pipeline {
    PGconn *connection;   /* nullptr while it is closed. */
    size_t unsent;        /* About how many bytes were queued since the last exchange. */
    char state[6];        /* The SQLSTATE of the last fault, or "" if the connection was lost. */
    bool is_unreplicated; /* A commit returned without the confirmation of a synchronous standby. */
    /* One item for each command since the last exchange: where its rows go, or nullptr. */
    ARRAY(struct pipeline_result *) results;
};

[[nodiscard]] bool pipeline_open(struct pipeline *pipeline, const struct ledger_options *options,
                                 struct error *error);
/* The server rolls back whatever is open. */
void pipeline_close(struct pipeline *pipeline);

/* Queues a statement with no values. Faults show at the next exchange. */
void pipeline_queue(struct pipeline *pipeline, const char *sql);
/* Call it for each command that is queued on `connection` directly. `result` may be nullptr. */
void pipeline_expect_result(struct pipeline *pipeline, struct pipeline_result *result);
bool pipeline_has_pending_result(const struct pipeline *pipeline);
/* Frees `result`, which may be pending or nullptr. */
void pipeline_free_result(struct pipeline *pipeline, struct pipeline_result *result);
/* Sends all that is queued and reads every answer. A fault closes the pipeline. */
[[nodiscard]] bool pipeline_exchange(struct pipeline *pipeline, struct error *error);
/* Runs several statements in one string. Nothing may be queued. */
[[nodiscard]] bool pipeline_script(struct pipeline *pipeline, const char *sql, struct error *error);
