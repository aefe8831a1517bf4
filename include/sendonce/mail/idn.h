/* Addresses with an internationalized domain name (RFC 5890), which has an ASCII spelling with
 * A-labels and a Unicode spelling with U-labels. */
#pragma once

#include <stddef.h>

/* Returns true if the domain is not ASCII, or has an A-label. */
bool idn_is_in_address(const char *address);
/* Returns `address` with A-labels, or nullptr if its domain is already ASCII or is not a valid IDN.
 * The local part is unchanged. The caller frees the result. */
char *idn_convert_to_ascii(const char *address);

/* Compares addresses, ignoring ASCII case and the spelling of an IDN. */
bool idn_addresses_equal(const char *left, const char *right);

/* Returns a string that is equal for addresses that idn_addresses_equal() equates. The caller frees
 * it. */
char *idn_make_address_key(const char *address);

/* The other spellings of an address: with A-labels, and with normalized U-labels. */
struct idn_spellings {
    char *items[2];
    size_t count;
};

/* Allocates nothing unless idn_is_in_address() is true. */
struct idn_spellings idn_list_spellings(const char *address);
void idn_spellings_destroy(struct idn_spellings *spellings);
