/* Reading and checking the audit log. */
#pragma once

#include <sendonce/base/array.h>
#include <sendonce/ledger/operation.h>
#include <sendonce/ledger/reader.h>

/* Borrowed until the visitor returns. */
struct audit_record {
    int64_t seq;
    int64_t time;
    const char *name;
    const char *id; /* nullptr if it is about no operation. */
    const char *actor;
    const char *detail; /* A JSON object, or nullptr once erased. */
};

struct seq_list {
    int64_t *items;
    size_t count;
    size_t capacity;
};

void seq_list_sort(struct seq_list *seqs);

/* Zero and nullptr mean any. */
struct audit_filter {
    int64_t operation;
    struct seq_list related; /* With `operation`: other events to include, in ascending order. */
    const char *names;       /* Joined by commas. */
    const char *actor;
    const char *client; /* The event is about this client or its mail. */
    /* An address pattern. Events that cannot be about it may be skipped; the visitor checks the
     * rest. */
    const char *recipient_hint;
    int64_t since;
    int64_t until;
    int64_t after; /* A seq, as is `before`. */
    int64_t before;
    bool newest_first;
};

/* Iterates over the events that existed when it was opened, across any number of transactions. */
struct audit_cursor;

/* Call it inside reader_begin(). It borrows the filter's strings and `related`. */
struct audit_cursor *audit_open(struct ledger_reader *reader, const struct audit_filter *filter);
/* Visits the matches in the next block, inside reader_begin(). If `visit` returns false, the rest
 * are left for the next step. Returns false at the end. */
bool audit_step(struct audit_cursor *walk,
                bool (*visit)(const struct audit_record *event, void *context), void *context);
/* Returns the `after` value, or `before` for newest-first order, that resumes from here. */
int64_t audit_get_position(const struct audit_cursor *walk);
void audit_close(struct audit_cursor **walk);
/* Iterates within one transaction, until `visit` returns false. */
void audit_for_each(struct ledger_reader *reader, const struct audit_filter *filter,
                    bool (*visit)(const struct audit_record *event, void *context), void *context);

/* Returns true for an event that changes no recipient and can occur any number of times. */
bool audit_is_routine(const char *name);
/* True if a recipient of the operation was stored, held, failed or decided after event `seq`, or
 * between the time of day `wall` and now. */
bool audit_changed_since(struct ledger_reader *reader, int64_t operation, int64_t seq,
                         int64_t wall);

/* Records that `actor` read a body. Blocks. */
[[nodiscard]] bool ledger_record_body_read(struct ledger *ledger, const struct operation *operation,
                                           const char *actor, const char *description,
                                           struct error *error);

/* A position in the chain. */
struct chain_head {
    int64_t seq;
    struct digest chain;
};

enum chain_status {
    CHAIN_VALID,
    CHAIN_EDITED,
    CHAIN_REMOVED,
    CHAIN_REORDERED,
    CHAIN_TRUNCATED, /* It ends before a head that it once had. */
    CHAIN_REWRITTEN, /* It is self-consistent, but does not contain such a head. */
    CHAIN_PRUNED,    /* The saved head is before the checkpoint, so it cannot be checked. */
};

struct verification {
    const struct chain_head *saved_head; /* May be nullptr. */
    /* Called between transactions. False stops the check, which then fails. */
    bool (*progress)(void *context, int64_t done, int64_t total);
    void *context;

    /* Results. */
    struct chain_head head;
    int64_t checked;
    int64_t erased;
    int64_t pruned;
    enum chain_status status;
    int64_t failed_seq;
    struct error error;
};

/* False if the log could not be read to the end. Call it outside reader_begin(). */
[[nodiscard]] bool audit_verify(struct ledger_reader *reader, struct verification *verification,
                                struct error *error);
