/* Looks up a batch's submissions together, to save PostgreSQL round trips.
 *
 * One query finds which of a batch's digests the ledger already has. A submission with none of
 * them, and none in common with another in the batch, has no history. */
#include "prefetch.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/mail/idn.h>

#include "../ledger_state.h"
#include "../operation/digests.h"
#include "../review/approval.h"
#include "history.h"
#include "submit.h"

/* Bounds the memory for results. Each further submission has round trips of its own. */
static constexpr size_t MAX_PREFETCHED_RECIPIENTS = 2000;

/* Lists the digests of one submission. */
struct digest_lister {
    struct prefetch *prefetch;
    const struct batch *batch;
    struct submission *submission;
    ARRAY(struct content_hashes) hashes; /* Under each ignore list that history_find() tries. */
};

static void add_digest(struct digest_lister *lister, enum digest_kind kind, int64_t digest)
{
    if (digest)
        array_push(&lister->prefetch->references, {digest, kind, lister->submission});
}

static void add_hashes(struct digest_lister *lister, const char *ignored)
{
    const struct submission *submission = lister->submission;
    array_push(&lister->hashes, content_hashes_compute(submission->digests, ignored));
}

static void compute_hashes(struct digest_lister *lister)
{
    const struct submission *submission = lister->submission;
    const struct ignore_lists *lists = &lister->batch->ledger->ignore_lists;
    const char *current_list = submission->policy->ignore_headers;
    add_hashes(lister, current_list);
    if (*current_list)
        add_hashes(lister, "");
    for (size_t i = 0; i < lists->count; i++)
        if (strcmp(lists->items[i].client, submission->client) == 0 &&
            strcmp(lists->items[i].ignored, current_list) != 0)
            add_hashes(lister, lists->items[i].ignored);
}

static void add_address_digests(struct digest_lister *lister, const char *address)
{
    const struct ledger_reader *reader = lister->batch->reader;
    const struct submission *submission = lister->submission;
    const char *client = submission->client;
    if (!submission->key)
        add_digest(
            lister, DIGEST_IDENTITY,
            compute_identity_digest(reader, client, nullptr, submission->message_id, address));
    for (size_t i = 0; i < lister->hashes.count; i++) {
        const struct content_hashes *hashes = &lister->hashes.items[i];
        add_digest(lister, DIGEST_CONTENT,
                   compute_template_digest(reader, client, &hashes->template_hash, address));
        if (lister->batch->ledger->ignore_lists.has_format_1_mail)
            add_digest(lister, DIGEST_CONTENT,
                       compute_content_digest(reader, client, &hashes->content, address));
    }
}

static bool has_recipient_limit(const struct batch *batch, const struct submission *submission)
{
    struct policy policy = *submission->policy;
    struct rule_matches rules = rule_set_match(
        &batch->ledger->rules,
        (struct mail_kind){submission->client, submission->sender, submission->subject});
    rule_matches_apply(&rules, &policy);
    return policy.recipient_limit.count;
}

static void add_submission(struct prefetch *prefetch, const struct batch *batch,
                           struct submission *submission)
{
    struct digest_lister lister = {prefetch, batch, submission, .hashes = {}};
    const char *client = submission->client;
    bool has_limit = has_recipient_limit(batch, submission);
    compute_hashes(&lister);
    add_digest(&lister, DIGEST_KEY, compute_key_digest(batch->reader, client, submission->key));
    for (size_t i = 0; i < submission->recipient_count; i++) {
        const char *address = submission->recipients[i];
        add_address_digests(&lister, address);
        struct idn_spellings spellings = idn_list_spellings(address);
        for (size_t j = 0; j < spellings.count; j++)
            add_address_digests(&lister, spellings.items[j]);
        idn_spellings_destroy(&spellings);
        if (has_limit)
            add_digest(&lister, DIGEST_RECIPIENT,
                       compute_keyed_digest(batch->reader, "recipient", span_from_string(client),
                                            span_from_string(""), address));
    }
    array_destroy(&lister.hashes);
    submission->shares_digest = false;
    array_push(&prefetch->submissions, submission);
}

static int compare_digests(const void *left, const void *right)
{
    int64_t one = ((const struct digest_ref *)left)->digest;
    int64_t other = ((const struct digest_ref *)right)->digest;
    return (one > other) - (one < other);
}

