/* A fixed-size pool of threads for blocking work. */
#include <sendonce/base/task.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/memory.h>

#include "task_list.h"

struct thread_pool {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct task_list queue; /* Work items, linked through their `done` members. */
    bool stopping;
    int count;
    pthread_t *threads;
};

static void *run_worker(void *argument)
{
    struct thread_pool *pool = argument;
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        while (!pool->queue.first && !pool->stopping)
            pthread_cond_wait(&pool->wake, &pool->mutex);
        struct task *task = pool->queue.first;
        if (task)
            pool->queue.first = task->next;
        pthread_mutex_unlock(&pool->mutex);
        if (!task)
            return nullptr;

        struct work_item *work_item = CONTAINER_OF(task, struct work_item, done);
        struct task_queue *reply_to = work_item->reply_to;
        work_item->work(work_item);
        if (reply_to)
            task_queue_post(reply_to, task);
    }
}

struct thread_pool *thread_pool_start(const char *name, int count)
{
    struct thread_pool *pool = NEW(struct thread_pool);
    pthread_mutex_init(&pool->mutex, nullptr);
    pthread_cond_init(&pool->wake, nullptr);
    pool->threads = memory_allocate((size_t)count, sizeof *pool->threads);
    for (; pool->count < count; pool->count++) {
        int error_number = pthread_create(&pool->threads[pool->count], nullptr, run_worker, pool);
        if (error_number) {
            fprintf(stderr, "sendonce: cannot start a thread: %s\n", strerror(error_number));
            abort();
        }
        pthread_setname_np(pool->threads[pool->count], name);
    }
    return pool;
}

void thread_pool_post(struct thread_pool *pool, struct work_item *work_item)
{
    pthread_mutex_lock(&pool->mutex);
    task_list_append(&pool->queue, &work_item->done, &work_item->done);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(&pool->wake);
}

void thread_pool_stop(struct thread_pool **pointer)
{
    struct thread_pool *pool = *pointer;
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
    for (int i = 0; i < pool->count; i++)
        pthread_join(pool->threads[i], nullptr);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->threads);
    free(pool);
    *pointer = nullptr;
}
