/* Validates and reads the compact JSON that the ledger writes. Jansson's parser is several times
 * too slow for an export of the audit log. */
#pragma once

#include <jansson.h>

#include <sendonce/base/span.h>

struct json_member {
    const char *name;
    struct span value; /* Set to its JSON text, if the object has this member at the top level. */
};

/* Returns true if `text` is one object in valid UTF-8, with no white space between its tokens. */
bool json_scan_object(const char *text, struct json_member *members, size_t member_count);

/* Returns the same result as json_loadb(), faster if json_scan_object() accepts `text`. */
json_t *json_load_object(struct span text);
