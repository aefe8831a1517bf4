/* Tables with aligned columns. On a narrow terminal, the widest truncatable columns shrink first.
 */
#pragma once

#include <sendonce/base/array.h>
#include <sendonce/cli/terminal.h>

static constexpr int TABLE_MAX_COLUMNS = 8;

struct table_cell {
    size_t offset; /* In `cell_texts`. */
    size_t width;
    enum style style;
};

/* Set the first four members, and leave the rest zero. */
struct table {
    size_t columns;
    const char *const *headings;     /* May be nullptr. */
    size_t first_truncatable_column; /* Zero disables truncation. */
    int indent;

    struct buffer pending_text; /* The next cell's text. */
    struct buffer cell_texts;   /* Escaped. Each ends with a NUL. */
    ARRAY(struct table_cell) cells;
    size_t widths[TABLE_MAX_COLUMNS];
};

/* Adds `pending_text` as the next cell and clears it. Rows fill from left to right. */
void table_commit_cell(struct table *table, enum style style);
void table_add_cell(struct table *table, enum style style, const char *text);
/* Prints the rows so far, and empties the table. Later rows are at least as wide. */
void table_print(struct table *table);
