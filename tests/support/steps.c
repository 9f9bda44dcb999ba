/* Preloaded, it stops a thread of the change pool for good at a chosen step: before or after one of these calls.

   The file that STEPS names has two ints: how many steps are left, or 0 to stop at none, and how many threads have
   stopped. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static _Atomic int *shared;

__attribute__((constructor)) static void share(void) {
    int file = open(getenv("STEPS"), O_RDWR);
    shared = mmap(NULL, 2 * sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static void step(void) {
    char thread[16];
    int error = errno;
    if (shared[0] > 0 && prctl(PR_GET_NAME, thread) == 0 && strstr(thread, "change") && --shared[0] == 0)
        for (shared[1]++;;)
            pause();
    errno = error;
}

#define BETWEEN_STEPS(name, parameters, ...) \
    int name parameters { \
        step(); \
        int result = ((int (*) parameters)dlsym(RTLD_NEXT, #name))(__VA_ARGS__); \
        step(); \
        return result; \
    }

BETWEEN_STEPS(fsetxattr, (int a, const char *b, const void *c, size_t d, int e), a, b, c, d, e)
BETWEEN_STEPS(renameat, (int a, const char *b, int c, const char *d), a, b, c, d)
BETWEEN_STEPS(unlinkat, (int a, const char *b, int c), a, b, c)
BETWEEN_STEPS(linkat, (int a, const char *b, int c, const char *d, int e), a, b, c, d, e)
BETWEEN_STEPS(symlinkat, (const char *a, int b, const char *c), a, b, c)
BETWEEN_STEPS(mkdirat, (int a, const char *b, mode_t c), a, b, c)
BETWEEN_STEPS(mknodat, (int a, const char *b, mode_t c, dev_t d), a, b, c, d)
BETWEEN_STEPS(fsync, (int a), a)

/* With 64-bit offsets, which the server is built for, this is what openat calls. */
int openat64(int directory, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (flags & O_CREAT)
        step();
    int result = ((int (*)(int, const char *, int, ...))dlsym(RTLD_NEXT, "openat64"))(directory, name, flags, mode);
    if (flags & O_CREAT)
        step();
    return result;
}
