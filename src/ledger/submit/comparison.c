/* Compares a submission's content with that of a stored operation. */
#include "comparison.h"

#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>
#include <sendonce/mail/header_digests.h>

#include "../operation/digests.h"
#include "../store.h"

static constexpr size_t MAX_ATTACHMENT_NAME_BYTES = 80;

/* The indexes of COMPARISON_COLUMNS, and of those that comparison_append_differences() adds. */
enum comparison_column {
    COLUMN_IGNORED,
    COLUMN_SUBJECT,
    COLUMN_HASH,
    COLUMN_FINGERPRINT_HASH,
    COLUMN_TEMPLATE_HASH,
    COLUMN_HEADER_DIGESTS,
    COLUMN_FINGERPRINT_DIGESTS,
    COLUMN_FORMAT,
    COLUMN_ATTACHMENTS,
    COLUMN_HAS_TEMPLATE_HASH,
};
static_assert(COLUMN_ATTACHMENTS == COMPARISON_COLUMN_COUNT);

struct content_hashes content_hashes_compute(const struct mail_digests *digests,
                                             const char *ignored)
{
    struct content_hashes hashes;
    hashes.content =
        header_digests_compute_hash(buffer_get_span(&digests->header_digests), ignored);
    hashes.fingerprint =
        digests->fingerprint.length
            ? header_digests_compute_hash(mail_digests_get_fingerprint(digests), ignored)
            : hashes.content;
    hashes.template_hash =
        digests->template_digests.length
            ? header_digests_compute_hash(mail_digests_get_template(digests), ignored)
            : hashes.fingerprint;
    return hashes;
}

/* A stored and a submitted list of header digests, in the short form. */
struct digest_lists {
    struct buffer stored;
    struct buffer submitted;
};

static struct digest_lists read_digest_lists(const struct history_query *query,
                                             struct db_rows *rows, enum comparison_column column,
                                             struct span submitted)
{
    struct digest_lists lists = {};
    column_append_short_digests(query->batch->reader, rows, (int)column, COLUMN_FORMAT,
                                &lists.stored);
    append_short_digests(query->batch->reader, submitted, &lists.submitted);
    return lists;
}

static void destroy_digest_lists(struct digest_lists *lists)
{
    buffer_destroy(&lists->stored);
    buffer_destroy(&lists->submitted);
}

/* Compares under both ignore lists, so that a change of list makes no retry look different. */
static bool digests_differ(const struct history_query *query, struct db_rows *rows,
                           enum comparison_column column, struct span submitted,
                           struct buffer *differences)
{
    [[gnu::cleanup(destroy_digest_lists)]] struct digest_lists lists =
        read_digest_lists(query, rows, column, submitted);
    if (lists.stored.length < SHORT_DIGEST_SIZE) {
        if (differences)
            buffer_append_string(differences, "content");
        return true;
    }
    AUTO_FREE char *both = string_format("%s %s", db_get_text(rows, COLUMN_IGNORED),
                                         query->submission->policy->ignore_headers);
    return short_digests_differ(buffer_get_span(&lists.stored), buffer_get_span(&lists.submitted),
                                both, differences);
}

/* A list of digests starts with the digest of the body. */
static bool has_same_body(const struct history_query *query, struct db_rows *rows,
                          struct span fingerprint)
{
    [[gnu::cleanup(destroy_digest_lists)]] struct digest_lists lists =
        read_digest_lists(query, rows, COLUMN_FINGERPRINT_DIGESTS, fingerprint);
    return span_equal(span_prefix(buffer_get_span(&lists.stored), SHORT_DIGEST_SIZE),
                      span_prefix(buffer_get_span(&lists.submitted), SHORT_DIGEST_SIZE));
}

static bool column_equals(struct db_rows *rows, enum comparison_column column,
                          const struct digest *hash)
{
    struct digest stored = column_get_digest(rows, column);
    return digest_equal(&stored, hash);
}

enum content_match comparison_match_row(const struct history_query *query, struct db_rows *rows)
{
    const struct submission *submission = query->submission;
    const char *ignored = db_get_text(rows, COLUMN_IGNORED);
    bool lists_differ = strcmp(ignored, submission->policy->ignore_headers) != 0;
    struct content_hashes hashes =
        lists_differ ? content_hashes_compute(submission->digests, ignored) : query->hashes;
    struct span header_digests = buffer_get_span(&submission->digests->header_digests);
    struct span fingerprint = mail_digests_get_fingerprint(submission->digests);

    if (column_equals(rows, COLUMN_HASH, &hashes.content) ||
        (lists_differ &&
         !digests_differ(query, rows, COLUMN_HEADER_DIGESTS, header_digests, nullptr)))
        return CONTENT_SAME_HASH;
    if (column_equals(rows, COLUMN_FINGERPRINT_HASH, &hashes.fingerprint) ||
        (lists_differ &&
         !digests_differ(query, rows, COLUMN_FINGERPRINT_DIGESTS, fingerprint, nullptr)))
        return CONTENT_SAME_FINGERPRINT;
    if (column_equals(rows, COLUMN_TEMPLATE_HASH, &hashes.template_hash))
        return CONTENT_SAME_TEMPLATE;

    return strcmp(db_get_text(rows, COLUMN_SUBJECT), submission->subject) == 0 ||
                   has_same_body(query, rows, fingerprint)
               ? CONTENT_DIFFERENT
               : CONTENT_UNRELATED;
}

static void append_attachment_name(const struct history_query *query, struct span stored_list,
                                   struct buffer *differences)
{
    AUTO_BUFFER name = {};
    if (!attachment_lists_find_difference(
            stored_list, buffer_get_span(&query->submission->digests->attachments), &name))
        return;
    const char *text = buffer_get_string(&name);
    size_t length = strnlen(text, MAX_ATTACHMENT_NAME_BYTES);
    while (byte_is_utf8_continuation(text[length]))
        length--;
    buffer_format(differences, "%sattachment \"%.*s\"", differences->length ? ", " : "",
                  (int)length, text);
}

void comparison_append_differences(const struct history_query *query,
                                   const struct recipient_ref *original, struct buffer *differences)
{
    if (original->same_template) {
        buffer_append_string(differences, "link targets or timestamps");
        return;
    }
    const struct mail_digests *digests = query->submission->digests;
    struct db_rows rows = db_query(batch_get_db(query->batch),
                                   "SELECT " COMPARISON_COLUMNS ", o.attachments,"
                                   " CASE WHEN " HAS_TEMPLATE_HASH " THEN 1 END"
                                   " FROM operations AS o WHERE o.number = ?1",
                                   DB_NUMBER(original->operation));
    while (db_next(&rows)) {
        /* A format 1 row has no fingerprint or attachment list, and erasure removes both. */
        bool has_fingerprint = db_get_integer(&rows, COLUMN_HAS_TEMPLATE_HASH) &&
                               db_get_blob(&rows, COLUMN_FINGERPRINT_DIGESTS).length;
        digests_differ(query, &rows, COLUMN_FINGERPRINT_DIGESTS,
                       has_fingerprint ? mail_digests_get_fingerprint(digests)
                                       : buffer_get_span(&digests->header_digests),
                       differences);
        if (has_fingerprint)
            append_attachment_name(query, db_get_blob(&rows, COLUMN_ATTACHMENTS), differences);
    }
}
