/* SQL for the rows that every batch updates.
 *
 * While a snapshot is open, as during pg_dump, PostgreSQL keeps all versions of a row, and a lookup
 * by its key visits each one. So there these tables have no primary key, but an index that ends in
 * an increasing column, which leads to the newest version. The write lock keeps their keys unique.
 */
#pragma once

#include "db.h"

/* Follows a query for one row. `column` is the increasing one. */
#define NEWEST_VERSION(column) POSTGRESQL_ONLY(" ORDER BY " column " DESC LIMIT 1")
/* For PostgreSQL: the condition of an UPDATE of the row of `table` for which `key` holds. */
#define IS_NEWEST_VERSION(table, key, column)                                                      \
    "ctid = (SELECT ctid FROM " table " WHERE " key " ORDER BY " column " DESC LIMIT 1)"
/* For PostgreSQL: applies `changes` to the row for which `key` holds, or else inserts `values`. */
#define UPSERT_NEWEST_VERSION(table, key, changes, values)                                         \
    "WITH updated AS (UPDATE " table " SET " changes ", revision = revision + 1"                   \
    " WHERE " IS_NEWEST_VERSION(table, key, "revision") " RETURNING 1)"                            \
                                                        " INSERT INTO " table " SELECT " values    \
                                                        " WHERE NOT EXISTS (SELECT FROM updated)"
