/* The progress line of a long command. It appears on standard error, only if that is a terminal.
 * Only the main thread may show it; any thread may clear it. */
#pragma once

#include <stdint.h>

/* Starts a delay during which progress_show() does nothing, so that short commands show no line. */
void progress_start(void);
/* Updates the line, at a limited rate while `label` is the same string. `total` is 0 if unknown. */
void progress_show(const char *label, int64_t done, int64_t total);
/* Updates the line without a delay, before a step that cannot report its own progress. */
void progress_show_now(const char *label, int64_t done, int64_t total);
/* Call it before any other output to the terminal. */
void progress_clear(void);
