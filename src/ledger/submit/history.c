/* Looks up the prior mail that a submission is compared with. */
#include "history.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>
#include <sendonce/policy/message_id.h>

#include "../ledger_state.h"
#include "../operation/digests.h"
#include "../operation/rows.h"
#include "../review/approval.h"
#include "../store.h"

static constexpr int PAGE_ROWS = 8;
/* Up to this many operations after a lookalike's original are scanned for intervening mail. Beyond
 * that, the recipient's range of the content index is scanned instead. */
static constexpr int64_t MAX_SCANNED_OPERATIONS = 256;

/* With recipients AS r and operations AS o. `unconfirmed` is an expression. */
#define HISTORY_COLUMNS(unconfirmed)                                                               \
    "SELECT " COMPARISON_COLUMNS ", o.id, o.message_id, r.operation, r.position, r.status,"        \
    " r.reason, r.changed, r.approval, r.doubt, r.address, r.reuses_id, " unconfirmed
enum history_column {
    COLUMN_ID = COMPARISON_COLUMN_COUNT,
    COLUMN_MESSAGE_ID,
    COLUMN_OPERATION,
    COLUMN_POSITION,
    COLUMN_STATUS,
    COLUMN_REASON,
    COLUMN_CHANGED,
    COLUMN_APPROVAL,
    COLUMN_UNKNOWN_ATTEMPT,
    COLUMN_ADDRESS,
    COLUMN_REUSES_ID,
    COLUMN_UNCONFIRMED,
};

#define WITH_OPERATION " JOIN operations AS o ON o.number = r.operation"
#define WITH_RECIPIENT                                                                             \
    " JOIN recipients AS r ON r.operation = x.operation AND r.position = x.position"
#define NEWEST_OF(table) " ORDER BY " table ".operation DESC LIMIT 8"

static const char by_identity_digest[] =
    HISTORY_COLUMNS("0") " FROM recipients AS r" WITH_OPERATION
                         " WHERE r.name_mark = ?1" NEWEST_OF("r");
static const char by_alias[] =
    HISTORY_COLUMNS("0") " FROM aliases AS x" WITH_RECIPIENT WITH_OPERATION
                         " WHERE x.name_mark = ?1" NEWEST_OF("x");
/* The `+ 0` prevents use of the identity index, which has many rows for this digest. */
static const char by_content_and_identity[] =
    HISTORY_COLUMNS("0") " FROM recipients AS r" WITH_OPERATION
                         " WHERE r.content_mark = ?1 AND r.name_mark + 0 = ?2" NEWEST_OF("r");
static const char by_content[] = HISTORY_COLUMNS("0") " FROM recipients AS r" WITH_OPERATION
                                                      " WHERE r.content_mark = ?1" NEWEST_OF("r");
#define BY_FINGERPRINT                                                                             \
    HISTORY_COLUMNS("0")                                                                           \
    " FROM (SELECT * FROM recipients WHERE content_mark = ?1"                                      \
    " ORDER BY operation DESC LIMIT 1024) AS r" WITH_OPERATION                                     \
    " WHERE coalesce(o.fingerprint_hash, o.hash) = ?2"
static const char by_fingerprint[] = BY_FINGERPRINT NEWEST_OF("r");
static const char by_fingerprint_and_identity[] =
    BY_FINGERPRINT " AND r.name_mark = ?3" NEWEST_OF("r");
static const char by_candidate[] =
    HISTORY_COLUMNS("x.unconfirmed") " FROM suspects AS x" WITH_RECIPIENT WITH_OPERATION
                                     " WHERE x.content_mark = ?1" NEWEST_OF("x");
static const char by_key[] =
    HISTORY_COLUMNS("0") " FROM (SELECT * FROM operations"
                         " WHERE key_mark = ?1 ORDER BY number DESC LIMIT 8) AS o"
                         " JOIN recipients AS r ON r.operation = o.number";

/* A delivered copy is not a loop if it has no later hop and the same sender resubmits it, unless
 * the relay itself is that sender. */
static bool is_looped_copy(const struct submission *submission, const char *id, enum status status)
{
    struct span route = submission->received_values;
    if (!route.length || !memmem(route.data, route.length, id, ID_LENGTH))
        return false;
    char *own = string_format("%s id %s", submission->trace, id);
    bool untouched = route.length >= strlen(own) && memcmp(route.data, own, strlen(own)) == 0;
    free(own);
    return !untouched || status == STATUS_QUEUED;
}

