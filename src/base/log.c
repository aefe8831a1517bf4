/* The log, and the thread that writes it. */
#include <sendonce/base/log.h>

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include <sendonce/base/clock.h>
#include <sendonce/base/os.h>
#include <sendonce/base/progress.h>
#include <sendonce/base/text.h>

static constexpr size_t MAX_PENDING_BYTES = (size_t)4 << 20;
static constexpr int FLUSH_INTERVAL_US = 10000;
static constexpr int STOP_TIMEOUT_SECONDS = 2;

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    pthread_t thread;
    bool running;
    struct buffer pending;
    size_t dropped;
} writer = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static void *run_log_writer(void *)
{
    struct buffer lines = {};
    for (bool running = true; running;) {
        pthread_mutex_lock(&writer.mutex);
        while (writer.running && !writer.pending.length)
            pthread_cond_wait(&writer.wake, &writer.mutex);
        struct buffer spare = lines;
        lines = writer.pending;
        writer.pending = spare;
        size_t dropped = writer.dropped;
        writer.dropped = 0;
        running = writer.running;
        pthread_mutex_unlock(&writer.mutex);

        write_all(STDERR_FILENO, buffer_get_span(&lines));
        buffer_truncate(&lines, 0);
        if (dropped)
            log_warning("standard error is read too slowly, so %zu bytes of log were dropped; "
                        "`sendonce log` has every event",
                        dropped);
        if (running)
            usleep(FLUSH_INTERVAL_US);
    }
    buffer_destroy(&lines);
    return nullptr;
}

void log_start(void)
{
    pthread_mutex_lock(&writer.mutex);
    writer.running = pthread_create(&writer.thread, nullptr, run_log_writer, nullptr) == 0;
    pthread_mutex_unlock(&writer.mutex);
}

void log_stop(void)
{
    pthread_mutex_lock(&writer.mutex);
    bool was_running = writer.running;
    writer.running = false;
    pthread_cond_signal(&writer.wake);
    pthread_mutex_unlock(&writer.mutex);

    struct timespec deadline = {.tv_sec = time(nullptr) + STOP_TIMEOUT_SECONDS};
    if (was_running && pthread_timedjoin_np(writer.thread, nullptr, &deadline) == 0)
        buffer_destroy(&writer.pending);
}

void log_write_lines(struct span lines)
{
    progress_clear();
    pthread_mutex_lock(&writer.mutex);
    if (!writer.running) {
        write_all(STDERR_FILENO, lines);
    } else if (writer.pending.length > MAX_PENDING_BYTES) {
        writer.dropped += lines.length;
    } else {
        buffer_append(&writer.pending, lines.data, lines.length);
        pthread_cond_signal(&writer.wake);
    }
    pthread_mutex_unlock(&writer.mutex);
}

[[gnu::format(printf, 2, 0)]] static void log_message(const char *level, const char *format,
                                                      va_list arguments)
{
    char now[CLOCK_TEXT_SIZE];
    AUTO_BUFFER message = {};
    AUTO_BUFFER line = {};
    buffer_vformat(&message, format, arguments);
    buffer_format(&line, "time=%s level=%s message=", clock_format(clock_wall_ms(), now), level);
    text_append_json(&line, buffer_get_span(&message));
    buffer_append_byte(&line, '\n');
    log_write_lines(buffer_get_span(&line));
}

void log_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message("info", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message("warning", format, arguments);
    va_end(arguments);
}
