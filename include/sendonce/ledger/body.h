/* A stored message: its bytes as received, with CRLF line ends and no dot-stuffing. Small ones are
 * stored in a row. Large ones are files, and the functions on those block, so the event loop leaves
 * them to workers. */
#pragma once

#include <stdint.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/error.h>

/* The largest row. A longer message has one only if it compresses to this size. */
static constexpr size_t BODY_INLINE_LIMIT = (size_t)64 << 10;
static constexpr int BODY_NAME_SIZE = 33;

struct ledger;

struct body {
    char *bytes;               /* Owned. nullptr for a file, or if it is not loaded or not kept. */
    char file[BODY_NAME_SIZE]; /* Empty unless it is a file. */
    int64_t size;
    int64_t checksum;
    int copy; /* A descriptor to read instead of the file; below zero, why there is none. */
    /* If set, the file's bytes are in this ledger's database, and each reader downloads them. */
    struct ledger *download_from;
};

/* Takes over the bytes of a small message. */
void body_from_buffer(struct body *body, struct buffer *bytes);

/* Sets the empty `block` to the compressed row for `bytes`. Returns false if that would be no
 * shorter than `bytes`, or longer than BODY_INLINE_LIMIT. */
bool body_compress(struct span bytes, struct buffer *block);

/* A large message on its way in. One thread at a time may use it. */
struct body_writer;

[[nodiscard]] struct body_writer *body_writer_open(struct ledger *ledger, struct error *error);
[[nodiscard]] bool body_writer_append(struct body_writer *writer, struct span bytes,
                                      struct error *error);
/* Starts writeback of the appended bytes. Only body_writer_finish() waits or reports an error. */
void body_writer_start_sync(const struct body_writer *writer);
/* Open for reading too, until the writer ends. */
int body_writer_get_descriptor(const struct body_writer *writer);
/* Syncs the file and its directory, or uploads it to PostgreSQL, and describes it in `body`. Ends
 * the writer either way. */
[[nodiscard]] bool body_writer_finish(struct body_writer **writer, struct body *body,
                                      struct error *error);
/* Ends the writer and removes its file. */
void body_writer_abort(struct body_writer **writer);

enum body_read_result {
    BODY_MORE,
    BODY_COMPLETE,   /* All was read, and it is what was stored. */
    BODY_DAMAGED,    /* Missing or altered: it must never be sent. */
    BODY_UNREADABLE, /* A transient error, such as descriptor exhaustion. */
};

/* Reads either kind of body in order, and checks it on the way. It blocks only for a file. */
struct body_reader;

/* Borrows `body`. Never fails: faults show at the first read. */
struct body_reader *body_reader_open(const char *data_dir, const struct body *body);
/* Appends up to `most` bytes to `out`. BODY_COMPLETE comes with the last of them. */
[[nodiscard]] enum body_read_result body_reader_next(struct body_reader *reader, struct buffer *out,
                                                     size_t max_count, struct error *error);
/* Copies the `length` bytes at `offset`, without checking them or moving the reader. Call it after
 * a body_reader_next() that succeeded. Returns BODY_MORE on success. */
[[nodiscard]] enum body_read_result body_reader_peek(struct body_reader *reader, int64_t offset,
                                                     char *out, size_t length, struct error *error);
void body_reader_close(struct body_reader **reader);
