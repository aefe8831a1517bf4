/* The event loop for the relay's network I/O, and the thread pools for blocking work. */
#pragma once

#include <event2/event.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/task.h>

struct loop {
    struct event_base *base;
    struct task_queue *task_queue;     /* Its tasks run on the loop. */
    struct thread_pool *file_pool;     /* Body files and large content hashes. */
    struct thread_pool *blocking_pool; /* DNS, user lookups and OAuth token requests. */
    /* Separate, so that a burst of clients delays no handshake with an upstream. */
    struct thread_pool *server_handshake_pool;
    struct thread_pool *client_handshake_pool;
    struct event *task_event;
    struct buffer shared_input; /* Used by whichever stream is reading, so that idle streams have no
                                   buffer. */
};

struct loop *loop_new(void);
/* First completes the posted work items and runs their `done` tasks. */
void loop_free(struct loop **loop);
/* Runs `work` on a thread of `pool`, then `done` on the event loop. */
void loop_offload(struct loop *loop, struct thread_pool *pool, struct work_item *work_item,
                  void (*work)(struct work_item *work_item), void (*done)(struct task *task));

/* Runs the tasks of `queue` on `base` until the returned event is freed. */
struct event *task_queue_watch(struct task_queue *queue, struct event_base *base);