static void read_prior(const struct history_query *query, struct db_rows *rows, bool same_identity,
                       struct prior_recipient *prior, struct recipient_ref *original)
{
    const struct ledger_reader *reader = query->batch->reader;
    enum content_match match = comparison_match_row(query, rows);
    const char *message_id = db_get_text(rows, COLUMN_MESSAGE_ID);
    *original = (struct recipient_ref){
        .operation = db_get_integer(rows, COLUMN_OPERATION),
        .position = (size_t)db_get_integer(rows, COLUMN_POSITION),
        .state = column_get_state(rows, COLUMN_STATUS),
        .changed = db_get_integer(rows, COLUMN_CHANGED),
        /* An approval covers one content hash, so a regenerated retry cannot inherit it. */
        .approval = match == CONTENT_SAME_HASH ? db_get_integer(rows, COLUMN_APPROVAL) : 0,
        .is_regenerated = match == CONTENT_SAME_FINGERPRINT,
        .same_template = match <= CONTENT_SAME_TEMPLATE,
    };
    strncpy(original->id, db_get_text(rows, COLUMN_ID), ID_LENGTH);
    *prior = (struct prior_recipient){
        .state = original->state,
        .age_ms = batch_get_time(query->batch) - original->changed,
        .system_age_ms = reader->metadata.wall - reader_to_wall_time(reader, original->changed),
        .same_identity = same_identity,
        .same_content = match <= CONTENT_SAME_FINGERPRINT,
        .same_template = original->same_template,
        .shows_id_reuse =
            same_identity && (match == CONTENT_UNRELATED || db_get_integer(rows, COLUMN_REUSES_ID)),
        .has_chosen_id = message_id && !message_id_is_generated(message_id),
        .had_unknown_attempt = db_get_integer(rows, COLUMN_UNKNOWN_ATTEMPT),
        .is_erased = !*db_get_text(rows, COLUMN_ADDRESS),
        .unconfirmed = db_get_integer(rows, COLUMN_UNCONFIRMED),
    };
    prior->is_looped = is_looped_copy(query->submission, original->id, prior->state.status);
    if (original->approval && prior->state.status == STATUS_FAILED)
        prior->approved = approval_is_live(query->batch, original->approval);
}

/* Returns how many it found. */
static size_t collect_rows(const struct history_query *query, struct db_rows rows,
                           bool same_identity, struct history_matches *matches)
{
    size_t before = matches->count;
    for (; matches->count < MAX_HISTORY_MATCHES && db_next(&rows); matches->count++)
        read_prior(query, &rows, same_identity, &matches->prior[matches->count],
                   &matches->references[matches->count]);
    db_finish(&rows);
    return matches->count - before;
}

/* A full page may hide an older candidate that still applies. So expired candidates on the page are
 * deleted, and it is read again. */
static void collect_candidates(const struct history_query *query, struct db_value digest,
                               struct history_matches *matches)
{
    struct db *db = batch_get_db(query->batch);
    size_t start = matches->count;
    for (bool should_reread = true; should_reread;) {
        matches->count = start;
        if (collect_rows(query, db_query(db, by_candidate, digest), false, matches) < PAGE_ROWS)
            return;
        should_reread = false;
        for (size_t i = start; i < matches->count; i++) {
            struct state state = matches->prior[i].state;
            bool is_draft = state.status == STATUS_HELD && state.reason == REASON_UNAPPROVED;
            if (is_draft ||
                dedup_can_have_lookalikes(query->submission->policy, &matches->prior[i]))
                continue;
            db_write(db,
                     "DELETE FROM suspects"
                     " WHERE content_mark = ?1 AND operation = ?2 AND position = ?3",
                     digest, DB_NUMBER(matches->references[i].operation),
                     DB_NUMBER(matches->references[i].position));
            should_reread = true;
        }
        if (should_reread)
            query_cache_evict(db, by_candidate, digest);
    }
}

/* Returns true if the last `row_count` of `matches` are a full page of other variants of the
 * template, which may hide an older copy of the submission. */
static bool page_may_hide_copy(const struct history_matches *matches, size_t row_count)
{
    for (size_t i = matches->count - row_count; i < matches->count; i++)
        if (matches->prior[i].same_content)
            return false;
    return row_count == PAGE_ROWS;
}

/* Returns true if a copy older than the last of `matches` must stop a lookalike, although different
 * mail followed that copy. */
static bool needs_older_copy(const struct policy *policy, const struct history_matches *matches)
{
    return (policy->lookalikes == POLICY_SUPPRESS || policy->lookalikes == POLICY_HOLD ||
            policy->approval_required) &&
           dedup_can_have_lookalikes(policy, &matches->prior[matches->count - 1]);
}

