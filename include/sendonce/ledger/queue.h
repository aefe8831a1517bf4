/* Delivery's requests: claim, intent and outcome. An operation has one attempt at a time. */
#pragma once

#include <stdatomic.h>

#include <sendonce/ledger/ledger.h>
#include <sendonce/ledger/operation.h>
#include <sendonce/policy/policy.h>

struct submission;

/* A queued recipient of a claimed operation. */
struct target {
    size_t position; /* In the operation's recipients. */

    /* Set by delivery. */
    bool tried;    /* It is part of this attempt. One that is not stays queued, with no backoff. */
    bool intended; /* The upstream took its RCPT, so the terminator covers it. */
    bool is_unsupported; /* The relay refused it, given the upstream's capabilities. */
    enum attempt_outcome outcome;
    char *reply; /* Owned. The reply to its RCPT, if that is what decided it. */
};

/* One claimed operation. Each must go back through ledger_record_outcome() or ledger_release_job().
 */
struct job {
    struct ledger_request request; /* For ledger_commit_intent(). */
    void *context;                 /* The owner's, for when that is done. */
    struct job *next;

    struct operation *operation; /* With its body ready for a body_reader. */
    char *route;                 /* The upstream that it was queued for. */
    struct target *targets;
    size_t target_count;
    int attempt;
    /* Nonzero for an idempotent resend: the unknown attempt that it repeats. It must carry that
     * attempt's id, key and bytes, to all of the targets or none, with its terminator before
     * `resend_deadline` on clock_monotonic_ms(). */
    int resend_of;
    int64_t resend_deadline;
    int64_t resend_scope; /* That attempt's `idempotency_scope`, which must not have changed. */
    int tries;            /* Attempts since it was last queued by a sender or a person. */
    int64_t waited_ms;    /* The time counted toward `give_up` so far. */
    int64_t overdue_ms;   /* What counts of the time that this retry waited behind other mail. */

    /* Set by delivery before ledger_commit_intent(). Strings are owned, and freed with the job. */
    char *upstream;
    int64_t started; /* On clock_wall_ms(). */
    char *tls;       /* Protocol and cipher, or nullptr. */
    int64_t reply_timeout;
    int64_t key_retention;     /* Nonzero if the message carries a key that the upstream honours. */
    int64_t idempotency_scope; /* A digest of the settings that say who remembers that key. */

    /* Set by job_select_attempt_id(): the deferred attempt whose id, key and bytes this one
     * repeats. */
    int retry_of;

    /* Set by ledger_commit_intent(). The terminator may leave only if the request was committed and
     * `is_intent_valid` is true, and ledger_may_send() agrees just before the write. */
    bool is_intent_valid;

    /* Set by delivery before ledger_record_outcome(). */
    const char *stage; /* Static: "connect", "greeting", "mail", "rcpt", "data", "body", "dot"… */
    enum attempt_outcome outcome;
    char *reply; /* The exact reply, or what happened instead. Any bytes. */
    char *reference;
    struct buffer transcript; /* Lines of "C: …" and "S: …", with no secret and no body. */
    int64_t retry_delay_ms;   /* For deferred targets. */
    int64_t charged_ms;       /* Added to `waited`: zero when the fault pauses the upstream. */
    bool is_expired;          /* Deferred targets fail. */
    bool damaged;             /* Tried targets fail. */
    bool upstream_has_dsn;    /* If so, it reports successful delivery itself. */
    bool cannot_resend;       /* An idempotent resend is no longer safe, so the targets are held. */
    bool moves_to_front; /* It is requeued ahead of its sender's other mail. Also for a release. */
    /* Submitted in the same commit as the outcome, and then handed to its `request.reply_to`. */
    struct submission *bounce;

    /* Private to the ledger. */
    int64_t relay;
    int64_t due; /* That of its queue row, which a release keeps. */
    int64_t resend_until;
    bool outdated;     /* `operation` may differ from the ledger's. */
    int failure_count; /* Data errors while recording its outcome. */
};

/* Sets `retry_of`. Call it once the targets are marked `intended`. */
void job_select_attempt_id(struct job *job);
/* Returns the attempt number in the message's X-Sendonce-Id, which evidence refers to. */
int job_get_header_attempt(const struct job *job);

struct client_rate {
    const char *client;
    struct rate rate;
};

/* Asks for due mail, shared fairly among clients and their senders, within the clients' rates and
 * not paused by a person. It waits in the ledger until there is some, so new mail is claimed in the
 * commit that stores it. Lists end with nullptr, and are borrowed until the request is done. */
struct claim {
    struct ledger_request request;

    const char *upstream;
    struct rate rate;
    /* If nonzero, `rate` counts recipients, and this is the maximum in one transaction. */
    size_t rate_recipient_limit;
    const struct client_rate *client_rates; /* Ends with a nullptr client. May be nullptr. */
    /* Failover: also take these upstreams' mail, except for idempotent resends. May be nullptr. */
    const char *const *failover_sources;
    /* If set, also take mail queued for any upstream not named here, to route it afresh. */
    const char *const *known_upstreams;
    /* The caller sends at most one job. It gets each sender's newest mail, and consumes no rate. */
    bool is_probe;
    atomic_size_t requested_count; /* Above zero. It may be changed while the claim waits. */

    struct job *jobs; /* The result. Empty only after ledger_cancel_claim(). */

    /* Private to the ledger. */
    atomic_bool cancelled;
    struct job *last_job;
    size_t job_count;
};

void ledger_claim(struct ledger *ledger, struct claim *claim);
/* Makes a posted claim finish soon, with or without jobs. */
void ledger_cancel_claim(struct ledger *ledger, struct claim *claim);

/* Commits "about to send the terminator" for the intended targets. */
void ledger_commit_intent(struct ledger *ledger, struct job *job);
/* False once another relay may have taken over this job. Does not block. */
bool ledger_may_send(struct ledger *ledger, const struct job *job);

/* Records the attempt and frees the job. If the commit fails, the ledger keeps trying. */
void ledger_record_outcome(struct ledger *ledger, struct job *job);
/* Gives back a job that was never tried, queued for its `route`, and frees it. */
void ledger_release_job(struct ledger *ledger, struct job *job);
/* For an attempt whose failure proved to be the upstream's: requeues the recipients that it failed,
 * and makes those that it deferred due. Does nothing for mail that has since been decided,
 * resubmitted or tried again. Does not wait. */
void ledger_requeue_attempt(struct ledger *ledger, int64_t operation, int attempt);
