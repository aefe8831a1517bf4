/* Moves large bodies to and from PostgreSQL, on the calling thread and outside any batch. */
#pragma once

#include <pthread.h>

#include <sendonce/base/array.h>

#include "../batch.h"

/* The connections that no thread is using. */
struct transfer_pool {
    pthread_mutex_t mutex;
    ARRAY(struct db *) idle;
};

void transfer_pool_destroy(struct transfer_pool *pool);

/* Copies the file of `body` into `body_parts`. Its submission then calls one of the next two. */
[[nodiscard]] bool body_upload(struct ledger *ledger, const struct body *body, struct error *error);
void body_keep_upload(struct batch *batch, const struct body *body);
void body_discard_upload(struct batch *batch, const struct body *body);
/* Deletes the uploads whose submission failed, or whose relay stopped. Does nothing on SQLite. */
[[nodiscard]] bool body_remove_expired_uploads(struct ledger *ledger, struct error *error);

/* Returns a temporary file with the parts of `body`, or -1 with `error` set. */
[[nodiscard]] int body_download(struct ledger *ledger, const struct body *body,
                                struct error *error);
/* The same within a reader's transaction. The result goes to `body->copy`. */
void body_fetch(struct ledger_reader *reader, struct body *body);