/* `content_mark` is a template digest, or a content digest to find format 1 rows. */
static void find_content(const struct history_query *query, int64_t content_mark,
                         const struct digest *fingerprint, int64_t truncated_identity,
                         struct history_matches *matches)
{
    struct db *db = batch_get_db(query->batch);
    struct db_value digest = DB_NUMBER(content_mark);
    struct db_value hash = DB_BLOB(fingerprint->bytes, DIGEST_SIZE);
    if (truncated_identity) {
        struct db_value identity = DB_NUMBER(truncated_identity);
        size_t row_count = collect_rows(
            query, db_query(db, by_content_and_identity, digest, identity), true, matches);
        if (page_may_hide_copy(matches, row_count))
            collect_rows(query, db_query(db, by_fingerprint_and_identity, digest, hash, identity),
                         true, matches);
    }
    if (query->submission->key)
        return;
    size_t row_count = collect_rows(query, db_query(db, by_content, digest), false, matches);
    if (page_may_hide_copy(matches, row_count) &&
        needs_older_copy(query->submission->policy, matches))
        collect_rows(query, db_query(db, by_fingerprint, digest, hash), false, matches);
    if (row_count || query_cache_is_incomplete(db))
        collect_candidates(query, digest, matches);
}

static void find_format_1_content(const struct history_query *query,
                                  const struct content_hashes *hashes, const char *address,
                                  int64_t truncated_identity, struct history_matches *matches)
{
    if (query->batch->ledger->ignore_lists.has_format_1_mail)
        find_content(query,
                     compute_content_digest(query->batch->reader, query->submission->client,
                                            &hashes->content, address),
                     &hashes->content, truncated_identity, matches);
}

static void find_content_under(const struct history_query *query, const char *ignored,
                               const char *address, int64_t truncated_identity,
                               struct history_matches *matches)
{
    const struct submission *submission = query->submission;
    if (strcmp(ignored, submission->policy->ignore_headers) == 0)
        return;
    struct content_hashes hashes = content_hashes_compute(submission->digests, ignored);
    find_content(query,
                 compute_template_digest(query->batch->reader, submission->client,
                                         &hashes.template_hash, address),
                 &hashes.fingerprint, truncated_identity, matches);
    find_format_1_content(query, &hashes, address, truncated_identity, matches);
}

static bool is_proved_repeat(const struct history_query *query,
                             const struct history_matches *matches)
{
    struct dedup_input input = {.has_key = true, .approved = true};
    return dedup_evaluate_recipient(query->submission->policy, input, matches->prior,
                                    matches->count)
               .relation == RELATION_IDENTITY;
}

void history_find(const struct history_query *query, int64_t identity_digest,
                  int64_t template_digest, const char *address, struct history_matches *matches)
{
    const struct ledger *ledger = query->batch->ledger;
    struct db *db = batch_get_db(query->batch);
    int64_t truncated_identity = 0;
    if (identity_digest &&
        collect_rows(query, db_query(db, by_identity_digest, DB_NUMBER(identity_digest)), true,
                     matches) == PAGE_ROWS)
        truncated_identity = identity_digest;
    if (is_proved_repeat(query, matches))
        return;
    if (identity_digest && !query->submission->key)
        collect_rows(query, db_query(db, by_alias, DB_NUMBER(identity_digest)), true, matches);

    find_content(query, template_digest, &query->hashes.fingerprint, truncated_identity, matches);
    find_format_1_content(query, &query->hashes, address, truncated_identity, matches);
    find_content_under(query, "", address, truncated_identity, matches);
    for (size_t i = 0; i < ledger->ignore_lists.count; i++)
        if (strcmp(ledger->ignore_lists.items[i].client, query->submission->client) == 0)
            find_content_under(query, ledger->ignore_lists.items[i].ignored, address,
                               truncated_identity, matches);
}

void history_find_unrepaired(const struct history_query *query, int64_t identity_digest,
                             const char *address, struct history_matches *matches)
{
    const struct submission *submission = query->submission;
    const struct unrepaired_message *unrepaired = submission->unrepaired;
    int64_t content_digest = compute_content_digest(query->batch->reader, submission->client,
                                                    &query->hashes.content, address);
    bool is_identity_hashed = submission->key
                                  ? !unrepaired->has_key
                                  : submission->message_id && !unrepaired->has_message_id;
    matches->count = 0;
    /* Such mail was stored without its key or Message-ID, but an equal hash proves them equal. */
    if (is_identity_hashed)
        collect_rows(query,
                     db_query(batch_get_db(query->batch), by_content, DB_NUMBER(content_digest)),
                     true, matches);
    else
        find_content(query, content_digest, &query->hashes.content, identity_digest, matches);
    /* sendmail supplies its own digests, so a match must not pass on an approval. */
    for (size_t i = 0; i < matches->count; i++) {
        matches->prior[i].approved = false;
        matches->references[i].approval = 0;
    }
}