struct prefetch prefetch_list_digests(struct batch *batch, const struct request_list *requests)
{
    struct prefetch prefetch = {};
    for (struct task *task = requests->first; task; task = task->next) {
        struct ledger_request *request = CONTAINER_OF(task, struct ledger_request, done);
        struct submission *submission =
            request->kind->get_submission ? request->kind->get_submission(request) : nullptr;
        if (submission)
            add_submission(&prefetch, batch, submission);
    }

    struct digest_ref *references = prefetch.references.items;
    if (references)
        qsort(references, prefetch.references.count, sizeof *references, compare_digests);
    for (size_t i = 0; i < prefetch.references.count; i++) {
        if (!i || references[i].digest != references[i - 1].digest)
            db_array_append(&prefetch.locked_digests, DB_NUMBER(references[i].digest));
        else if (references[i].kind != DIGEST_RECIPIENT &&
                 references[i].submission != references[i - 1].submission)
            references[i].submission->shares_digest = references[i - 1].submission->shares_digest =
                true;
    }
    return prefetch;
}

/* The digests in the array `parameter` for which `table` has a row. */
#define SELECT_KNOWN(parameter, table, column)                                                     \
    "SELECT mark FROM (SELECT unnest(CAST(" parameter " AS BIGINT[])) AS mark) AS marks"           \
    " WHERE EXISTS (SELECT FROM " table " WHERE " column " = mark OFFSET 0)"

void prefetch_query_digests(struct batch *batch, struct prefetch *prefetch)
{
    if (!prefetch->references.count)
        return;
    struct db_array digests[DIGEST_KIND_COUNT] = {};
    for (size_t i = 0; i < prefetch->references.count; i++) {
        const struct digest_ref *reference = &prefetch->references.items[i];
        db_array_append(&digests[reference->kind], DB_NUMBER(reference->digest));
    }
    /* clang-format off */
    static const char sql[] =
        SELECT_KNOWN("?1", "operations", "key_mark") " UNION ALL "
        SELECT_KNOWN("?2", "recipients", "name_mark") " UNION ALL "
        SELECT_KNOWN("?2", "aliases", "name_mark") " UNION ALL "
        SELECT_KNOWN("?3", "recipients", "content_mark");
    /* clang-format on */
    prefetch->known_digests =
        db_query_async(batch_get_db(batch), sql, db_array_get_value(&digests[DIGEST_KEY]),
                       db_array_get_value(&digests[DIGEST_IDENTITY]),
                       db_array_get_value(&digests[DIGEST_CONTENT]));
    for (enum digest_kind kind = 0; kind < DIGEST_KIND_COUNT; kind++)
        db_array_destroy(&digests[kind]);
}

struct history_prefetch {
    struct batch *batch;
    const struct prefetch *prefetch;
};

static void look_up_submissions(void *argument)
{
    const struct history_prefetch *context = argument;
    size_t recipient_count = 0;
    for (size_t i = 0; i < context->prefetch->submissions.count; i++) {
        struct submission *submission = context->prefetch->submissions.items[i];
        if (submission->is_new && !approvals_may_exist(context->batch))
            continue;
        if (recipient_count >= MAX_PREFETCHED_RECIPIENTS)
            return;
        recipient_count += submission->recipient_count;
        submit_look_up(context->batch, submission);
    }
}

void prefetch_query_history(struct batch *batch, struct prefetch *prefetch)
{
    for (size_t i = 0; i < prefetch->submissions.count; i++)
        prefetch->submissions.items[i]->is_new = !prefetch->submissions.items[i]->shares_digest;
    while (db_next(&prefetch->known_digests)) {
        struct digest_ref known = {.digest = db_get_integer(&prefetch->known_digests, 0)};
        struct digest_ref *found =
            bsearch(&known, prefetch->references.items, prefetch->references.count, sizeof known,
                    compare_digests);
        if (found)
            found->submission->is_new = false;
    }
    query_cache_prefetch(batch_get_db(batch), look_up_submissions,
                         &(struct history_prefetch){batch, prefetch});
}

void prefetch_destroy(struct prefetch *prefetch)
{
    db_finish(&prefetch->known_digests);
    db_array_destroy(&prefetch->locked_digests);
    array_destroy(&prefetch->references);
    array_destroy(&prefetch->submissions);
}
