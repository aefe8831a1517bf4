/* Verifies passwords. A verified password is cached as a keyed digest, so it is hashed only once.
 * All logins for one name from one host share a queue, which a failure blocks for one second, so
 * neither parallel connections nor early disconnects speed up guessing. */
#include <sendonce/submission/authentication.h>

#include <netinet/in.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/digest.h>
#include <sendonce/base/memory.h>
#include <sendonce/submission/password.h>

/* One IPv6 host can use every address in its /64. */
static constexpr int HOST_PREFIX_SIZE = 8;

static const struct timeval FAILURE_DELAY = {.tv_sec = 1};

struct authenticator {
    struct loop *loop;
    struct config *config;
    /* One thread, since each hash uses 16 MB and competes with mail for CPU time. */
    struct thread_pool *hasher;
    struct digest secret;
    struct digest *password_cache; /* For each client, the digest of its last verified password. */
    void *queues;                  /* A tsearch(3) tree. */
};

struct auth_queue {
    struct digest key; /* Must be the first member, for compare_queues(). */
    struct authenticator *authenticator;
    TAILQ_HEAD(, login_request) waiting;
    struct login_request *current; /* Being hashed or delayed; nullptr if it was cancelled. */
    struct event *delay;

    struct work_item work_item;
    bool is_hashing;
    atomic_bool is_hash_needed;
    char *password;
    char *hash;
    struct digest password_digest;
    bool matches;
};

static int compare_queues(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct digest));
}

static struct digest compute_keyed_digest(const struct authenticator *authenticator,
                                          struct span first, const char *second)
{
    struct hasher hasher;
    hasher_begin(&hasher);
    hasher_add(&hasher, &authenticator->secret, sizeof authenticator->secret);
    hasher_add_field(&hasher, first);
    hasher_add_field(&hasher, span_from_string(second));
    return hasher_end(&hasher);
}

static struct digest compute_queue_key(const struct authenticator *authenticator,
                                       const struct login_request *login)
{
    struct span host = span_from_string(nullptr);
    if (login->peer_address->sa_family == AF_INET) {
        const struct in_addr *address =
            &((const struct sockaddr_in *)login->peer_address)->sin_addr;
        host = (struct span){(const char *)address, sizeof *address};
    } else if (login->peer_address->sa_family == AF_INET6) {
        const struct in6_addr *address =
            &((const struct sockaddr_in6 *)login->peer_address)->sin6_addr;
        host = (struct span){(const char *)address,
                             IN6_IS_ADDR_V4MAPPED(address) ? sizeof *address : HOST_PREFIX_SIZE};
    }
    return compute_keyed_digest(authenticator, host, login->user);
}

/* An account is treated as unknown outside its networks, so its password cannot be probed there. */
static const struct client_config *find_account(const struct config *config,
                                                const struct login_request *login)
{
    const struct client_config *client = config_get_client(config, login->user);
    return client && client->password_hash && client_allows_peer(client, login->peer_address)
               ? client
               : nullptr;
}

static struct digest *get_cache_entry(const struct authenticator *authenticator,
                                      const struct client_config *account)
{
    return &authenticator->password_cache[account - authenticator->config->clients];
}

static bool is_password_cached(const struct authenticator *authenticator,
                               const struct login_request *login)
{
    const struct client_config *account = find_account(authenticator->config, login);
    if (!account)
        return false;
    struct digest password_digest = compute_keyed_digest(
        authenticator, span_from_string(account->password_hash), login->password);
    return digest_equal(&password_digest, get_cache_entry(authenticator, account));
}

/* An unknown name is checked against another account's hash, so that it takes as long to fail. */
static const char *select_password_hash(const struct config *config,
                                        const struct login_request *login)
{
    const struct client_config *account = find_account(config, login);
    const char *hash = account ? account->password_hash : nullptr;
    for (size_t i = 0; !hash && i < config->client_count; i++)
        hash = config->clients[i].password_hash;
    return hash ? hash : "*";
}

static void clear_password(struct auth_queue *queue)
{
    explicit_bzero(queue->password, strlen(queue->password));
    free(queue->password);
    free(queue->hash);
    queue->password = queue->hash = nullptr;
}

static void free_queue(void *argument)
{
    struct auth_queue *queue = argument;
    if (queue->delay)
        event_free(queue->delay);
    queue->delay = nullptr;
    queue->authenticator = nullptr;
    if (!queue->is_hashing)
        free(queue);
}

