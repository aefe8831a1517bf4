/* The progress line on standard error. */
#include <sendonce/base/progress.h>

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/clock.h>
#include <sendonce/base/os.h>

static constexpr int UPDATE_INTERVAL_MS = 250;

static struct {
    int64_t next_update_ms;
    const char *label; /* Of the last update, or nullptr. */
    atomic_bool is_visible;
} progress;

void progress_start(void)
{
    progress.next_update_ms = clock_monotonic_ms() + UPDATE_INTERVAL_MS;
}

void progress_show_now(const char *label, int64_t done, int64_t total)
{
    progress.label = label;
    progress.next_update_ms = clock_monotonic_ms() + UPDATE_INTERVAL_MS;
    if (!supports_ansi_escapes(STDERR_FILENO))
        return;
    AUTO_BUFFER counts = {};
    buffer_append_count(&counts, done);
    if (total) {
        buffer_append_string(&counts, " of ");
        buffer_append_count(&counts, total);
        buffer_format(&counts, " (%" PRId64 "%%)", 100 * done / total);
    }
    fprintf(stderr, "\r%s: %s\033[K", label, counts.data);
    progress.is_visible = true;
}

void progress_show(const char *label, int64_t done, int64_t total)
{
    if ((progress.label && label != progress.label) ||
        clock_monotonic_ms() >= progress.next_update_ms)
        progress_show_now(label, done, total);
}

void progress_clear(void)
{
    if (progress.is_visible && atomic_exchange(&progress.is_visible, false))
        fputs("\r\033[K", stderr);
}
