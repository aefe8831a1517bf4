/* Opens the database of a reader and loads its metadata. Shared by readers and the writer. */
#pragma once

#include <sendonce/ledger/reader.h>

#include "db/db.h"

#define LEDGER_FILE "ledger.db"
#define BODY_DIRECTORY "bodies"
/* The `minute` of the `activity` rows that sum all time for each client. They sort last, so they
 * share the newest row's page. Format 1 had one such row, with an empty client. */
#define TOTALS_MINUTE "2147483647"

/* Opens the database that the options name, and no more. */
[[nodiscard]] struct db *database_open(const struct ledger_options *options, bool writing,
                                       struct error *error);
/* Returns false if the data directory has a newer format. Unlike opening it, creates no file. */
[[nodiscard]] bool check_data_dir_format(const struct ledger_options *options, struct error *error);
/* Returns true if the ledger exists and needs a schema migration. */
bool ledger_has_older_format(const struct ledger_options *options);
/* Opens the writing connection, and creates or migrates the schema. */
[[nodiscard]] struct ledger_reader *reader_open_writable(const struct ledger_options *options,
                                                         struct error *error);

/* Takes ownership of `db`, a writable copy of a ledger, and migrates it. Errors call it `name`.
 * Returns nullptr, with `error` unchanged, if `db` is nullptr. */
[[nodiscard]] struct ledger_reader *reader_open_copy(struct db *db, const char *name,
                                                     struct error *error);

/* Loads the metadata row, and advances its clocks to the current time. */
void reader_load_metadata(struct ledger_reader *reader);
/* Its two halves, between which other queries can join the round trip. */
struct db_rows reader_query_metadata(struct ledger_reader *reader);
void reader_read_metadata(struct ledger_reader *reader, struct db_rows rows);

/* Copies a digest out of a row. One of another length reads as zeros. */
struct digest column_get_digest(struct db_rows *rows, int column);