static void complete_login(struct login_request *login, bool is_valid)
{
    authenticator_cancel_login(login);
    login->done(login, is_valid);
}

static void hash_password(struct work_item *work_item)
{
    struct auth_queue *queue = CONTAINER_OF(work_item, struct auth_queue, work_item);
    queue->matches = queue->is_hash_needed && password_matches(queue->password, queue->hash);
}

static void on_password_hashed(struct task *task);

static void advance_queue(struct auth_queue *queue)
{
    struct authenticator *authenticator = queue->authenticator;
    struct login_request *login;
    while ((login = TAILQ_FIRST(&queue->waiting)) && is_password_cached(authenticator, login))
        complete_login(login, true);
    if (!login) {
        tdelete(queue, &authenticator->queues, compare_queues);
        free_queue(queue);
        return;
    }
    queue->current = login;
    queue->password = string_copy(login->password);
    queue->hash = string_copy(select_password_hash(authenticator->config, login));
    queue->password_digest =
        compute_keyed_digest(authenticator, span_from_string(queue->hash), queue->password);
    queue->is_hashing = true;
    queue->is_hash_needed = true;
    if (!authenticator->hasher)
        authenticator->hasher = thread_pool_start("password", 1);
    loop_offload(authenticator->loop, authenticator->hasher, &queue->work_item, hash_password,
                 on_password_hashed);
}

static void on_password_hashed(struct task *task)
{
    struct auth_queue *queue = CONTAINER_OF(task, struct auth_queue, work_item.done);
    struct authenticator *authenticator = queue->authenticator;
    const struct client_config *account = authenticator && queue->current
                                              ? find_account(authenticator->config, queue->current)
                                              : nullptr;
    bool was_reloaded = account && strcmp(account->password_hash, queue->hash) != 0;
    queue->is_hashing = false;
    clear_password(queue);
    if (!authenticator) {
        free_queue(queue);
    } else if (was_reloaded) {
        advance_queue(queue);
    } else if (account && queue->matches) {
        *get_cache_entry(authenticator, account) = queue->password_digest;
        advance_queue(queue);
    } else {
        evtimer_add(queue->delay, &FAILURE_DELAY);
    }
}

static void on_delay_elapsed(evutil_socket_t, short, void *argument)
{
    struct auth_queue *queue = argument;
    if (queue->current)
        complete_login(queue->current, false);
    advance_queue(queue);
}

enum login_status authenticator_start_login(struct authenticator *authenticator,
                                            struct login_request *login)
{
    struct digest key = compute_queue_key(authenticator, login);
    struct auth_queue **found = tfind(&key, &authenticator->queues, compare_queues);
    if (!found && is_password_cached(authenticator, login))
        return LOGIN_VERIFIED;
    struct auth_queue *queue = found ? *found : NEW(struct auth_queue);
    if (!found) {
        queue->key = key;
        queue->authenticator = authenticator;
        queue->delay = evtimer_new(authenticator->loop->base, on_delay_elapsed, queue);
        TAILQ_INIT(&queue->waiting);
        tsearch(queue, &authenticator->queues, compare_queues);
    }
    login->queue = queue;
    TAILQ_INSERT_TAIL(&queue->waiting, login, link);
    if (!found)
        advance_queue(queue);
    return LOGIN_PENDING;
}

void authenticator_cancel_login(struct login_request *login)
{
    struct auth_queue *queue = login->queue;
    if (!queue)
        return;
    login->queue = nullptr;
    TAILQ_REMOVE(&queue->waiting, login, link);
    if (queue->current == login) {
        queue->current = nullptr;
        queue->is_hash_needed = false;
    }
}

struct authenticator *authenticator_new(struct loop *loop)
{
    struct authenticator *authenticator = NEW(struct authenticator);
    authenticator->loop = loop;
    random_fill(&authenticator->secret, sizeof authenticator->secret);
    return authenticator;
}

void authenticator_reload(struct authenticator *authenticator, struct config *config)
{
    config_release(&authenticator->config);
    authenticator->config = config_retain(config);
    free(authenticator->password_cache);
    authenticator->password_cache =
        memory_allocate(config->client_count, sizeof *authenticator->password_cache);
}

void authenticator_free(struct authenticator **pointer)
{
    struct authenticator *authenticator = *pointer;
    if (!authenticator)
        return;
    thread_pool_stop(&authenticator->hasher);
    tdestroy(authenticator->queues, free_queue);
    config_release(&authenticator->config);
    free(authenticator->password_cache);
    free(authenticator);
    *pointer = nullptr;
}
