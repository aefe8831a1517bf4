/* Connecting to PostgreSQL, and its pipeline. */
#include "pipeline.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/memory.h>

/* Every statement is written for a walk along an index, and is prepared while its tables may still
 * be empty, so the planner is given no other choice. A commit must wait for the disk. */
static const char session_settings[] =
    "SET plan_cache_mode = force_generic_plan; SET jit = off; SET enable_seqscan = off;"
    "SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;"
    "SET enable_sort = off; SET enable_material = off; SET max_parallel_workers_per_gather = 0;"
    "SET client_min_messages = warning;"
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'";

static bool host_is_trusted(const struct ledger_options *options, const char *host)
{
    if (*host == '/' || *host == '@')
        return true;
    struct addrinfo *found = nullptr;
    bool trusted = getaddrinfo(host, nullptr, &(struct addrinfo){}, &found) == 0;
    for (const struct addrinfo *one = found; one && trusted; one = one->ai_next)
        trusted = options->is_trusted(options->trust_context, one->ai_addr);
    if (found)
        freeaddrinfo(found);
    return trusted;
}

static bool hosts_are_trusted(const struct ledger_options *options, const char *list)
{
    char *hosts = string_copy(list ? list : "");
    char *remaining = nullptr;
    bool trusted = true;
    for (char *host = strtok_r(hosts, ",", &remaining); host;
         host = strtok_r(nullptr, ",", &remaining))
        trusted = trusted && host_is_trusted(options, host);
    free(hosts);
    return trusted;
}

/* The password and the mail itself cross this connection. */
static bool allows_plaintext(const struct ledger_options *options, const PQconninfoOption *settings)
{
    bool trusted = true;
    for (const PQconninfoOption *setting = settings; setting->keyword; setting++) {
        const char *value =
            setting->val || !setting->envvar ? setting->val : getenv(setting->envvar);
        if (strcmp(setting->keyword, "host") == 0 || strcmp(setting->keyword, "hostaddr") == 0)
            trusted = trusted && hosts_are_trusted(options, value);
        if (strcmp(setting->keyword, "service") == 0 && value)
            trusted = false;
    }
    return trusted;
}

static bool close_with_error(struct pipeline *pipeline, const char *message, struct error *error)
{
    struct span line = span_trim((struct span){message, strcspn(message, "\n")});
    error_set(error, "PostgreSQL: %.*s", (int)line.length, line.data);
    pipeline_close(pipeline);
    return false;
}

/* If its wait for a synchronous standby is canceled, the server reports a successful commit and
 * only warns. The warning has a generic SQLSTATE and translated text, so its source function
 * identifies it. */
static void receive_notice(void *pipeline, const PGresult *notice)
{
    const char *function = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
    if (function && strcmp(function, "SyncRepWaitForLSN") == 0)
        ((struct pipeline *)pipeline)->is_unreplicated = true;
}

/* SQL_ASCII stores the client's UTF-8 bytes unconverted. */
static bool check_encoding(struct pipeline *pipeline, struct error *error)
{
    const char *encoding = PQparameterStatus(pipeline->connection, "server_encoding");
    if (!encoding || strcmp(encoding, "UTF8") == 0 || strcmp(encoding, "SQL_ASCII") == 0)
        return true;
    const char *database = PQdb(pipeline->connection);
    error_set(error,
              "the PostgreSQL database \"%s\" has the encoding %s, which cannot store all text. "
              "Create another with `createdb --encoding=UTF8 --locale=C --template=template0 NEW`, "
              "and set `ledger` to it. To keep an existing ledger, first stop every relay and run "
              "`pg_dump %s | psql --single-transaction --set=ON_ERROR_STOP=1 NEW`",
              database, encoding, database);
    pipeline_close(pipeline);
    return false;
}

bool pipeline_open(struct pipeline *pipeline, const struct ledger_options *options,
                   struct error *error)
{
    /* libpq's error message could quote the password. */
    PQconninfoOption *settings = PQconninfoParse(options->url, nullptr);
    if (!settings)
        return error_set(error, "`ledger` is not a PostgreSQL URL that libpq can read");
    const char *tls = allows_plaintext(options, settings) ? nullptr : "verify-full";
    PQconninfoFree(settings);

