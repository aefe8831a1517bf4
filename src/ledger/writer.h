/* The writer thread: collects requests, commits them as one batch, and replies. */
#pragma once

#include <pthread.h>

#include <sendonce/ledger/ledger.h>

struct submission;

/* What to do with a request that fails with a data error in a transaction of its own. */
enum request_recovery {
    REQUEST_FAIL,
    REQUEST_RETRY_NOW,
    REQUEST_RETRY_LATER,
};

struct request_kind {
    /* Runs again if its batch is bisected. */
    void (*apply)(struct batch *batch, struct ledger_request *request);
    /* Undoes what `apply` did outside the transaction, after a failure. May be nullptr. */
    void (*roll_back)(struct ledger *ledger, struct ledger_request *request);
    /* May change the request so that it can succeed. nullptr means REQUEST_FAIL. */
    enum request_recovery (*recover)(struct ledger_request *request, const struct error *error);
    /* Runs after the commit or its failure. If nullptr, the request is only replied to. */
    void (*finish)(struct ledger *ledger, struct ledger_request *request);
    /* Returns the mail that `apply` submits, or nullptr. May be nullptr. */
    struct submission *(*get_submission)(struct ledger_request *request);
    bool is_concurrent;     /* It may run in a concurrent batch; see shared_batch.h. */
    bool blocks_connection; /* A connection waits for its commit. */
    bool urgent; /* Replied to first, since a crash before the reply causes an unnecessary hold. */
    bool persistent; /* If its batch fails, it is retried in the next one. */
};

/* Requests, linked through their `done` tasks. */
struct request_list {
    struct task *first;
    struct task *last;
};

struct writer_state {
    pthread_t thread;

    pthread_mutex_t mutex; /* Guards this group. */
    pthread_cond_t wake;
    struct request_list posted;
    size_t blocking_count; /* Posted requests with `blocks_connection`. */
    size_t wake_threshold; /* During the group commit delay, wake at this `blocking_count`. */
    bool wakeup_pending;
    bool stopping;

    /* Accessed only by the writer thread. */
    struct task_queue *reply_to;
    struct request_list replies;
    bool failing; /* The last commit failed. */
};

/* The kind of ledger_call()'s requests. */
extern const struct request_kind call_kind;

void request_list_append(struct request_list *list, struct ledger_request *request);
/* Returns nullptr if `list` is empty. */
struct ledger_request *request_list_pop(struct request_list *list);
void ledger_post(struct ledger *ledger, struct ledger_request *request,
                 const struct request_kind *kind);
/* Makes the writer run a batch soon. Thread-safe. */
void ledger_wake_writer(struct ledger *ledger);
/* Posts `request` to its `reply_to`, together with the batch's other replies. */
void ledger_reply(struct ledger *ledger, struct ledger_request *request);

/* Applies `requests`, until the batch fails. */
void writer_apply_requests(struct batch *batch, const struct request_list *requests);
/* Call it after a failed batch. Finishes and removes the calls whose step has run. */
void writer_roll_back_requests(struct ledger *ledger, struct request_list *requests);
/* Finishes and removes `requests`, except with `keeps_persistent` those to be retried. */
void writer_finish_requests(struct ledger *ledger, struct request_list *requests, bool committed,
                            bool keeps_persistent);

/* The thread's entry point. `argument` is the ledger. */
void *ledger_run_writer(void *argument);
