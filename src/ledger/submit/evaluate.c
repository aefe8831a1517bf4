/* Applies the deduplication policy to each recipient of a submission, and combines the results. */
#include <stdio.h>
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/mail/idn.h>
#include <sendonce/policy/message_id.h>

#include "../ledger_state.h"
#include "../operation/digests.h"
#include "../review/approval.h"
#include "context.h"

static bool fails_approved_hash(const struct submit_context *context)
{
    const struct submission *submission = context->submission;
    struct digest approved;
    return submission->approved_hash &&
           (!digest_parse(span_from_string(submission->approved_hash), &approved) ||
            !digest_equal(&approved, &context->query.hashes.content));
}

static void evaluate_matches(const struct history_query *query, struct dedup_input input,
                             const char *address, const struct history_matches *matches,
                             struct recipient_result *result)
{
    const struct policy *policy = query->submission->policy;
    input.approved = result->approval;
    input.has_generated_id = matches->count && input.has_message_id &&
                             message_id_is_generated(query->submission->message_id);
    result->dedup = dedup_evaluate_recipient(policy, input, matches->prior, matches->count);

    /* Intervening mail costs a query, and matters only for a lookalike that would not be sent. */
    if (result->dedup.relation == RELATION_LOOKALIKE && result->dedup.action != DEDUP_QUEUE &&
        history_has_intervening_mail(query, result->template_digest, address, matches)) {
        input.has_intervening_mail = true;
        result->dedup = dedup_evaluate_recipient(policy, input, matches->prior, matches->count);
    }
    if (result->dedup.prior)
        result->original = matches->references[result->dedup.prior - matches->prior];
    result->dedup.prior = nullptr;
}

/* Ledger format 1 stored mail unrepaired. Replaces `result` if such mail suppresses or holds it. */
static void evaluate_unrepaired(const struct history_query *query, struct dedup_input input,
                                const char *address, struct recipient_result *result)
{
    struct submission submission = *query->submission;
    submission.digests = &submission.unrepaired->digests;
    struct history_query unrepaired_query = {
        query->batch, &submission,
        content_hashes_compute(submission.digests, submission.policy->ignore_headers)};
    UNINITIALIZED struct history_matches matches;
    history_find_unrepaired(&unrepaired_query, result->identity_digest, address, &matches);
    struct recipient_result candidate = *result;
    candidate.original = (struct recipient_ref){};
    input.key_conflict = false;
    evaluate_matches(&unrepaired_query, input, address, &matches, &candidate);
    if (candidate.original.operation && candidate.dedup.action != DEDUP_QUEUE)
        *result = candidate;
}

/* Mail is indexed by the address as it was submitted, so each spelling needs its own lookup. */
static void find_other_spellings(const struct history_query *query, const char *address,
                                 struct history_matches *matches)
{
    const struct submission *submission = query->submission;
    const struct ledger_reader *reader = query->batch->reader;
    struct idn_spellings spellings = idn_list_spellings(address);
    for (size_t i = 0; i < spellings.count; i++) {
        const char *spelling = spellings.items[i];
        history_find(query,
                     compute_identity_digest(reader, submission->client, submission->key,
                                             submission->message_id, spelling),
                     compute_template_digest(reader, submission->client,
                                             &query->hashes.template_hash, spelling),
                     spelling, matches);
    }
    idn_spellings_destroy(&spellings);
}

static void evaluate_recipient(const struct history_query *query, struct dedup_input input,
                               const char *address, bool is_new, struct recipient_result *result)
{
    UNINITIALIZED struct history_matches matches;
    matches.count = 0;
    if (!is_new) {
        history_find(query, result->identity_digest, result->template_digest, address, &matches);
        find_other_spellings(query, address, &matches);
    }
    evaluate_matches(query, input, address, &matches, result);
    if (query->submission->unrepaired && query->batch->ledger->ignore_lists.has_format_1_mail &&
        result->dedup.action != DEDUP_SUPPRESS)
        evaluate_unrepaired(query, input, address, result);
}

