"""What the kernel is asked by a bare descriptor, as whoever the thread acts as."""

from libc cimport errno
from libc.stdio cimport snprintf
from posix.fcntl cimport O_CLOEXEC
from posix.unistd cimport readlink

cimport wire
from fusionpy._native.support.linux cimport (
    AT_EACCESS, AT_EMPTY_PATH, O_NOFOLLOW, O_PATH, PATH_MAX, RESOLVE_CACHED, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
    SYS_faccessat2, SYS_openat2, open_how, syscall,
)
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.errors cimport last_status


cdef int open_child(int directory, const char* name, bint may_wait, int* descriptor) noexcept nogil:
    """XDEV if something is mounted there."""
    cdef open_how how = open_how(
        O_PATH | O_NOFOLLOW | O_CLOEXEC,
        0,
        RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS | (0 if may_wait else RESOLVE_CACHED),
    )
    descriptor[0] = syscall(SYS_openat2, directory, name, &how, sizeof(how))
    if descriptor[0] >= 0:
        return wire.STATUS_OK
    if errno.errno == errno.EAGAIN and not may_wait:
        return MOVE_TO_METADATA_POOL
    return last_status()


cdef int ask_modes(int descriptor, int modes, int* allowed) noexcept nogil:
    """Add those of the R_OK, W_OK and X_OK bits in `modes` that the kernel allows."""
    cdef int mode, bit
    for bit in range(3):
        mode = modes & 1 << bit
        if not mode:
            continue
        if syscall(SYS_faccessat2, descriptor, b"", mode, AT_EMPTY_PATH | AT_EACCESS) == 0:
            allowed[0] |= mode
        elif errno.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            return last_status()
    return wire.STATUS_OK


cdef size_t read_path(int descriptor, char* path) noexcept nogil:
    """Into PATH_MAX bytes. Return its length, which is 0 if it is too long."""
    cdef char link[32]
    snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor)
    cdef ssize_t length = readlink(link, path, PATH_MAX)
    length = length if 0 < length < PATH_MAX else 0
    path[length] = 0
    return length
