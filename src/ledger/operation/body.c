/* Message bodies: in a row, in a file, or where relays share the ledger, in parts. */
#include <sendonce/ledger/body.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <lz4.h>
#include <xxhash.h>
/* Selects AVX2 at run time, which doubles the speed. The checksums are the same. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <sendonce/base/memory.h>
#include <sendonce/base/os.h>

#include "../ledger_state.h"
#include "../store.h"
#include "body.h"
#include "body_files.h"
#include "body_transfer.h"
#include "rows.h"

static constexpr size_t PART_SIZE = (size_t)512 << 10;
/* Writeback starts after each multiple of this size, so that it overlaps with receiving. */
static constexpr int64_t WRITEBACK_SIZE = INT64_C(1) << 20;

/* It bounds the allocation for a damaged `size`. */
static constexpr int64_t MAX_LZ4_RATIO = 256;

struct body_writer {
    struct ledger *ledger;
    int file;
    struct body body;
    XXH3_state_t *checksum;
};

struct body_reader {
    const struct body *body;
    char *data_dir; /* For a file. */
    int file;
    int64_t offset;
    XXH3_state_t *checksum; /* For a file. */
};

static XXH3_state_t *create_checksum(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset(state);
    return state;
}

void body_from_buffer(struct body *body, struct buffer *bytes)
{
    *body = (struct body){
        .size = (int64_t)bytes->length,
        .checksum = (int64_t)XXH3_64bits(bytes->data, bytes->length),
    };
    body->bytes = buffer_detach(bytes);
}

bool body_compress(struct span bytes, struct buffer *block)
{
    size_t capacity = MIN(bytes.length - (bytes.length > 0), BODY_INLINE_LIMIT);
    int length = LZ4_compress_default(bytes.data, buffer_reserve(block, capacity),
                                      (int)bytes.length, (int)capacity);
    buffer_advance(block, (size_t)length);
    return length > 0;
}

/* A row that is shorter than `body->size` is an LZ4 block. */
void body_from_row(struct body *body, struct span row)
{
    if (!row.data || (int64_t)row.length > body->size ||
        body->size > MAX_LZ4_RATIO * (int64_t)row.length)
        return;
    struct buffer bytes = {};
    int size = (int)body->size;
    if (row.length == (size_t)size)
        buffer_append(&bytes, row.data, row.length);
    else if (LZ4_decompress_safe(row.data, buffer_reserve(&bytes, (size_t)size), (int)row.length,
                                 size) == size)
        buffer_advance(&bytes, (size_t)size);
    if (bytes.length == (size_t)size)
        body->bytes = buffer_detach(&bytes);
    buffer_destroy(&bytes);
}

static bool set_store_error(struct error *error)
{
    return error_set(error, "cannot store the message: %s", strerror(errno));
}

struct body_writer *body_writer_open(struct ledger *ledger, struct error *error)
{
    struct body body = {};
    random_hex(BODY_NAME_SIZE / 2, body.file);
    memcpy(body.file, ledger->body_name_prefix, sizeof ledger->body_name_prefix - 1);
    int file = file_create_with_owner(ledger->body_directory, body.file, O_RDWR | O_EXCL);
    if (file < 0) {
        set_store_error(error);
        return nullptr;
    }
    struct body_writer *writer = NEW(struct body_writer);
    *writer = (struct body_writer){ledger, file, body, create_checksum()};
    return writer;
}

bool body_writer_append(struct body_writer *writer, struct span bytes, struct error *error)
{
    XXH3_64bits_update(writer->checksum, bytes.data, bytes.length);
    int64_t start = writer->body.size / WRITEBACK_SIZE * WRITEBACK_SIZE;
    writer->body.size += (int64_t)bytes.length;
    if (!write_all(writer->file, bytes))
        return set_store_error(error);
    int64_t end = writer->body.size / WRITEBACK_SIZE * WRITEBACK_SIZE;
    if (end > start && !writer->ledger->options.url)
        sync_file_range(writer->file, start, end - start, SYNC_FILE_RANGE_WRITE);
    return true;
}

