/* File ownership, user names and blocking writes. */
#pragma once

#include <sys/types.h>

#include <sendonce/base/span.h>

/* When running as root, gives `file` the owner and group of `directory`. Both are descriptors. */
void file_inherit_owner(int file, int directory);
/* Opens `name` in `directory`, creating it with mode 0600, and calls file_inherit_owner(). Returns
 * the descriptor, or -1 with errno set. */
int file_create_with_owner(int directory, const char *name, int flags);

/* Returns the name of `user`, which the caller frees, or nullptr if there is none. May block. */
char *get_user_name(uid_t user);

/* Writes all of `bytes`. Returns false, with errno set, on failure. */
bool write_all(int descriptor, struct span bytes);

/* Returns true if `descriptor` is a terminal, and TERM is not "dumb". */
bool supports_ansi_escapes(int descriptor);
