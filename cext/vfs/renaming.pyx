"""What work on directories by descriptor needs and Python lacks. The system calls wait."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.string cimport memcpy
from posix.fcntl cimport O_CLOEXEC, O_DIRECTORY, O_RDONLY

from fusionpy._native.state.model cimport FileKey
from fusionpy._native.support.linux cimport (
    O_NOFOLLOW, O_PATH, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV, SYS_openat2, file_handle, open_by_handle_at, open_how,
    syscall,
)
from fusionpy._native.vfs.files cimport read_key


cdef extern from "<stdio.h>" nogil:
    enum:
        RENAME_NOREPLACE
    int renameat2(int, const char*, int, const char*, unsigned int)


cdef int checked(int result) except -1:
    # Taking the GIL back keeps errno.
    if result < 0:
        PyErr_SetFromErrno(OSError)
    return result


def open_entry(int directory, const char* name):
    """An O_PATH descriptor of the entry itself, even of a symbolic link. A mount gives EXDEV."""
    cdef open_how how = open_how(O_PATH | O_NOFOLLOW | O_CLOEXEC, 0, RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS)
    with nogil:
        descriptor = syscall(SYS_openat2, directory, name, &how, sizeof(how))
    return checked(descriptor)


def bookmark(int file):
    """What finds the file again, wherever it has been moved, without holding a descriptor."""
    cdef FileKey key
    checked(-1 if read_key(file, 0, &key) else 0)
    return (<char*>&key)[:sizeof(key)]


def open_bookmark(int neighbour, bytes mark not None, int flags=O_RDONLY | O_DIRECTORY):
    """By default a directory, for reading. `neighbour` is on the same mount, and not an O_PATH descriptor."""
    cdef FileKey key
    if len(mark) != sizeof(key):
        raise ValueError("not a bookmark")
    memcpy(&key, <char*>mark, sizeof(key))
    with nogil:
        descriptor = open_by_handle_at(neighbour, <file_handle*>&key.length, flags | O_CLOEXEC)
    return checked(descriptor)


def rename_to_new_name(int directory, const char* old, const char* new, new_directory=None):
    """Unlike os.rename, this never replaces anything."""
    cdef int target = directory if new_directory is None else new_directory
    with nogil:
        result = renameat2(directory, old, target, new, RENAME_NOREPLACE)
    checked(result)
