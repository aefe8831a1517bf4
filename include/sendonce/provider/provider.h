/* Provider presets, and the pure functions that apply them. A `reply` is a complete SMTP reply,
 * starting with its code, and may have several lines. */
#pragma once

#include <jansson.h>

#include <sendonce/base/buffer.h>
#include <sendonce/base/error.h>
#include <sendonce/policy/policy.h>

/* The metadata variable that carries the attempt id in a provider's events. SES allows no dot in a
 * tag, so there the id's dot is replaced by an underscore. */
#define PROVIDER_VARIABLE "sendonce_id"

/* The command that a reply answers. */
enum provider_step {
    PROVIDER_AT_GREETING, /* Also EHLO and STARTTLS. */
    PROVIDER_AT_LOGIN,
    PROVIDER_AT_SENDER,
    PROVIDER_AT_RECIPIENT,
    PROVIDER_AT_MESSAGE, /* DATA or the terminator. */
};

/* The syntax of a provider's metadata header. */
enum metadata_format {
    METADATA_FORMAT_JSON,   /* An object. */
    METADATA_FORMAT_TAGS,   /* name=value, name=value */
    METADATA_FORMAT_FIELDS, /* One field for each variable, named by a prefix and the variable. */
};

/* A member that is zero or nullptr does not apply to the provider. `connections`, `recipients`,
 * `rate`, `user`, `idempotency` and `oauth` are only defaults: read them from `struct
 * upstream_config`. */
struct provider {
    const char *name;
    const char *title;
    const char *hosts[4]; /* Shell patterns. */
    const char *user;

    int64_t message_size;
    int64_t recipients;
    int64_t connections;
    int64_t messages_per_connection;
    struct rate rate;
    bool rate_counts_recipients;

    const char *reference_after[4]; /* The reference is the token after one of these, */
    const char *reference_before;   /* or before this, or else the first id-like token. */
    const char *account_replies[6]; /* Lowercase shell patterns, added to the generic ones. */

    const char *fixed_header; /* Added unless the message has a field of this name. */
    const char *fixed_value;
    struct {
        const char *header;
        enum metadata_format form;
        const char *member;    /* For JSON, the nested object that has the variables. */
        bool first_only;       /* The provider ignores further fields of this name. */
        bool lists_recipients; /* Its JSON member `to` replaces the envelope recipients. */
    } echo;
    struct {
        const char *header;
        int64_t retention;
    } idempotency;
    struct {
        const char *token_url;    /* With "{tenant}" where the tenant goes. */
        const char *client_scope; /* For the client-credentials grant. */
        const char *user_scope;   /* For the refresh-token grant. */
    } oauth;
};

/* Returns the preset at `index`, or nullptr past the last. Index 0 is "generic". */
const struct provider *provider_get_by_index(size_t index);
/* Ignores case. Returns nullptr for an unknown `name`. */
const struct provider *provider_find_by_name(const char *name);
/* Returns the generic preset if no other matches `host`. */
const struct provider *provider_find_by_host(const char *host);

/* Returns the provider's message id, as a slice of the 250 `reply`, or an empty span. */
struct span provider_parse_reference(const struct provider *provider, struct span reply);

/* Returns true if the text of a 4xx or 5xx `reply` names the account (login, quota or rate) and not
 * one message or recipient. A 421 for load or too
 * many connections is not an account error, nor is a 452 for too many recipients. */
bool provider_is_account_error(const struct provider *provider, enum provider_step step,
                               struct span reply);
/* Returns true if a 4xx or 5xx `reply` names a cause in one message or recipient, such as an
 * unknown user, and so is no evidence about the upstream. */
bool provider_is_message_error(const struct provider *provider, enum provider_step step,
                               struct span reply);
/* Hashes the code and first words of `reply`, without addresses, host names, numbers and ids. */
uint64_t provider_hash_reply(struct span reply);

struct provider_header_options {
    const struct provider *provider;
    const char *webhook_provider;  /* The preset whose events are received, or nullptr. */
    const char *configuration_set; /* For SES, or nullptr. */
    /* If any are given, the recipient list in the metadata header is reduced to these. */
    const char *const *recipients;
    size_t recipient_count;
    bool excludes_recipients; /* They are removed from the list instead. */
    /* May be nullptr. An object, initially empty, that keeps the parsed metadata header between
     * calls for the same message and provider. */
    json_t *cache;
};

/* Returns the preset whose metadata header applies. */
const struct provider *provider_get_for_metadata(struct provider_header_options options);

/* If the provider takes its recipients from a field of `header`, appends each distinct address with
 * a NUL after it. Returns false if that list is invalid. */
[[nodiscard]] bool provider_parse_recipients(const struct provider *provider, struct span header,
                                             struct buffer *addresses, struct error *error);

/* Appends complete fields for `relay_headers.extra`: the provider's fixed header, and the metadata
 * header that makes its events include `attempt_id`. `header` is the message's, from header_find().
 * Its fields of the same name are merged in, so each appended field replaces them. The idempotency
 * key is not included. */
void provider_append_headers(struct provider_header_options options, const char *attempt_id,
                             struct span header, struct buffer *out);
