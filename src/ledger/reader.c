/* Connections to the ledger, its metadata row, and keyed digests. */
#include <sendonce/ledger/reader.h>

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/os.h>
#include <sendonce/base/text.h>

#include "clock.h"
#include "data_directory.h"
#include "db/driver.h"
#include "db/newest_version.h"
#include "db/schema.h"
#include "store.h"

#define HEAD_COLUMNS                                                                               \
    "operation, seq, chain, wall, clock, approvals_until, relay, generation, standing,"            \
    " boot, uptime, version, secret"

struct digest column_get_digest(struct db_rows *rows, int column)
{
    struct digest digest = {};
    struct span bytes = db_get_blob(rows, column);
    if (bytes.length == DIGEST_SIZE)
        memcpy(digest.bytes, bytes.data, DIGEST_SIZE);
    return digest;
}

struct db_rows reader_query_metadata(struct ledger_reader *reader)
{
    return db_query_async(reader->db, "SELECT " HEAD_COLUMNS POSTGRESQL_ONLY(
                                          ", " SERVER_TIME) " FROM head" NEWEST_VERSION("clock"));
}

void reader_load_metadata(struct ledger_reader *reader)
{
    reader_read_metadata(reader, reader_query_metadata(reader));
}

void reader_read_metadata(struct ledger_reader *reader, struct db_rows rows)
{
    if (!db_next(&rows)) {
        db_fail(reader->db, "the ledger's head row is missing. Restore a backup");
        return;
    }
    struct digest secret = column_get_digest(&rows, 12);
    if (!schema_is_current(db_get_integer(&rows, 11)) || !digest_equal(&secret, &reader->secret))
        db_fail(reader->db, "the ledger was replaced or upgraded while this process had it open");
    struct span mode = span_from_string(db_get_text(&rows, 8));
    reader->metadata = (struct ledger_metadata){
        .operation = db_get_integer(&rows, 0),
        .seq = db_get_integer(&rows, 1),
        .chain = column_get_digest(&rows, 2),
        .wall = reader->db->shared ? db_get_integer(&rows, 13) : clock_wall_ms(),
        .stored = {.wall = db_get_integer(&rows, 3),
                   .clock = db_get_integer(&rows, 4),
                   .boot_id = db_get_integer(&rows, 9),
                   .uptime_ms = db_get_integer(&rows, 10)},
        .approvals_until = db_get_integer(&rows, 5),
        .relay = db_get_integer(&rows, 6),
        .generation = db_get_integer(&rows, 7),
        .mode = span_equal_ignore_case(mode, "live")     ? LEDGER_MODE_LIVE
                : span_equal_ignore_case(mode, "backup") ? LEDGER_MODE_BACKUP
                                                         : LEDGER_MODE_RETIRED,
    };
    db_finish(&rows);
    reader_advance_clock(reader);
}

/* SQLite would create the file as root. Its side files inherit this file's owner. */
static void create_database_file(const char *data_dir)
{
    int directory = open(data_dir, O_PATH | O_CLOEXEC);
    struct stat status;
    int file = directory >= 0 && fstat(directory, &status) == 0 && geteuid() != status.st_uid
                   ? file_create_with_owner(directory, LEDGER_FILE, O_WRONLY | O_EXCL)
                   : -1;
    if (file >= 0)
        close(file);
    if (directory >= 0)
        close(directory);
}

