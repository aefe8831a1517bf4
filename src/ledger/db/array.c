/* Encodes array parameters in PostgreSQL's binary format. */
#include "array.h"

#include <endian.h>
#include <string.h>

struct array_header {
    uint32_t dimension_count;
    uint32_t flags;
    uint32_t element_oid;
    uint32_t length;
    uint32_t lower_bound;
};

uint32_t db_type_get_oid(enum db_type type)
{
    static const uint32_t oids[] = {
        [DB_TYPE_NUMBER] = 20, [DB_TYPE_TEXT] = 25, [DB_TYPE_BLOB] = 17, [DB_TYPE_ARRAY] = 0};
    return oids[type];
}

void db_array_append(struct db_array *array, struct db_value value)
{
    struct array_header header = {
        .dimension_count = htobe32(1),
        .element_oid = htobe32(db_type_get_oid(value.type)),
        .length = htobe32((uint32_t)++array->count),
        .lower_bound = htobe32(1),
    };
    if (!array->bytes.length)
        buffer_append(&array->bytes, &header, sizeof header);
    memcpy(array->bytes.data, &header, sizeof header);

    uint64_t number = htobe64((uint64_t)value.number);
    if (value.type == DB_TYPE_NUMBER)
        value.bytes = (struct span){(const char *)&number, sizeof number};
    uint32_t length = value.null ? UINT32_MAX : htobe32((uint32_t)value.bytes.length);
    buffer_append(&array->bytes, &length, sizeof length);
    if (!value.null)
        buffer_append(&array->bytes, value.bytes.data, value.bytes.length);
}

/* An empty array has no element type, so it is sent as nullptr, for which unnest() gives no rows.
 */
struct db_value db_array_get_value(const struct db_array *array)
{
    return (struct db_value){
        .type = DB_TYPE_ARRAY, .null = !array->count, .bytes = buffer_get_span(&array->bytes)};
}

void db_array_clear(struct db_array *array)
{
    buffer_truncate(&array->bytes, 0);
    array->count = 0;
}

void db_array_destroy(struct db_array *array)
{
    buffer_destroy(&array->bytes);
    array->count = 0;
}
