/* Converts the domain of an address with libidn2, by IDNA2008 with the mapping of UTS #46. */
#include <sendonce/mail/idn.h>

#include <strings.h>

#include <idn2.h>

#include <sendonce/base/memory.h>
#include <sendonce/base/text.h>

#define A_LABEL_PREFIX "xn--"
#define HOST_NAME_BYTES "abcdefghijklmnopqrstuvwxyz0123456789.-_"

/* Returns "" if `address` has no domain. */
static const char *get_domain(const char *address)
{
    const char *at_sign = strrchr(address, '@');
    return at_sign ? at_sign + 1 : address + strlen(address);
}

static char *replace_domain(const char *address, const char *domain)
{
    return string_format("%.*s%s", (int)(get_domain(address) - address), address, domain);
}

bool idn_is_in_address(const char *address)
{
    const char *domain = get_domain(address);
    return !text_is_ascii(span_from_string(domain)) ||
           (strstr(domain, "--") && strcasestr(domain, A_LABEL_PREFIX));
}

char *idn_convert_to_ascii(const char *address)
{
    const char *domain = get_domain(address);
    AUTO_FREE char *ascii = nullptr;
    if (text_is_ascii(span_from_string(domain)) ||
        idn2_to_ascii_8z(domain, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK)
        return nullptr;
    /* The mapping turns some code points into delimiters, such as U+FF1E into ">". */
    return *ascii && !ascii[strspn(ascii, HOST_NAME_BYTES)] ? replace_domain(address, ascii)
                                                            : nullptr;
}

bool idn_addresses_equal(const char *left, const char *right)
{
    if (strncasecmp(left, right, (size_t)(get_domain(left) - left)) != 0)
        return false;
    AUTO_FREE char *left_ascii = idn_convert_to_ascii(left);
    AUTO_FREE char *right_ascii = idn_convert_to_ascii(right);
    return strcasecmp(left_ascii ? left_ascii : left, right_ascii ? right_ascii : right) == 0;
}

char *idn_make_address_key(const char *address)
{
    AUTO_FREE char *ascii = idn_convert_to_ascii(address);
    struct buffer key = {};
    text_append_lower(&key, span_from_string(ascii ? ascii : address));
    return buffer_detach(&key);
}

/* Returns nullptr unless the result converts back to `address`, whose domain must be ASCII. */
static char *convert_to_unicode(const char *address)
{
    AUTO_BUFFER lowercase = {};
    AUTO_FREE char *domain = nullptr;
    text_append_lower(&lowercase, span_from_string(get_domain(address)));
    if (idn2_to_unicode_8z8z(buffer_get_string(&lowercase), &domain, 0) != IDN2_OK)
        return nullptr;
    AUTO_FREE char *unicode = replace_domain(address, domain);
    AUTO_FREE char *ascii = idn_convert_to_ascii(unicode);
    return ascii && strcasecmp(ascii, address) == 0 ? string_copy(unicode) : nullptr;
}

struct idn_spellings idn_list_spellings(const char *address)
{
    struct idn_spellings spellings = {};
    if (!idn_is_in_address(address))
        return spellings;
    char *ascii = idn_convert_to_ascii(address);
    char *unicode = convert_to_unicode(ascii ? ascii : address);
    if (ascii)
        spellings.items[spellings.count++] = ascii;
    if (unicode && strcasecmp(unicode, address) != 0)
        spellings.items[spellings.count++] = unicode;
    else
        free(unicode);
    return spellings;
}

void idn_spellings_destroy(struct idn_spellings *spellings)
{
    while (spellings->count)
        free(spellings->items[--spellings->count]);
}
