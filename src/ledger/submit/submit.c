/* The submission request: evaluates new mail and stores the result in one transaction. */
#include <sendonce/ledger/submit.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/memory.h>

#include "../ledger_state.h"
#include "context.h"
#include "submit.h"

static void update_counters(const struct submit_context *context)
{
    struct batch *batch = context->query.batch;
    const struct submission *submission = context->submission;
    enum relation relation = context->leading->dedup.relation;
    if (submission->result == SUBMISSION_DUPLICATE)
        batch_increment_counter(batch, submission->client, COUNTER_SUPPRESSED);
    if (submission->result == SUBMISSION_HELD)
        batch_increment_counter(batch, submission->client, COUNTER_HELD);
    /* `status` asks for a decision about lookalikes, which a rule has already made. */
    if ((relation == RELATION_LOOKALIKE || relation == RELATION_SIMILAR) &&
        !context->leading->dedup_rule)
        batch_increment_counter(batch, submission->client, COUNTER_LOOKALIKES);
    if (relation == RELATION_CONFLICT)
        batch_increment_counter(batch, submission->client, COUNTER_CONFLICTS);
}

static void init_context(struct submit_context *context, struct batch *batch,
                         struct submission *submission)
{
    *context = (struct submit_context){
        .query = {batch, submission,
                  content_hashes_compute(submission->digests, submission->policy->ignore_headers)},
        .submission = submission,
        .results = memory_allocate(submission->recipient_count, sizeof *context->results),
    };
    submit_apply_rules(context);
}

void submit_look_up(struct batch *batch, struct submission *submission)
{
    struct submit_context context;
    init_context(&context, batch, submission);
    submit_evaluate_recipients(&context);
    submission->policy = context.client_policy;
    free(context.results);
}

static void evaluate_recipients(void *argument)
{
    struct submit_context *context = argument;
    memset(context->results, 0, context->submission->recipient_count * sizeof *context->results);
    submit_evaluate_recipients(context);
}

/* Returns true if the submission stored an operation or an alias that a later one may look up. */
static bool has_changed_history(const struct submit_context *context)
{
    for (size_t i = 0; i < context->submission->recipient_count; i++)
        if (context->results[i].dedup.action != DEDUP_SUPPRESS ||
            context->results[i].dedup.relation != RELATION_IDENTITY)
            return context->submission->shares_digest;
    return false;
}

static struct submission *submission_from_request(struct ledger_request *request)
{
    return CONTAINER_OF(request, struct submission, request);
}

static void apply_submission(struct batch *batch, struct ledger_request *request)
{
    struct submission *submission = submission_from_request(request);
    submission->ack_id = 0;
    struct submit_context context;
    init_context(&context, batch, submission);
    context.actor = string_format("client:%s", submission->client);
    query_cache_run(batch_get_db(batch), evaluate_recipients, &context);
    if (has_changed_history(&context))
        query_cache_clear(batch_get_db(batch));
    submit_apply_limits(&context);
    submit_combine_results(&context);

    submission->is_stored = submission->result == SUBMISSION_REJECTED
                                ? !submit_count_repeated_rejection(&context)
                                : submission->result != SUBMISSION_DUPLICATE;
    if (submission->is_stored)
        submit_store_operation(&context);
    else if (submission->body.file[0] && batch_get_db(batch)->shared)
        body_discard_upload(batch, &submission->body);
    submit_update_originals(&context);
    submit_finish_rules(&context);
    update_counters(&context);
    free(context.results);
    free(context.actor);
}

static void roll_back_submission(struct ledger *ledger, struct ledger_request *request)
{
    struct submission *submission = submission_from_request(request);
    if (submission->ack_id)
        ack_close(ledger, submission->ack_id);
    submission->ack_id = 0;
    submission->is_new = false;
    submission->shares_digest = true;
}

static void finish_submission(struct ledger *ledger, struct ledger_request *request)
{
    struct submission *submission = submission_from_request(request);
    /* A commit whose sync failed can reappear after a crash, and then needs its file. So the file
     * is left to the orphan sweep, unless the disk is full. */
    bool file_is_kept = (request->committed || ledger->disk.has_reserve) && submission->is_stored &&
                        !ledger->options.url;
    if (submission->body.file[0] && !file_is_kept)
        unlinkat(ledger->body_directory, submission->body.file, 0);
    ledger_reply(ledger, request);
}

const struct request_kind submission_kind = {
    .apply = apply_submission,
    .roll_back = roll_back_submission,
    .finish = finish_submission,
    .get_submission = submission_from_request,
    .is_concurrent = true,
    .blocks_connection = true,
};

void ledger_submit(struct ledger *ledger, struct submission *submission)
{
    submission->ack_id = 0;
    submission->is_new = false;
    submission->shares_digest = true;
    submission->is_stored = false;
    ledger_post(ledger, &submission->request, &submission_kind);
}
