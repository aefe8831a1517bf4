/* json_load_object() gives the same result as Jansson's parser. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include <sendonce/base/json_scanner.h>
#include <sendonce/base/memory.h>

static void assert_same_result(struct span text)
{
    json_auto_t *expected = json_loadb(text.data, text.length, 0, nullptr);
    json_auto_t *actual = json_load_object(text);
    if (expected ? !json_equal(expected, actual) : actual != nullptr)
        fail_msg("different results for %.*s", (int)text.length, text.data);
}

static void each_prefix_and_single_byte_mutation_matches_jansson(void **)
{
    static const char *const samples[] = {
        "{\"a\":[1,-20,0,true,false,null,[],{}],\"b\":{\"\":\"\",\"c\":[{\"d\":\"März\"}]},\"a\":2}",
        "{\"reply\":\"\\\"250\\\" \\\\ \\/\\b\\f\\r\\n\\tok\",\"na\\nme\":\"\\n\"}",
        "{\"text\":\"\\u00e4\\ud83d\\ude00\\u0001\"}",
        "{\"min\":-9223372036854775808,\"max\":9223372036854775807,\"real\":1.5}",
        "{\"min\":-9223372036854775808,\"max\":9223372036854775807}",
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        size_t length = strlen(samples[i]);
        for (size_t offset = 0; offset < length; offset++) {
            AUTO_FREE char *mutated = string_copy(samples[i]);
            assert_same_result((struct span){mutated, offset + 1});
            for (int byte = 0; byte <= UINT8_MAX; byte++) {
                mutated[offset] = (char)byte;
                assert_same_result((struct span){mutated, length});
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_prefix_and_single_byte_mutation_matches_jansson),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
