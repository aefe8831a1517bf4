/* The state of one submission while the writer evaluates and stores it. */
#pragma once

#include <sendonce/policy/rule.h>

#include "history.h"

/* The result for one recipient. */
struct recipient_result {
    struct dedup_result dedup; /* Its `prior` pointer is cleared; use `original`. */
    struct recipient_ref original;
    int64_t identity_digest;
    int64_t template_digest;
    int64_t content_digest; /* Set only if there is an `approval`. */
    int64_t approval;       /* An unused one that covers it. */
    bool recorded;          /* Already recorded on its original. */

    int64_t dedup_rule;     /* The rule that determined `dedup`, or 0. */
    int64_t limit_rule;     /* The rule whose recipient limit held or exempted it, or 0. */
    int64_t counter_digest; /* Nonzero if it counts toward a recipient limit or warning. */
    int64_t counted_until;
    bool is_excess; /* It is above that limit or warning. */
    bool is_flood_ongoing;
};

struct submit_context {
    struct history_query query;
    struct submission *submission;
    char *actor;
    int64_t key_digest;
    struct recipient_result *results;
    const struct recipient_result *leading; /* The result that determines the reply. */
    struct operation operation;             /* Its strings are the submission's. */

    struct rule_matches rules;
    const struct policy *client_policy;
    struct policy policy; /* `client_policy` with the settings of `rules`. */
};

/* rules.c: points the submission's policy to `policy`, until submit_finish_rules(). */
void submit_apply_rules(struct submit_context *context);
/* Attributes the evaluated `results` to rules, and holds those above the recipient limit. */
void submit_apply_limits(struct submit_context *context);
/* Returns the number of the rule behind `result`, or 0. */
int64_t submit_get_rule(const struct recipient_result *result);
/* Records rule hits, recipient counts and floods. Call it after the submission is stored. */
void submit_finish_rules(struct submit_context *context);

/* evaluate.c: fills in `results`, then `leading` and the submission's result fields. */
void submit_evaluate_recipients(struct submit_context *context);
void submit_combine_results(struct submit_context *context);

/* store.c: inserts the operation, with the recipients that are not suppressed. */
void submit_store_operation(struct submit_context *context);

/* repeat.c: counts suppressed recipients on their originals, and supersedes failed ones. */
void submit_update_originals(struct submit_context *context);
/* If the same rejected submission is already stored, counts this one on it and returns true.
 * Otherwise sets `key_digest` to the digest by which the next one finds this one. */
bool submit_count_repeated_rejection(struct submit_context *context);
