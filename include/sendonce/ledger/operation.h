/* One intended message and its recipients, as the ledger holds them. */
#pragma once

#include <sendonce/base/digest.h>
#include <sendonce/ledger/body.h>
#include <sendonce/ledger/id.h>
#include <sendonce/policy/delivery_kind.h>
#include <sendonce/policy/state.h>

struct json_t;
struct ledger_reader;

struct recipient {
    char *address; /* Empty once erased. */
    char *dsn;     /* The DSN parameters of its RCPT, or nullptr. */
    struct state state;
    int64_t
        changed; /* When it reached this state, on the ledger's clock: see reader_to_wall_time(). */
    int version; /* How often it has changed. */
    int attempt; /* The last attempt that included it. */
    int unknown_attempt; /* The unknown attempt that it is held for, or was last released from. */
    int keyed_attempt;   /* The attempt whose id was last sent with an idempotency key. */
    int releases;        /* How often a person has released or retried it. */
    int64_t approval;    /* The approval that it used up, or 0. */
    char *note; /* Why it is in this state: the upstream's reply, or a reviewer's reason. */
    unsigned reported_kinds; /* A bit mask, indexed by enum delivery_kind. */
    bool unsaved;
    struct state stored; /* The stored state, until it is saved. */
};

struct operation {
    int64_t number;
    char id[ID_SIZE];
    int64_t created;
    char *client;
    char *upstream; /* Where it was routed. */
    char *sender;
    char *subject;
    char *message_id; /* nullptr if none. */
    char *key;        /* nullptr if none. */
    char *assignee;   /* nullptr if none. */
    char *trace;      /* Its Received header, up to the id. */
    char *dsn;        /* The DSN parameters of its MAIL, or nullptr. */
    struct digest hash;
    bool eight_bit;             /* It needs BODY=8BITMIME. */
    bool utf8;                  /* The sender requested SMTPUTF8, and the header is not ASCII. */
    bool has_long_lines;        /* A line may exceed 998 bytes. */
    bool has_header_recipients; /* They were taken from the provider's header. */
    bool lookalike;             /* It was flagged or held as one. */
    int64_t original;           /* What it resembles, conflicts with or supersedes, or 0. */
    int64_t repeats;
    struct body body;
    bool claimed; /* A relay is working on its queued recipients. */

    struct recipient *recipients; /* A recipient's index is its position in the ledger. */
    size_t recipient_count;
    size_t recipient_capacity;
    int64_t revision; /* Of a long recipient list that has changed, or 0. */
    /* May be nullptr. What delivery has parsed from the header. It stays with a cached list. */
    struct json_t *header_cache;
    size_t cached_header_size; /* Of the header that `header_cache` was parsed from, or 0. */
    size_t submitted_count;    /* What `recipient_count` should be; 0 if stored in format 1. */
    struct state counted;      /* The state under which the `counts` table includes it. */
};

/* nullptr if there is none. The body's bytes are not loaded. */
struct operation *operation_load(struct ledger_reader *reader, int64_t number);
/* Returns the number for an id or a unique prefix of one, ignoring case; or 0, with `error` set. */
[[nodiscard]] int64_t operation_find(struct ledger_reader *reader, const char *id,
                                     struct error *error);
/* Prepares `operation->body` for a body_reader. Returns false if the body was pruned or erased. */
bool operation_load_body(struct ledger_reader *reader, struct operation *operation);
void operation_free(struct operation **operation);

/* Returns the displayed state, which includes `sending`. */
struct state recipient_get_state(const struct operation *operation,
                                 const struct recipient *recipient);
/* Returns the state of the recipient with the highest priority. */
struct state operation_get_state(const struct operation *operation);
enum delivery_kind recipient_get_delivery(const struct recipient *recipient);
/* Returns `complained` or `bounced` if any recipient has it, and `delivered` only if all do. */
enum delivery_kind operation_get_delivery(const struct operation *operation);
/* Returns true if `recipient` had an attempt of unknown outcome, or was restored from a backup. */
bool recipient_is_possibly_sent(const struct recipient *recipient);
/* Increases with every change, so that a decision can detect a stale read. */
int64_t operation_get_version(const struct operation *operation);
/* The number of the attempt in flight, or else of the next. */
int operation_get_next_attempt(const struct operation *operation);
