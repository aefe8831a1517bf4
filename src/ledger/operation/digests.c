/* The keyed digests by which stored mail is matched. */
#include "digests.h"

#include <endian.h>
#include <string.h>

#include <sendonce/mail/header_digests.h>

int64_t compute_key_digest(const struct ledger_reader *reader, const char *client, const char *key)
{
    return key ? compute_keyed_digest(reader, "key", span_from_string(client),
                                      span_from_string(key), "")
               : 0;
}

int64_t compute_identity_digest(const struct ledger_reader *reader, const char *client,
                                const char *key, const char *message_id, const char *address)
{
    if (!key && !message_id)
        return 0;
    return compute_keyed_digest(reader, key ? "named by key" : "named by message-id",
                                span_from_string(client), span_from_string(key ? key : message_id),
                                address);
}

int64_t compute_content_digest(const struct ledger_reader *reader, const char *client,
                               const struct digest *hash, const char *address)
{
    return compute_keyed_digest(reader, "content", span_from_string(client),
                                (struct span){(const char *)hash->bytes, DIGEST_SIZE}, address);
}

int64_t compute_template_digest(const struct ledger_reader *reader, const char *client,
                                const struct digest *template_hash, const char *address)
{
    int64_t recipient_digest = compute_keyed_digest(reader, "recipient", span_from_string(client),
                                                    span_from_string(""), address);
    return (recipient_digest & ~TEMPLATE_DIGEST_CONTENT_BITS) |
           (compute_content_digest(reader, client, template_hash, address) &
            TEMPLATE_DIGEST_CONTENT_BITS);
}

void append_short_digests(const struct ledger_reader *reader, struct span header_digests,
                          struct buffer *out)
{
    uint64_t seed;
    memcpy(&seed, reader->secret.bytes, sizeof seed);
    header_digests_shorten(header_digests, be64toh(seed), out);
}

void column_append_short_digests(const struct ledger_reader *reader, struct db_rows *rows,
                                 int column, int format_column, struct buffer *out)
{
    struct span stored = db_get_blob(rows, column);
    if (db_get_integer(rows, format_column))
        buffer_append(out, stored.data, stored.length);
    else
        append_short_digests(reader, stored, out);
}
