/* Compares a submission's content with that of a stored operation. */
#pragma once

#include <sendonce/ledger/submit.h>
#include <sendonce/policy/dedup.h>

#include "../batch.h"

/* A message's hashes under one ignore list, from the strictest to the loosest. */
struct content_hashes {
    struct digest content;
    struct digest fingerprint;
    struct digest template_hash;
};

struct content_hashes content_hashes_compute(const struct mail_digests *digests,
                                             const char *ignored);

/* A submission being evaluated. */
struct history_query {
    struct batch *batch;
    const struct submission *submission;
    struct content_hashes hashes;
};

/* Identifies a stored recipient. */
struct recipient_ref {
    int64_t operation;
    size_t position;
    char id[ID_SIZE];
    struct state state;
    int64_t changed;
    int64_t approval;    /* 0 unless it has the submission's content hash. */
    bool is_regenerated; /* It has the submission's fingerprint, but not its content hash. */
    bool same_template;
};

/* With operations AS o. A result set for comparison_match_row() starts with these columns. */
#define COMPARISON_COLUMNS                                                                         \
    "o.ignored, o.subject, o.hash, coalesce(o.fingerprint_hash, o.hash),"                          \
    " coalesce(o.template_hash, o.hash), o.header_digests,"                                        \
    " coalesce(o.fingerprint_digests, o.header_digests), o.format"
static constexpr int COMPARISON_COLUMN_COUNT = 8;

/* From the closest match to none. */
enum content_match {
    CONTENT_SAME_HASH,
    CONTENT_SAME_FINGERPRINT,
    CONTENT_SAME_TEMPLATE,
    CONTENT_DIFFERENT,
    CONTENT_UNRELATED, /* Both the subject and the body differ. */
};

enum content_match comparison_match_row(const struct history_query *query, struct db_rows *rows);

/* Appends what differs between the submission and `original`, such as "body, subject". */
void comparison_append_differences(const struct history_query *query,
                                   const struct recipient_ref *original,
                                   struct buffer *differences);
