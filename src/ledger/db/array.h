/* Array parameters, which only PostgreSQL has. */
#pragma once

#include "db.h"

/* A zero-initialized array is empty. */
struct db_array {
    struct buffer bytes; /* In PostgreSQL's binary format. */
    size_t count;
};

/* Copies `value`. All values of one array have the same type. */
void db_array_append(struct db_array *array, struct db_value value);
/* Returns a value that borrows `array`. The statement must determine the parameter's type. */
struct db_value db_array_get_value(const struct db_array *array);
void db_array_clear(struct db_array *array);
void db_array_destroy(struct db_array *array);

/* Returns PostgreSQL's identifier of `type`, or 0 for an array. */
uint32_t db_type_get_oid(enum db_type type);
