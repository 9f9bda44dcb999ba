/* A name service for LD_PRELOAD that can hang and fail. name_service.py describes the directory that drives it. */

#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <nss.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static FILE *open_file(const char *name, const char *mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("MOCK_NSS"), name);
    return fopen(path, mode);
}

/* Whether the file has a line that the question starts with. */
static bool is_listed(const char *name, const char *question)
{
    FILE *file = open_file(name, "re");
    char line[256];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strncmp(question, line, strcspn(line, "\n")) == 0;
    if (file)
        fclose(file);
    return found;
}

enum { DEAD = -1 };

/* Returns an error number, or DEAD. */
static int receive(const char *function, const char *name, unsigned number)
{
    char question[2048];
    if (name)
        snprintf(question, sizeof question, "%s(%s)", function, name);
    else
        snprintf(question, sizeof question, "%s(%u)", function, number);
    FILE *log = open_file("questions", "ae");
    if (log) {
        fprintf(log, "%s\n", question);
        fclose(log);
    }
    while (is_listed("hang", question))
        usleep(10000);
    if (is_listed("dead", question))
        return DEAD;
    if (is_listed("absent", question))
        return ENOENT;
    return is_listed("fail", question) ? EIO : 0;
}

/* Like SSSD with Active Directory, it ignores case in qualified names, and finds users by e-mail address. */
static bool is_called(const struct passwd *user, const char *name)
{
    if (!strchr(name, '@'))
        return strcmp(user->pw_name, name) == 0;
    return strcasecmp(user->pw_name, name) == 0 || strcasecmp(user->pw_gecos, name) == 0;
}

static int find_user(const char *name, uid_t uid, struct passwd *user, char *buffer, size_t size, struct passwd **found)
{
    *found = NULL;
    int error = receive(name ? "getpwnam" : "getpwuid", name, uid);
    if (error == DEAD)
        return 0;
    if (error)
        return error;
    FILE *file = open_file("passwd", "re");
    while (!(error = fgetpwent_r(file, user, buffer, size, found)))
        if (name ? is_called(user, name) : user->pw_uid == uid)
            break;
    fclose(file);
    return error == ENOENT ? 0 : error;
}

static int find_group(const char *name, gid_t gid, struct group *group, char *buffer, size_t size, struct group **found)
{
    *found = NULL;
    int error = receive(name ? "getgrnam" : "getgrgid", name, gid);
    if (error == DEAD)
        return 0;
    if (error)
        return error;
    FILE *file = open_file("group", "re");
    while (!(error = fgetgrent_r(file, group, buffer, size, found)))
        if (name ? strcmp(group->gr_name, name) == 0 : group->gr_gid == gid)
            break;
    fclose(file);
    return error == ENOENT ? 0 : error;
}

int getpwnam_r(const char *name, struct passwd *user, char *buffer, size_t size, struct passwd **found)
{
    return find_user(name, 0, user, buffer, size, found);
}

int getpwuid_r(uid_t uid, struct passwd *user, char *buffer, size_t size, struct passwd **found)
{
    return find_user(NULL, uid, user, buffer, size, found);
}

int getgrnam_r(const char *name, struct group *group, char *buffer, size_t size, struct group **found)
{
    return find_group(name, 0, group, buffer, size, found);
}

int getgrgid_r(gid_t gid, struct group *group, char *buffer, size_t size, struct group **found)
{
    return find_group(NULL, gid, group, buffer, size, found);
}

/* The library has the name of SSSD's module, where only this call tells that the daemon is dead. */
enum nss_status _nss_sss_endpwent(void)
{
    return is_listed("dead", "endpwent") ? NSS_STATUS_NOTFOUND : NSS_STATUS_SUCCESS;
}

/* As in glibc, a failure only leaves the list short. A delayed answer is from before the delay. */
int getgrouplist(const char *name, gid_t primary, gid_t *groups, int *count)
{
    enum { BUFFER_SIZE = 1 << 20 };
    FILE *file = open_file("group", "re");
    bool has_failed = receive("getgrouplist", name, 0);
    char *buffer = malloc(BUFFER_SIZE);
    struct group group, *found;
    int room = *count;
    groups[0] = primary;
    *count = 1;
    while (!has_failed && !fgetgrent_r(file, &group, buffer, BUFFER_SIZE, &found))
        for (char **member = group.gr_mem; *member; member++)
            if (strcmp(*member, name) == 0 && group.gr_gid != primary && ++*count <= room)
                groups[*count - 1] = group.gr_gid;
    free(buffer);
    fclose(file);
    return *count > room ? -1 : *count;
}

/* Samba uses the older functions. */
#define WITH_STATIC_BUFFER(type, function, key_type) \
    struct type *function(key_type key) \
    { \
        static struct type entry; \
        static char buffer[1 << 16]; \
        struct type *found = NULL; \
        errno = function##_r(key, &entry, buffer, sizeof buffer, &found); \
        return found; \
    }

WITH_STATIC_BUFFER(passwd, getpwnam, const char *)
WITH_STATIC_BUFFER(passwd, getpwuid, uid_t)
WITH_STATIC_BUFFER(group, getgrnam, const char *)
WITH_STATIC_BUFFER(group, getgrgid, gid_t)
