/* The ignore lists that each client's stored mail was hashed under. */
#pragma once

#include "../batch.h"

struct ignore_list {
    char *client;
    char *ignored;
};

struct ignore_lists {
    struct ignore_list *items;
    size_t count;
    size_t capacity;
    bool has_format_1_mail; /* Such mail is indexed by content digest, not by template digest. */
};

/* Records the list `ignored`, so that `client`'s mail is still found after the setting changes. */
void ignore_lists_add(struct batch *batch, const char *client, const char *ignored);
void ignore_lists_load(struct batch *batch);
void ignore_lists_destroy(struct ledger *ledger);