/* Opening an empty file, even to read it, would delete its write-ahead log. */
static bool is_missing_or_empty(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

struct db *database_open(const struct ledger_options *options, bool writing, struct error *error)
{
    if (options->url) {
#ifdef HAVE_POSTGRESQL
        return postgresql_open(options, error);
#else
        error_set(error, "`ledger` names PostgreSQL, but this sendonce was built without libpq");
        return nullptr;
#endif
    }
    char *path = string_format("%s/" LEDGER_FILE, options->data_dir);
    struct db *db = nullptr;
    if (writing)
        create_database_file(options->data_dir);
    if (!writing && is_missing_or_empty(path))
        db = sqlite_open(nullptr, true, error);
    else if (writing || access(path, R_OK) == 0)
        db = sqlite_open(path, writing, error);
    else
        error_set(error, "cannot read %s: %s. Run this as the relay's user", path, strerror(errno));
    free(path);
    return db;
}

static bool prefix_ledger_error(const struct ledger_options *options, struct error *error)
{
    return error_set(error, "cannot use the ledger in %s: %s",
                     options->url ? "PostgreSQL" : options->data_dir, error->text);
}

/* Without the schema and the `head` row, `backup` cannot salvage anything either. */
static void append_restore_advice(const struct db *db, struct error *error)
{
    if (db->has_corrupt_page)
        error_set(
            error,
            "%s. Its header, schema or `head` row is corrupt, so it cannot be salvaged. "
            "Move the data directory aside, and run `sendonce restore FILE` with an earlier backup",
            error->text);
}

static struct digest load_secret(struct db *db)
{
    struct digest secret = {};
    struct db_rows rows = db_query(db, "SELECT secret FROM head");
    while (db_next(&rows))
        secret = column_get_digest(&rows, 0);
    return secret;
}

/* Takes ownership of `db`. With `migrate`, first upgrades the schema. */
static struct ledger_reader *create_reader(struct db *db, const struct ledger_options *options,
                                           bool migrate, struct error *error)
{
    if (!db)
        return nullptr;
    struct ledger_reader *reader = NEW(struct ledger_reader);
    reader->db = db;
    reader->data_dir = string_copy(options->data_dir);

    db_begin(db, migrate);
    if (migrate)
        schema_migrate(db);
    reader->secret = load_secret(db);
    reader->id_permutation_key = (uint64_t)compute_keyed_digest(reader, "ids", span_from_string(""),
                                                                span_from_string(""), "");
    reader_load_metadata(reader);
    if (!db_end(db, error)) {
        prefix_ledger_error(options, error);
        reader_close(&reader);
    }
    return reader;
}

bool ledger_is_missing(const struct ledger_options *options)
{
    char *path = string_format("%s/" LEDGER_FILE, options->data_dir);
    bool missing = !options->url && access(path, F_OK) != 0 && errno == ENOENT;
    free(path);
    return missing && !data_directory_had_ledger(options->data_dir);
}

static bool has_side_file(const struct ledger_options *options, const char *suffix)
{
    char *path = string_format("%s/" LEDGER_FILE "%s", options->data_dir, suffix);
    bool found = !options->url && access(path, F_OK) == 0;
    free(path);
    return found;
}

/* Even a reader creates SQLite's -wal and -shm files, unless it opens the database as immutable.
 * That is valid only without a WAL; with one, the files exist, and open_and_get_version() rejects
 * it. */
bool check_data_dir_format(const struct ledger_options *options, struct error *error)
{
    if (options->url || has_side_file(options, "-wal"))
        return true;
    struct buffer uri = {};
    buffer_append_string(&uri, "file:");
    for (const char *at = options->data_dir; *at; at++)
        buffer_format(&uri, "%%%02x", (unsigned char)*at);
    buffer_append_string(&uri, "/" LEDGER_FILE "?immutable=1");
    struct db *db = sqlite_open(uri.data, false, &(struct error){});
    bool newer = db && schema_is_newer(schema_get_version(db)) && db_has_failed(db, error);
    db_close(&db);
    buffer_destroy(&uri);
    return !newer || prefix_ledger_error(options, error);
}

/* Opens the database read-only and sets `*version` to its schema version. Fails unless it is the
 * ledger that the data directory belongs to. */
static struct db *open_and_get_version(const struct ledger_options *options, int64_t *version,
                                       struct error *error)
{
    struct db *db = database_open(options, false, error);
    if (!db)
        return nullptr;
    db_begin(db, false);
    *version = schema_get_version(db);
    struct digest secret = *version ? load_secret(db) : (struct digest){};
    if (!db_end(db, error) ||
        !data_directory_check_ledger(options, *version ? &secret : nullptr, error)) {
        prefix_ledger_error(options, error);
        append_restore_advice(db, error);
        db_close(&db);
    }
    return db;
}

bool ledger_has_older_format(const struct ledger_options *options)
{
    int64_t version = 0;
    struct error ignored;
    struct db *db = check_data_dir_format(options, &ignored)
                        ? open_and_get_version(options, &version, &ignored)
                        : nullptr;
    bool is_older = db && version && !schema_is_current(version);
    db_close(&db);
    return is_older;
}

struct ledger_reader *reader_open(const struct ledger_options *options, struct error *error)
{
    int64_t version = 0;
    struct db *db = check_data_dir_format(options, error)
                        ? open_and_get_version(options, &version, error)
                        : nullptr;
    if (!db || schema_is_current(version))
        return create_reader(db, options, false, error);
    db_close(&db);
    if (version == 0)
        return create_reader(sqlite_open(nullptr, true, error), options, true, error);
    error_set(error, "it is in an older format. Start `sendonce serve` once to upgrade it");
    prefix_ledger_error(options, error);
    return nullptr;
}

/* A crash while SQLite first enables WAL mode leaves a journal that only a writer can roll back.
 * Until then the file cannot be read. */
struct ledger_reader *reader_open_writable(const struct ledger_options *options,
                                           struct error *error)
{
    if (!has_side_file(options, "-journal")) {
        int64_t version = 0;
        struct db *db = open_and_get_version(options, &version, error);
        if (!db)
            return nullptr;
        db_close(&db);
    }
    return create_reader(database_open(options, true, error), options, true, error);
}

struct ledger_reader *reader_open_copy(struct db *db, const char *name, struct error *error)
{
    return create_reader(db, &(struct ledger_options){.data_dir = name}, true, error);
}

void reader_close(struct ledger_reader **reader)
{
    if (!*reader)
        return;
    db_close(&(*reader)->db);
    array_destroy(&(*reader)->clock_gaps);
    free((*reader)->data_dir);
    free(*reader);
    *reader = nullptr;
}

void reader_begin(struct ledger_reader *reader)
{
    db_begin(reader->db, false);
    reader_load_metadata(reader);
    if (reader->clock_gaps_generation != reader->metadata.generation)
        reader_load_clock_gaps(reader);
}

bool reader_end(struct ledger_reader *reader, struct error *error)
{
    return db_end(reader->db, error) || error_set(error, "cannot read the ledger: %s", error->text);
}

int64_t compute_keyed_digest(const struct ledger_reader *reader, const char *domain_tag,
                             struct span first, struct span second, const char *address)
{
    struct buffer lower = {};
    text_append_lower(&lower, span_from_string(address));
    struct hasher hasher;
    hasher_begin(&hasher);
    hasher_add(&hasher, reader->secret.bytes, DIGEST_SIZE);
    hasher_add_field(&hasher, span_from_string(domain_tag));
    hasher_add_field(&hasher, first);
    hasher_add_field(&hasher, second);
    hasher_add_field(&hasher, buffer_get_span(&lower));
    buffer_destroy(&lower);

    uint64_t digest_value = 0;
    memcpy(&digest_value, hasher_end(&hasher).bytes, sizeof digest_value);
    return (int64_t)(be64toh(digest_value) | 1);
}
