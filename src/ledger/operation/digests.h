/* The keyed digests by which stored mail is matched. Their inputs must never change. */
#pragma once

#include <sendonce/ledger/reader.h>

#include "../db/db.h"

/* Returns 0 if `key` is nullptr. */
int64_t compute_key_digest(const struct ledger_reader *reader, const char *client, const char *key);
/* Returns 0 if both `key` and `message_id` are nullptr. */
int64_t compute_identity_digest(const struct ledger_reader *reader, const char *client,
                                const char *key, const char *message_id, const char *address);
/* Identifies a content hash and recipient for approvals, and for mail stored in format 1. */
int64_t compute_content_digest(const struct ledger_reader *reader, const char *client,
                               const struct digest *hash, const char *address);

/* The other bits of a template digest depend only on the client and address, so all mail to one
 * recipient is one range of the content index. */
static constexpr int64_t TEMPLATE_DIGEST_CONTENT_BITS = 0xffffffff;
/* Identifies a template hash and recipient. It is the value of recipients.content_mark. */
int64_t compute_template_digest(const struct ledger_reader *reader, const char *client,
                                const struct digest *template_hash, const char *address);

/* With operations AS o: true unless the row was stored in format 1, or was rebuilt. */
#define HAS_TEMPLATE_HASH "(o.template_hash IS NOT NULL OR o.format IS NOT NULL)"

/* Appends the short form of `header_digests` under this ledger's secret. */
void append_short_digests(const struct ledger_reader *reader, struct span header_digests,
                          struct buffer *out);
/* Appends the short form of the header digests in `column`. `format_column` is operations.format.
 */
void column_append_short_digests(const struct ledger_reader *reader, struct db_rows *rows,
                                 int column, int format_column, struct buffer *out);
