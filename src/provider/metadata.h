/* Internal interfaces for the sender's metadata header. */
#pragma once

#include <jansson.h>

#include <sendonce/provider/provider.h>

/* headers.c: merges the sender's metadata fields into a new object. Returns nullptr if any is not a
 * JSON object. */
json_t *metadata_parse_json(struct span header, const struct provider *provider);

/* recipient_list.c: applies `options.recipients` to the list in `metadata`, and to the arrays that
 * are parallel to it. It replaces members of `metadata` without changing them, and keeps an index
 * of the list in `cache`. Returns false if either is empty. */
bool metadata_select_recipients(json_t *metadata, json_t *cache,
                                struct provider_header_options options);
