/* Merges executions of a DB_BULK statement into one that has an array for each parameter. */
#pragma once

#include <sendonce/base/array.h>

#include "../array.h"
#include "../driver.h"

static constexpr int MAX_PARAMETERS = 64;

/* In the order of execution. */
enum bulk_kind {
    BULK_INSERT,
    BULK_UPDATE,
    BULK_DELETE,
    BULK_KIND_COUNT,
};

/* The executions of one statement that have not been sent. */
struct bulk_write {
    const struct db_statement *source;
    enum bulk_kind kind;
    char *sql; /* The merged statement. */
    struct db_statement statement;
    uint64_t key_parameters; /* Bit N is set if the WHERE clause has parameter N + 1. */
    struct db_array columns[MAX_PARAMETERS];
    int column_count;
    ARRAY(uint64_t) key_hashes; /* One for each execution. */
};

struct bulk_write *bulk_write_new(const struct db_statement *source, const struct db_value *values);
/* Returns false, and adds nothing, if the earlier executions must be sent first. */
[[nodiscard]] bool bulk_write_add(struct bulk_write *bulk, const struct db_value *values);
void bulk_write_clear(struct bulk_write *bulk);
void bulk_write_free(struct bulk_write *bulk);