    /* The URL overrides what comes before it, and is overridden by what follows. */
    const char *const pairs[][2] = {
        {"application_name", "sendonce"},
        {"connect_timeout", "3"},
        {"keepalives_idle", "5"},
        {"keepalives_interval", "2"},
        {"tcp_user_timeout", "10000"},
        {"target_session_attrs", "read-write"},
        {"dbname", options->url},
        {"client_encoding", "UTF8"},
        {"sslmode", tls},
    };
    const char *names[COUNT_OF(pairs) + 1] = {};
    const char *values[COUNT_OF(pairs) + 1] = {};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        names[i] = pairs[i][0];
        values[i] = pairs[i][1];
    }
    *pipeline = (struct pipeline){.connection = PQconnectdbParams(names, values, 1)};
    if (PQstatus(pipeline->connection) != CONNECTION_OK) {
        close_with_error(pipeline, PQerrorMessage(pipeline->connection), error);
        return tls ? error_set(error, "%s (verified TLS is required outside `trusted_networks`)",
                               error->text)
                   : false;
    }
    PQsetNoticeReceiver(pipeline->connection, receive_notice, pipeline);
    PQsetnonblocking(pipeline->connection, 1);
    return check_encoding(pipeline, error) && pipeline_script(pipeline, session_settings, error);
}

static void end_pending_results(struct pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->results.count; i++)
        if (pipeline->results.items[i])
            pipeline->results.items[i]->is_pending = false;
    array_destroy(&pipeline->results);
}

void pipeline_expect_result(struct pipeline *pipeline, struct pipeline_result *result)
{
    if (result)
        *result = (struct pipeline_result){.is_pending = true, .index = pipeline->results.count};
    array_push(&pipeline->results, result);
}

bool pipeline_has_pending_result(const struct pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->results.count; i++)
        if (pipeline->results.items[i])
            return true;
    return false;
}

void pipeline_free_result(struct pipeline *pipeline, struct pipeline_result *result)
{
    if (!result)
        return;
    if (result->is_pending)
        pipeline->results.items[result->index] = nullptr;
    PQclear(result->rows);
    free(result);
}

void pipeline_close(struct pipeline *pipeline)
{
    end_pending_results(pipeline);
    PQfinish(pipeline->connection);
    pipeline->connection = nullptr;
}

/* Sends and receives until a result is ready. */
static bool await_result(struct pipeline *pipeline, struct error *error)
{
    PGconn *connection = pipeline->connection;
    while (PQisBusy(connection)) {
        int unsent = PQflush(connection);
        if (unsent >= 0 && !PQisBusy(connection))
            break;
        struct pollfd watch = {PQsocket(connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        int ready = unsent < 0 || watch.fd < 0 ? 1 : poll(&watch, 1, RESPONSE_TIMEOUT_MS);
        if (ready == 0)
            return close_with_error(pipeline, "the server stopped answering", error);
        if (unsent < 0 || (ready < 0 && errno != EINTR) || !PQconsumeInput(connection))
            return close_with_error(pipeline, PQerrorMessage(connection), error);
    }
    return true;
}

/* Reads results up to the pipeline's mark, or outside a pipeline, all of them. */
static bool read_results(struct pipeline *pipeline, struct error *error)
{
    bool pipelined = PQpipelineStatus(pipeline->connection) != PQ_PIPELINE_OFF;
    pipeline->state[0] = '\0';
    pipeline->unsent = 0;
    for (size_t index = 0; await_result(pipeline, error);) {
        PGresult *result = PQgetResult(pipeline->connection);
        struct pipeline_result *destination =
            result && index < pipeline->results.count ? pipeline->results.items[index++] : nullptr;
        ExecStatusType status = result ? PQresultStatus(result) : PGRES_COMMAND_OK;
        if (status == PGRES_FATAL_ERROR || PQstatus(pipeline->connection) != CONNECTION_OK) {
            const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
            const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
            snprintf(pipeline->state, sizeof pipeline->state, "%s", state ? state : "");
            close_with_error(pipeline, message ? message : "the connection was lost", error);
        } else if (destination && PQntuples(result)) {
            destination->rows = result;
            continue;
        }
        bool last = pipelined ? status == PGRES_PIPELINE_SYNC : !result;
        PQclear(result);
        if (last || !pipeline->connection)
            break;
    }
    end_pending_results(pipeline);
    if (pipeline->connection && pipeline->is_unreplicated)
        return close_with_error(pipeline, "the wait for synchronous replication was canceled",
                                error);
    return pipeline->connection;
}

void pipeline_queue(struct pipeline *pipeline, const char *sql)
{
    PQsendQueryParams(pipeline->connection, sql, 0, nullptr, nullptr, nullptr, nullptr, 1);
    pipeline_expect_result(pipeline, nullptr);
}

bool pipeline_exchange(struct pipeline *pipeline, struct error *error)
{
    pipeline->state[0] = '\0';
    if (!PQpipelineSync(pipeline->connection))
        return close_with_error(pipeline, "the connection was lost", error);
    return read_results(pipeline, error);
}

bool pipeline_script(struct pipeline *pipeline, const char *sql, struct error *error)
{
    if (!PQexitPipelineMode(pipeline->connection) || !PQsendQuery(pipeline->connection, sql))
        return close_with_error(pipeline, PQerrorMessage(pipeline->connection), error);
    return read_results(pipeline, error) && PQenterPipelineMode(pipeline->connection);
}
