/* File ownership, user names and blocking writes. */
#include <sendonce/base/os.h>

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sendonce/base/text.h>

void file_inherit_owner(int file, int directory)
{
    struct stat owner;
    /* A failure is ignored: it means that the file system does not support ownership. */
    if (geteuid() == 0 && fstat(directory, &owner) == 0)
        (void)!fchown(file, owner.st_uid, owner.st_gid);
}

/* Returns true if `file` has several hard links and a different owner from `directory`. The
 * directory's owner could use such a link to take ownership of another user's file. */
static bool is_foreign_hard_link(int file, int directory)
{
    struct stat status;
    struct stat owner;
    return fstat(file, &status) == 0 && status.st_nlink > 1 && fstat(directory, &owner) == 0 &&
           status.st_uid != owner.st_uid;
}

int file_create_with_owner(int directory, const char *name, int flags)
{
    int file = openat(directory, name, flags | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return -1;
    if (is_foreign_hard_link(file, directory)) {
        close(file);
        errno = EMLINK;
        return -1;
    }
    file_inherit_owner(file, directory);
    return file;
}

char *get_user_name(uid_t user)
{
    struct passwd entry;
    struct passwd *found = nullptr;
    char entry_storage[4096];
    getpwuid_r(user, &entry, entry_storage, sizeof entry_storage, &found);
    return found ? utf8_sanitize(span_from_string(found->pw_name)) : nullptr;
}

bool write_all(int descriptor, struct span bytes)
{
    for (size_t done = 0; done < bytes.length;) {
        ssize_t written = write(descriptor, bytes.data + done, bytes.length - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

bool supports_ansi_escapes(int descriptor)
{
    return isatty(descriptor) && !span_equal_ignore_case(span_from_string(getenv("TERM")), "dumb");
}
