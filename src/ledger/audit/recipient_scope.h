/* Limits a scan of the audit log to the ranges that can have events about one recipient. */
#pragma once

#include <sendonce/ledger/reader.h>

struct recipient_scope;

/* Call it inside reader_begin(). Borrows `pattern`, which is as for `filter.to`. Returns nullptr if
 * it is nullptr, or if the search index cannot answer it. */
struct recipient_scope *recipient_scope_open(struct ledger_reader *reader, const char *pattern);

/* Narrows a range within one block of events. Returns false, and changes nothing, if the range has
 * no match. `scope` may be nullptr. */
bool recipient_scope_narrow(struct recipient_scope *scope, int64_t *min_seq, int64_t *max_seq);

void recipient_scope_close(struct recipient_scope **scope);
