/* Submission of new mail, which is evaluated and stored in one step. */
#pragma once

#include <sendonce/ledger/ledger.h>
#include <sendonce/ledger/operation.h>
#include <sendonce/mail/fingerprint.h>
#include <sendonce/mail/repair.h>
#include <sendonce/policy/policy.h>

enum submission_result {
    SUBMISSION_DUPLICATE,
    SUBMISSION_QUEUED,
    SUBMISSION_HELD,
    SUBMISSION_REJECTED,
};

/* All text is well-formed UTF-8, and is borrowed until the request is done. */
struct submission {
    struct ledger_request request;

    const char *client;
    const struct policy *policy;
    const char *upstream;
    const char *peer;  /* The sender's address, for the audit log. */
    const char *trace; /* "from HELO ([ADDRESS]) by HOST (sendonce) with ESMTP", as ASCII. */
    const char *sender;
    char *const *recipients; /* No two equal, ASCII case ignored. */
    size_t recipient_count;
    /* For the audit log, if `recipients` were taken from the provider's header instead of these. */
    char *const *envelope_recipients;
    size_t envelope_recipient_count;
    const char *subject;
    const char *message_id;    /* Without brackets; nullptr if none. */
    const char *key;           /* nullptr if none. */
    const char *approved_hash; /* The text of X-Approved-Hash; nullptr if none. */
    const struct mail_digests *digests;
    /* For a repaired message (mail/repair.h); otherwise nullptr. */
    const struct unrepaired_message *unrepaired;
    struct span received_values; /* The values of its Received fields, trimmed and run together. */
    bool is_cron_output;
    bool eight_bit;
    bool has_long_lines;
    bool utf8;
    const char *dsn;            /* DSN parameters; see smtp/dsn.h. */
    char *const *recipient_dsn; /* Those of each recipient, or nullptr if none has any. */
    struct body
        body; /* The caller frees `bytes`. The ledger removes a file that it has no use for. */
    struct buffer compressed_body; /* From body_compress(), or empty. The caller destroys it. */
    bool awaits_ack; /* The caller will call ledger_record_ack() if `receipt` is set. */

    /* Results, if the request was committed. */
    enum submission_result result;
    enum reason reason;          /* Why it is held or rejected. */
    char id[ID_SIZE];            /* The new operation, or for a duplicate the original. */
    char original[ID_SIZE];      /* What it conflicts with. */
    struct state original_state; /* Of the recipient of `original` that it matched. */
    int64_t original_changed;    /* The wall time at which that recipient reached this state. */
    char differences[256]; /* For a conflict: "subject, body". For a mismatch: the true hash. */
    int64_t ack_id;        /* Nonzero if the ledger wants to hear whether the 250 arrived. */

    /* Private to the ledger. */
    bool is_stored;     /* It became a new operation, which owns the body. */
    bool is_new;        /* It is already known to have no earlier mail. */
    bool shares_digest; /* Another submission in its batch may be part of its history. */
};

void ledger_submit(struct ledger *ledger, struct submission *submission);

/* Records whether the sender received its 250: `confirmed` by a later command or a clean close, or
 * not, because it disconnected first. If the relay crashes before this call, it is unconfirmed. */
void ledger_record_ack(struct ledger *ledger, int64_t receipt, bool confirmed);