void submit_evaluate_recipients(struct submit_context *context)
{
    if (fails_approved_hash(context)) {
        for (size_t i = 0; i < context->submission->recipient_count; i++)
            context->results[i].dedup =
                (struct dedup_result){.action = DEDUP_REJECT, .reason = REASON_MISMATCH};
        return;
    }
    const struct history_query *query = &context->query;
    const struct submission *submission = context->submission;
    const struct ledger_reader *reader = query->batch->reader;
    struct recipient_ref key_conflict = {};
    context->key_digest = compute_key_digest(reader, submission->client, submission->key);
    enum key_history key = submission->is_new ? KEY_IS_NEW : KEY_IS_KNOWN;
    if (submission->key && !submission->is_new)
        key = history_match_key(query, context->key_digest, &key_conflict);
    bool is_new = submission->is_new ||
                  (key == KEY_IS_NEW && !query_cache_is_incomplete(batch_get_db(query->batch)));
    struct dedup_input input = {
        .has_key = submission->key,
        .has_message_id = submission->message_id,
        .is_cron_output = submission->is_cron_output,
        .key_conflict = key == KEY_IS_IN_CONFLICT,
    };

    for (size_t i = 0; i < submission->recipient_count; i++) {
        struct recipient_result *result = &context->results[i];
        const char *address = submission->recipients[i];
        result->identity_digest = compute_identity_digest(
            reader, submission->client, submission->key, submission->message_id, address);
        result->template_digest = compute_template_digest(reader, submission->client,
                                                          &query->hashes.template_hash, address);
        if (approvals_may_exist(query->batch)) {
            result->content_digest =
                compute_content_digest(reader, submission->client, &query->hashes.content, address);
            result->approval = approval_find(query->batch, result->content_digest);
        }
        evaluate_recipient(query, input, address, is_new, result);
        if (result->dedup.relation == RELATION_CONFLICT && !result->original.operation)
            result->original = key_conflict;
    }
}

static enum submission_result get_submission_result(const struct recipient_result *result)
{
    static const enum submission_result results[] = {
        [DEDUP_SUPPRESS] = SUBMISSION_DUPLICATE,
        [DEDUP_QUEUE] = SUBMISSION_QUEUED,
        [DEDUP_HOLD] = SUBMISSION_HELD,
        [DEDUP_REJECT] = SUBMISSION_REJECTED,
    };
    return results[result->dedup.action];
}

static bool has_precedence(const struct recipient_result *result,
                           const struct recipient_result *leading)
{
    if (get_submission_result(result) != get_submission_result(leading))
        return get_submission_result(result) > get_submission_result(leading);
    if (result->dedup.reason != leading->dedup.reason)
        return state_has_priority_over((struct state){STATUS_HELD, result->dedup.reason},
                                       (struct state){STATUS_HELD, leading->dedup.reason});
    return result->original.operation && !leading->original.operation;
}

static void describe_original(struct submit_context *context)
{
    struct submission *submission = context->submission;
    const struct recipient_ref *original = &context->leading->original;
    memcpy(submission->original, original->id, ID_SIZE);
    submission->original_state = original->state;
    submission->original_changed =
        reader_to_wall_time(context->query.batch->reader, original->changed);

    AUTO_BUFFER differences = {};
    if (context->leading->dedup.relation == RELATION_CONFLICT)
        comparison_append_differences(&context->query, original, &differences);
    snprintf(submission->differences, sizeof submission->differences, "%s",
             buffer_get_string(&differences));
    if (submission->reason == REASON_MISMATCH)
        digest_format(&context->query.hashes.content, submission->differences);
}

/* One rejection rejects every recipient that is not a repeat. */
void submit_combine_results(struct submit_context *context)
{
    struct submission *submission = context->submission;
    struct recipient_result *end = context->results + submission->recipient_count;
    const struct recipient_result *leading = context->results;
    for (const struct recipient_result *result = leading + 1; result < end; result++)
        if (has_precedence(result, leading))
            leading = result;
    context->leading = leading;
    submission->result = get_submission_result(leading);
    submission->reason = leading->dedup.reason;
    memcpy(submission->id, leading->original.id, ID_SIZE);
    describe_original(context);

    if (submission->result != SUBMISSION_REJECTED)
        return;
    for (struct recipient_result *result = context->results; result < end; result++) {
        result->recorded = true;
        result->identity_digest = 0;
        result->template_digest = 0;
        if (result->dedup.action != DEDUP_SUPPRESS) {
            result->dedup.action = DEDUP_REJECT;
            result->dedup.reason = submission->reason;
        }
    }
    context->key_digest = 0;
}
