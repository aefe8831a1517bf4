/* Operations as rows, for the statements that read or write them whole. */
#pragma once

#include "../db/db.h"

#include <sendonce/ledger/operation.h>

/* With operations AS o, recipients AS r and queue AS q. There is a row for each recipient. */
#define OPERATION_COLUMNS                                                                          \
    "o.number, o.id, o.created, o.client, o.upstream, o.sender, o.subject, o.message_id, o.key,"   \
    " o.trace, o.hash, o.eight_bit, o.utf8, o.lookalike, o.original, o.repeats, o.size,"           \
    " o.checksum, o.file, q.relay, r.position, r.address, r.status, r.reason, r.changed,"          \
    " r.version, r.attempt, r.doubt, r.releases, r.approval, r.note, o.recipient_count,"           \
    " o.dsn, r.dsn,"                                                                               \
    " r.reported_kinds,"                                                                           \
    " o.long_lines,"                                                                               \
    " o.header_recipients, r.keyed_attempt, o.assignee, o.revision"
static constexpr int OPERATION_COLUMN_COUNT = 40;

/* Adds the row's recipient to `operation`, which it makes first if that is nullptr. */
struct operation *operation_read_row(struct db_rows *rows, struct operation *operation);
/* Returns false if an outer join found no `recipients` row. */
bool operation_row_has_recipient(struct db_rows *rows);
/* Call it after the last row. */
void operation_read_end(struct operation *operation);

/* Fails `db` with a data error if `operation` is nullptr or has lost its last recipients. */
void operation_check_complete(struct db *db, const struct operation *operation);
/* operation_get_state() without `sending`. */
struct state operation_get_stored_state(const struct operation *operation);
/* Returns a deep copy. `source` may not have a descriptor in `body.copy`. */
struct operation *operation_copy(const struct operation *source);
bool recipient_awaits_resend(const struct recipient *recipient);

/* Reads a status and, in the next column, a reason. */
struct state column_get_state(struct db_rows *rows, int column);
