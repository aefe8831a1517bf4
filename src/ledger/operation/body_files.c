/* Finds and removes orphan body files, which a crash leaves behind. */
#include <sendonce/ledger/prune.h>

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sendonce/base/memory.h>

#include "../ledger_state.h"
#include "../store.h"
#include "body_files.h"

static constexpr int FILES_PER_TRANSACTION = 256;

bool is_valid_body_file_name(const char *name)
{
    return strlen(name) == BODY_NAME_SIZE - 1 && !name[strspn(name, "0123456789abcdef")];
}

int body_directory_open(const char *data_dir)
{
    char *path = string_format("%s/" BODY_DIRECTORY, data_dir);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    free(path);
    return directory;
}

/* Returns false at the end of the directory. */
static bool read_earlier_names(const struct ledger *ledger, DIR *directory, struct buffer *names)
{
    const char *prefix = ledger->body_name_prefix;
    while (names->length < (size_t)FILES_PER_TRANSACTION * BODY_NAME_SIZE) {
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return false;
        if (is_valid_body_file_name(entry->d_name) &&
            strncmp(entry->d_name, prefix, strlen(prefix)) != 0)
            buffer_append(names, entry->d_name, BODY_NAME_SIZE);
    }
    return true;
}

static bool remove_unreferenced(struct ledger *ledger, struct ledger_reader *reader,
                                struct span names, int64_t *removed_count, struct error *error)
{
    if (!names.length)
        return true;
    AUTO_BUFFER orphans = {};
    reader_begin(reader);
    for (size_t offset = 0; offset < names.length; offset += BODY_NAME_SIZE)
        if (reader->db->shared || !body_file_is_referenced(reader, names.data + offset))
            buffer_append(&orphans, names.data + offset, BODY_NAME_SIZE);
    if (!reader_end(reader, error))
        return false;
    for (size_t offset = 0; offset < orphans.length; offset += BODY_NAME_SIZE)
        *removed_count += unlinkat(ledger->body_directory, orphans.data + offset, 0) == 0;
    return true;
}

bool body_files_sweep(struct ledger *ledger, struct ledger_reader *reader,
                      struct orphan_sweep *sweep, struct error *error)
{
    sweep->is_complete = true;
    /* With PostgreSQL, they may be those of a SQLite ledger that is still to be migrated. */
    if (ledger->options.url && faccessat(ledger->body_directory, "../" LEDGER_FILE, F_OK, 0) == 0)
        return true;
    int descriptor = openat(ledger->body_directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = descriptor < 0 ? nullptr : fdopendir(descriptor);
    if (!directory)
        return true;
    bool succeeded = true;
    do {
        AUTO_BUFFER names = {};
        bool has_more = read_earlier_names(ledger, directory, &names);
        succeeded = remove_unreferenced(ledger, reader, buffer_get_span(&names),
                                        &sweep->removed_count, error);
        sweep->is_complete = succeeded && !has_more;
    } while (succeeded && !sweep->is_complete &&
             !(sweep->should_stop && sweep->should_stop(sweep->context)));
    closedir(directory);
    return succeeded;
}

bool body_file_is_referenced(struct ledger_reader *reader, const char *name)
{
    return db_query_number(reader->db, "SELECT number FROM operations WHERE file = ?1",
                           DB_TEXT(name));
}

bool body_files_remove_orphans(struct ledger *ledger, struct ledger_reader *reader,
                               int64_t *removed, struct error *error)
{
    struct orphan_sweep sweep = {};
    bool succeeded = ledger->options.serving || body_files_sweep(ledger, reader, &sweep, error);
    *removed += sweep.removed_count;
    return succeeded;
}
