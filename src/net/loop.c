/* The event loop and its thread pools. */
#include <sendonce/net/loop.h>

#include <stdlib.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

#include <sendonce/base/memory.h>

static constexpr int FILE_THREAD_COUNT = 4;
static constexpr int BLOCKING_THREAD_COUNT = 4;
static constexpr int MAX_HANDSHAKE_THREAD_COUNT = 8;

static void on_tasks_ready(evutil_socket_t, short, void *queue)
{
    task_queue_run(queue);
}

struct event *task_queue_watch(struct task_queue *queue, struct event_base *base)
{
    struct event *event = event_new(base, task_queue_get_descriptor(queue), EV_READ | EV_PERSIST,
                                    on_tasks_ready, queue);
    event_add(event, nullptr);
    return event;
}

struct loop *loop_new(void)
{
    struct loop *loop = NEW(struct loop);
    struct event_config *settings = event_config_new();
    event_config_set_flag(settings, EVENT_BASE_FLAG_NOLOCK);
    loop->base = event_base_new_with_config(settings);
    event_config_free(settings);
    if (!loop->base)
        abort();
    loop->task_queue = task_queue_new();
    loop->file_pool = thread_pool_start("file", FILE_THREAD_COUNT);
    loop->blocking_pool = thread_pool_start("blocking", BLOCKING_THREAD_COUNT);
    int handshake_thread_count = MIN(get_nprocs(), MAX_HANDSHAKE_THREAD_COUNT);
    loop->server_handshake_pool = thread_pool_start("tls-server", handshake_thread_count);
    loop->client_handshake_pool = thread_pool_start("tls-client", handshake_thread_count);
    loop->task_event = task_queue_watch(loop->task_queue, loop->base);
    return loop;
}

void loop_free(struct loop **pointer)
{
    struct loop *loop = *pointer;
    if (!loop)
        return;
    thread_pool_stop(&loop->file_pool);
    thread_pool_stop(&loop->blocking_pool);
    thread_pool_stop(&loop->server_handshake_pool);
    thread_pool_stop(&loop->client_handshake_pool);
    task_queue_run(loop->task_queue);
    event_free(loop->task_event);
    task_queue_free(&loop->task_queue);
    event_base_free(loop->base);
    buffer_destroy(&loop->shared_input);
    free(loop);
    *pointer = nullptr;
}

void loop_offload(struct loop *loop, struct thread_pool *pool, struct work_item *work_item,
                  void (*work)(struct work_item *work_item), void (*done)(struct task *task))
{
    *work_item = (struct work_item){.work = work, .done.run = done, .reply_to = loop->task_queue};
    thread_pool_post(pool, work_item);
}
