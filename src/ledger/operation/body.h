/* Stores and loads bodies in the database. */
#pragma once

#include "../batch.h"

/* Copies a body file into `body_parts`. */
enum body_read_result body_store_parts(struct db *db, const char *data_dir, const struct body *body,
                                       struct error *error);
/* Stores a new operation's body. `compressed` is from body_compress(), or empty. */
void body_store(struct batch *batch, int64_t operation, const struct body *body,
                struct span compressed);
/* Sets an inline body's `bytes` from `row`, unless that is missing, invalid or of the wrong size.
 */
void body_from_row(struct body *body, struct span row);
/* Returns true if the parts of `file`, or `bytes` if `file` is nullptr, have the size and checksum
 * of `body`. */
bool body_rows_are_valid(struct db *db, const struct body *body, const char *file,
                         struct span bytes);
