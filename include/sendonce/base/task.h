/* Task queues and thread pools. Embed a task in the struct that holds its data. */
#pragma once

struct task {
    void (*run)(struct task *task);
    struct task *next;
};

/* A queue of tasks for one thread. Any thread may post. */
struct task_queue;

struct task_queue *task_queue_new(void);
void task_queue_free(struct task_queue **queue);
void task_queue_post(struct task_queue *queue, struct task *task);
/* Posts tasks linked through `next`, with one wake-up. */
void task_queue_post_chain(struct task_queue *queue, struct task *first, struct task *last);
/* Returns a descriptor that is readable while tasks are pending. */
int task_queue_get_descriptor(const struct task_queue *queue);
/* Runs the pending tasks in FIFO order. Call it only on the thread that owns `queue`. */
void task_queue_run(struct task_queue *queue);

/* Blocking work: `work` runs on a worker, then `done` is posted to `reply_to` unless that is NULL.
 */
struct work_item {
    void (*work)(struct work_item *work_item);
    struct task done;
    struct task_queue *reply_to;
};

struct thread_pool;

/* `name`, of at most 15 bytes, identifies the threads in tools such as top. */
struct thread_pool *thread_pool_start(const char *name, int count);
void thread_pool_post(struct thread_pool *pool, struct work_item *work_item);
/* Completes the posted work items, joins the threads and frees `*pool`. */
void thread_pool_stop(struct thread_pool **pool);