void body_writer_start_sync(const struct body_writer *writer)
{
    if (!writer->ledger->options.url)
        sync_file_range(writer->file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int body_writer_get_descriptor(const struct body_writer *writer)
{
    return writer->file;
}

static void destroy_writer(struct body_writer **writer)
{
    close((*writer)->file);
    XXH3_freeState((*writer)->checksum);
    free(*writer);
    *writer = nullptr;
}

static bool make_durable(const struct body_writer *writer, struct error *error)
{
    if (writer->ledger->options.url)
        return body_upload(writer->ledger, &writer->body, error);
    return (fdatasync(writer->file) == 0 && fsync(writer->ledger->body_directory) == 0) ||
           set_store_error(error);
}

bool body_writer_finish(struct body_writer **writer, struct body *body, struct error *error)
{
    (*writer)->body.checksum = (int64_t)XXH3_64bits_digest((*writer)->checksum);
    if (!make_durable(*writer, error)) {
        body_writer_abort(writer);
        return false;
    }
    *body = (*writer)->body;
    destroy_writer(writer);
    return true;
}

void body_writer_abort(struct body_writer **writer)
{
    if (!*writer)
        return;
    unlinkat((*writer)->ledger->body_directory, (*writer)->body.file, 0);
    destroy_writer(writer);
}

struct body_reader *body_reader_open(const char *data_dir, const struct body *body)
{
    struct body_reader *reader = NEW(struct body_reader);
    reader->body = body;
    reader->file = body->copy > 0 ? body->copy : -1;
    if (body->file[0]) {
        reader->data_dir = string_copy(data_dir);
        reader->checksum = create_checksum();
    }
    return reader;
}

static enum body_read_result report_damage(struct error *error, const char *how)
{
    error_set(error, "the stored message %s", how);
    return BODY_DAMAGED;
}

/* Neither a symbolic link nor a stored name may lead a reader, possibly root, out of the directory.
 */
static int open_file(const struct body_reader *reader)
{
    errno = ENOENT;
    int directory =
        is_valid_body_file_name(reader->body->file) ? body_directory_open(reader->data_dir) : -1;
    if (directory < 0)
        return -1;
    int file =
        openat(directory, reader->body->file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    close(directory);
    return file;
}

static enum body_read_result report_read_error(const struct body_reader *reader,
                                               struct error *error)
{
    error_set(error, "cannot read %s/" BODY_DIRECTORY "/%s: %s", reader->data_dir,
              reader->body->file, strerror(errno));
    return BODY_UNREADABLE;
}

static enum body_read_result read_file(struct body_reader *reader, struct buffer *out,
                                       size_t length, struct error *error)
{
    if (reader->body->copy < 0) {
        error_set(error, "cannot copy the stored message out: %s", strerror(-reader->body->copy));
        return BODY_UNREADABLE;
    }
    if (reader->file < 0 && reader->body->download_from) {
        reader->file = body_download(reader->body->download_from, reader->body, error);
        if (reader->file < 0)
            return BODY_UNREADABLE;
    }
    if (reader->file < 0)
        reader->file = open_file(reader);
    if (reader->file < 0 && (errno == ENOENT || errno == ELOOP))
        return report_damage(error, "is missing");
    char *destination = buffer_reserve(out, length);
    ssize_t read_size =
        reader->file < 0 ? -1 : pread(reader->file, destination, length, reader->offset);
    buffer_advance(out, read_size > 0 ? (size_t)read_size : 0);
    if (read_size < 0)
        return report_read_error(reader, error);
    if (read_size == 0 && length)
        return report_damage(error, "is cut short");
    XXH3_64bits_update(reader->checksum, destination, (size_t)read_size);
    reader->offset += read_size;
    return BODY_MORE;
}

enum body_read_result body_reader_next(struct body_reader *reader, struct buffer *out,
                                       size_t max_count, struct error *error)
{
    const struct body *body = reader->body;
    size_t remaining = (size_t)(body->size - reader->offset);
    size_t length = remaining < max_count ? remaining : max_count;
    if (reader->data_dir) {
        enum body_read_result result = read_file(reader, out, length, error);
        if (result != BODY_MORE)
            return result;
    } else if (body->bytes) {
        buffer_append(out, body->bytes + reader->offset, length);
        reader->offset += (int64_t)length;
    } else {
        return report_damage(error, "is missing");
    }

    if (reader->offset < body->size)
        return BODY_MORE;
    /* A body is seldom read twice, and would evict the ledger's indexes from the page cache. */
    if (reader->data_dir)
        posix_fadvise(reader->file, 0, 0, POSIX_FADV_DONTNEED);
    uint64_t checksum = reader->data_dir ? XXH3_64bits_digest(reader->checksum)
                                         : XXH3_64bits(body->bytes, (size_t)body->size);
    return (int64_t)checksum == body->checksum ? BODY_COMPLETE
                                               : report_damage(error, "has been altered");
}

enum body_read_result body_reader_peek(struct body_reader *reader, int64_t offset, char *out,
                                       size_t length, struct error *error)
{
    if (!reader->data_dir) {
        memcpy(out, reader->body->bytes + offset, length);
        return BODY_MORE;
    }
    ssize_t read_size = pread(reader->file, out, length, offset);
    if (read_size < 0)
        return report_read_error(reader, error);
    return (size_t)read_size == length ? BODY_MORE : report_damage(error, "is cut short");
}

void body_reader_close(struct body_reader **pointer)
{
    struct body_reader *reader = *pointer;
    if (!reader)
        return;
    if (reader->file >= 0 && reader->body->copy <= 0)
        close(reader->file);
    XXH3_freeState(reader->checksum);
    free(reader->data_dir);
    free(reader);
    *pointer = nullptr;
}

enum body_read_result body_store_parts(struct db *db, const char *data_dir, const struct body *body,
                                       struct error *error)
{
    struct body_reader *reader = body_reader_open(data_dir, body);
    struct buffer part = {};
    enum body_read_result result = BODY_MORE;
    for (int number = 0; result == BODY_MORE; number++) {
        buffer_truncate(&part, 0);
        result = body_reader_next(reader, &part, PART_SIZE, error);
        db_write(db, "INSERT INTO body_parts VALUES (?1, ?2, ?3)", DB_TEXT(body->file),
                 DB_NUMBER(number), DB_BLOB(buffer_get_string(&part), part.length));
    }
    buffer_destroy(&part);
    body_reader_close(&reader);
    return result;
}

bool body_rows_are_valid(struct db *db, const struct body *body, const char *file,
                         struct span bytes)
{
    if (!file) {
        struct body loaded = {.size = body->size};
        body_from_row(&loaded, bytes);
        AUTO_FREE char *content = loaded.bytes;
        return content && (int64_t)XXH3_64bits(content, (size_t)body->size) == body->checksum;
    }
    XXH3_state_t *checksum = create_checksum();
    int64_t size = 0;
    struct db_rows rows =
        db_query(db, "SELECT bytes FROM body_parts WHERE file = ?1 ORDER BY part", DB_TEXT(file));
    while (db_next(&rows)) {
        struct span part = db_get_blob(&rows, 0);
        XXH3_64bits_update(checksum, part.data, part.length);
        size += (int64_t)part.length;
    }
    bool is_valid = size == body->size && (int64_t)XXH3_64bits_digest(checksum) == body->checksum;
    XXH3_freeState(checksum);
    return is_valid;
}

void body_store(struct batch *batch, int64_t operation, const struct body *body,
                struct span compressed)
{
    struct db *db = batch_get_db(batch);
    if (!body->file[0]) {
        AUTO_BUFFER block = {};
        struct span row =
            compressed.length ? compressed : (struct span){body->bytes, (size_t)body->size};
        if (!compressed.length && body_compress(row, &block))
            row = buffer_get_span(&block);
        db_write(db, DB_BULK "INSERT INTO bodies VALUES (?1, ?2)", DB_NUMBER(operation),
                 DB_BLOB(row.data, row.length));
    } else if (db->shared) {
        body_keep_upload(batch, body);
    }
}