enum key_history history_match_key(const struct history_query *query, int64_t key_digest,
                                   struct recipient_ref *conflict)
{
    enum key_history history = KEY_IS_NEW;
    struct db_rows rows = db_query(batch_get_db(query->batch), by_key, DB_NUMBER(key_digest));
    while (db_next(&rows)) {
        struct prior_recipient prior;
        struct recipient_ref original;
        read_prior(query, &rows, true, &prior, &original);
        enum key_match match = dedup_match_key(query->submission->policy, &prior);
        if (match == KEY_MATCHES) {
            db_finish(&rows);
            return KEY_IS_KNOWN;
        }
        /* Report the operation that first used the key, not a later conflicting one. */
        if (match == KEY_CONFLICTS &&
            (history != KEY_IS_IN_CONFLICT || original.operation < conflict->operation))
            *conflict = original;
        if (history != KEY_IS_IN_CONFLICT)
            history = match == KEY_CONFLICTS ? KEY_IS_IN_CONFLICT : KEY_IS_KNOWN;
    }
    return history;
}

/* Since ?8 is the last operation, no cached result is used after another has been stored. */
#define INTERVENING_MAIL(range)                                                                    \
    "SELECT r.operation FROM recipients AS r CROSS JOIN operations AS o WHERE " range              \
    " AND o.number = r.operation + 0 AND lower(r.address) = lower(?2) AND o.client = ?3"           \
    " AND lower(o.sender) LIKE lower(?4) ESCAPE '!'"                                               \
    " AND r.status NOT IN ('discarded', 'rejected') AND r.operation + 0 <= ?8"                     \
    " AND coalesce(o.fingerprint_hash, o.hash) <> ?5 LIMIT 1"

/* Appends a LIKE pattern that matches `sender` with any subaddress, if it has one. VERP senders
 * such as bounce+17@example.com change it for each message. */
static void append_sender_pattern(struct buffer *pattern, const char *sender)
{
    const char *domain = strrchr(sender, '@');
    for (const char *byte = sender; *byte; byte++) {
        if (byte_is_in_set(*byte, "%_!"))
            buffer_append_byte(pattern, '!');
        buffer_append_byte(pattern, *byte);
        if (*byte == '+' && domain && byte < domain) {
            buffer_append_byte(pattern, '%');
            byte = domain - 1;
        }
    }
}

bool history_has_intervening_mail(const struct history_query *query, int64_t template_digest,
                                  const char *address, const struct history_matches *matches)
{
    const struct submission *submission = query->submission;
    int64_t newest_copy = 0;
    for (size_t i = 0; i < matches->count; i++)
        if (matches->prior[i].same_content && matches->references[i].operation > newest_copy &&
            dedup_can_have_lookalikes(submission->policy, &matches->prior[i]))
            newest_copy = matches->references[i].operation;

    int64_t last_operation = query->batch->reader->metadata.operation;
    if (newest_copy == last_operation)
        return false;
    bool is_near = last_operation - newest_copy <= MAX_SCANNED_OPERATIONS;
    AUTO_BUFFER sender_pattern = {};
    append_sender_pattern(&sender_pattern, submission->sender);
    /* The `+ 0` prevents use of the primary key. */
    return db_query_number(
        batch_get_db(query->batch),
        is_near ? INTERVENING_MAIL("r.operation BETWEEN ?6 AND ?7 AND r.operation + 0 > ?1")
                : INTERVENING_MAIL("r.content_mark BETWEEN ?6 AND ?7 AND r.operation + 0 > ?1"),
        DB_NUMBER(newest_copy), DB_TEXT(address), DB_TEXT(submission->client),
        DB_TEXT(buffer_get_string(&sender_pattern)),
        DB_BLOB(query->hashes.fingerprint.bytes, DIGEST_SIZE),
        DB_NUMBER(is_near ? newest_copy : template_digest & ~TEMPLATE_DIGEST_CONTENT_BITS),
        DB_NUMBER(is_near ? last_operation : template_digest | TEMPLATE_DIGEST_CONTENT_BITS),
        DB_NUMBER(last_operation));
}
