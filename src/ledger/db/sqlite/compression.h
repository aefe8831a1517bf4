/* The SQL functions compress() and decompress(). */
#pragma once

#include <sqlite3.h>

/* Returns a SQLite result code. */
int sqlite_register_compression(sqlite3 *connection);
