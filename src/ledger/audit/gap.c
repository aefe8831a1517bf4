/* Reads gaps in the audit log, and formats and checks their listings. */
#include "gap.h"

#include <inttypes.h>
#include <string.h>

#include "../store.h"

bool gap_find(struct ledger_reader *reader, int64_t seq, struct event_gap *gap)
{
    *gap = (struct event_gap){};
    struct db_rows rows = db_query(reader->db,
                                   "SELECT first_seq, last_seq, chain, listed_by FROM event_gaps"
                                   " WHERE last_seq >= ?1 ORDER BY last_seq LIMIT 1",
                                   DB_NUMBER(seq));
    while (db_next(&rows))
        *gap = (struct event_gap){db_get_integer(&rows, 0), db_get_integer(&rows, 1),
                                  column_get_digest(&rows, 2), db_get_integer(&rows, 3)};
    return gap->last_seq && gap->first_seq <= seq;
}

void gap_append_listing(struct buffer *listing, const struct event_gap *gap,
                        const struct digest *previous_chain)
{
    char hash[2 * DIGEST_SIZE + 1];
    hex_encode(previous_chain->bytes, DIGEST_SIZE, hash);
    buffer_format(listing, "%s[%" PRId64 ",%" PRId64 ",\"%s\"]", listing->length ? "," : "",
                  gap->first_seq, gap->last_seq, hash);
}

enum gap_listing gap_check_listing(struct ledger_reader *reader, const struct event_gap *gap,
                                   const struct digest *previous_chain)
{
    enum gap_listing result = GAP_UNLISTED;
    struct buffer item = {};
    gap_append_listing(&item, gap, previous_chain);
    size_t range_length = strcspn(item.data, "\"") + 1;
    struct db_rows rows = db_query(
        reader->db,
        "SELECT decompress(detail) FROM events WHERE seq = ?1 AND seq > ?2 AND event = 'pruned'",
        DB_NUMBER(gap->listed_by), DB_NUMBER(gap->last_seq));
    while (db_next(&rows)) {
        struct span detail = span_from_string(db_get_text(&rows, 0));
        const char *found = memmem(detail.data, detail.length, item.data, range_length);
        if (found)
            result = strncmp(found, item.data, item.length) == 0 ? GAP_LISTED
                                                                 : GAP_LISTED_WITH_OTHER_HASH;
    }
    buffer_destroy(&item);
    return result;
}
