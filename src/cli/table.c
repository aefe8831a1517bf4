/* Prints tables with aligned columns. */
#include "table.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include <sendonce/base/array.h>
#include <sendonce/base/memory.h>
#include <sendonce/base/progress.h>
#include <sendonce/base/text.h>

static constexpr int COLUMN_GAP = 2;
static constexpr int MIN_COLUMN_WIDTH = 12;
/* A longer value overflows its column, so that it does not widen every row. */
static constexpr int MAX_PADDED_WIDTH = 60;

static struct table_cell store_cell(struct table *table, size_t column, enum style style,
                                    const char *text)
{
    struct table_cell cell = {.offset = table->cell_texts.length, .style = style};
    text_append_escaped(&table->cell_texts, span_from_string(text));
    buffer_append_byte(&table->cell_texts, '\0');
    cell.width = terminal_measure_width(table->cell_texts.data + cell.offset);
    size_t width = column + 1 < table->columns ? MIN(cell.width, MAX_PADDED_WIDTH) : cell.width;
    table->widths[column] = MAX(table->widths[column], width);
    return cell;
}

void table_add_cell(struct table *table, enum style style, const char *text)
{
    array_push(&table->cells, store_cell(table, table->cells.count % table->columns, style, text));
}

void table_commit_cell(struct table *table, enum style style)
{
    table_add_cell(table, style, buffer_get_string(&table->pending_text));
    buffer_truncate(&table->pending_text, 0);
}

static void shrink_columns(struct table *table, size_t available)
{
    size_t total = (size_t)table->indent + COLUMN_GAP * (table->columns - 1);
    for (size_t column = 0; column < table->columns; column++)
        total += table->widths[column];
    for (; total > available; total--) {
        size_t widest = table->first_truncatable_column;
        for (size_t column = widest; column < table->columns; column++)
            if (table->widths[column] > table->widths[widest])
                widest = column;
        if (table->widths[widest] <= MIN_COLUMN_WIDTH)
            return;
        table->widths[widest]--;
    }
}

static void append_row(struct buffer *out, const struct table *table, const struct table_cell *row,
                       bool truncates)
{
    size_t padding = (size_t)table->indent;
    for (size_t column = 0; column < table->columns; column++) {
        const char *text = table->cell_texts.data + row[column].offset;
        size_t column_width = table->widths[column];
        size_t width = row[column].width;
        if (width) {
            memset(buffer_reserve(out, padding), ' ', padding);
            buffer_advance(out, padding);
            padding = 0;
        }
        if (truncates && column >= table->first_truncatable_column && width > column_width) {
            size_t length = terminal_fit(text, column_width - 1);
            AUTO_FREE char *truncated = string_format("%.*s…", (int)length, text);
            append_styled(out, row[column].style, span_from_string(truncated));
            width = terminal_measure_width(truncated);
        } else if (width) {
            append_styled(out, row[column].style, span_from_string(text));
        }
        padding += (column_width > width ? column_width - width : 0) + COLUMN_GAP;
    }
    buffer_append_byte(out, '\n');
}

void table_print(struct table *table)
{
    if (!table->cells.count)
        return;
    struct table_cell headings[TABLE_MAX_COLUMNS] = {};
    for (size_t column = 0; table->headings && column < table->columns; column++)
        headings[column] = store_cell(table, column, STYLE_BOLD, table->headings[column]);
    size_t available = table->first_truncatable_column ? terminal_get_columns() : 0;
    if (available)
        shrink_columns(table, available);

    AUTO_BUFFER lines = {};
    if (table->headings)
        append_row(&lines, table, headings, false);
    for (size_t first = 0; first < table->cells.count; first += table->columns)
        append_row(&lines, table, table->cells.items + first, available);
    progress_clear();
    fputs(buffer_get_string(&lines), stdout);
    buffer_destroy(&table->pending_text);
    buffer_destroy(&table->cell_texts);
    array_destroy(&table->cells);
    table->headings = nullptr;
}
