/* The ignore lists that each client's stored mail was hashed under. */
#include "ignore_lists.h"

#include <string.h>

#include "../ledger_state.h"
#include "../operation/digests.h"

void ignore_lists_destroy(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->ignore_lists.count; i++) {
        free(ledger->ignore_lists.items[i].client);
        free(ledger->ignore_lists.items[i].ignored);
    }
    array_destroy(&ledger->ignore_lists);
}

void ignore_lists_load(struct batch *batch)
{
    struct ledger *ledger = batch->ledger;
    ignore_lists_destroy(ledger);
    struct db_rows rows = db_query(batch_get_db(batch), "SELECT client, ignored FROM ignore_lists");
    while (db_next(&rows)) {
        array_push(&ledger->ignore_lists,
                   {string_copy(db_get_text(&rows, 0)), string_copy(db_get_text(&rows, 1))});
    }
    ledger->ignore_lists.has_format_1_mail = db_query_number(
        batch_get_db(batch),
        "SELECT count(*) FROM operations AS o"
        " WHERE number = (SELECT min(number) FROM operations) AND NOT " HAS_TEMPLATE_HASH);
}

void ignore_lists_add(struct batch *batch, const char *client, const char *ignored)
{
    if (!*ignored)
        return;
    for (size_t i = 0; i < batch->ledger->ignore_lists.count; i++) {
        const struct ignore_list *list = &batch->ledger->ignore_lists.items[i];
        if (strcmp(list->client, client) == 0 && strcmp(list->ignored, ignored) == 0)
            return;
    }
    db_write(batch_get_db(batch), "INSERT INTO ignore_lists VALUES (?1, ?2)", DB_TEXT(client),
             DB_TEXT(ignored));
    batch->reader->metadata.generation++;
    ignore_lists_load(batch);
}
