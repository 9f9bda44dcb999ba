"""The table of files in use, keyed by the kernel's handle, and their attributes."""

import os

from cpython.exc cimport PyErr_SetFromErrno
from libc cimport errno
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free
from posix.fcntl cimport O_CLOEXEC, O_NOCTTY, O_NONBLOCK, fcntl
from posix.stat cimport S_IFMT
from posix.unistd cimport close

cimport wire
from fusionpy._native.state.files cimport clear_file_state
from fusionpy._native.state.model cimport MAX_KERNEL_HANDLE, READING, WRITE_LEASE, WRITING
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_note, atomic_set
from fusionpy._native.support.cache cimport Cache, cache_get, cache_put, open_cache
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    AT_EMPTY_PATH, CLOCK_REALTIME_COARSE, F_DUPFD_CLOEXEC, POSIX_FADV_DONTNEED, file_handle, monotonic_now,
    name_to_handle_at, openat, posix_fadvise, read_clock, stat_descriptor,
)
from fusionpy._native.support.table cimport find, insert, open_table
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.snapshots.records cimport Record, apply_record, is_view, read_record_of, record_of

cdef enum:
    BUCKETS = 1 << 17

open_table(&file_table, BUCKETS)
# Until when files are contended, for those whose entries have been closed since.
cdef Cache contention
open_cache(&contention, 1 << 12, 2 * sizeof(int64_t))

cdef int descriptor_directory = os.open("/proc/self/fd", os.O_PATH)


def _forget_parents_descriptors():
    """A program may import this and then fork. It would reopen whatever its parent has under the same number."""
    global descriptor_directory
    close(descriptor_directory)
    descriptor_directory = -1  # In case there is no /proc.
    descriptor_directory = os.open("/proc/self/fd", os.O_PATH)


os.register_at_fork(after_in_child=_forget_parents_descriptors)


cdef int read_key(int descriptor, uint64_t device, FileKey* key) noexcept nogil:
    cdef int mount_id
    key.device = device
    key.length = MAX_KERNEL_HANDLE
    if name_to_handle_at(descriptor, "", <file_handle*>&key.length, &mount_id, AT_EMPTY_PATH):
        return last_status()
    return wire.STATUS_OK


cdef File* find_file(const FileKey* key) noexcept nogil:
    cdef File* file = <File*>find(&file_table, key, key_length(key))
    cdef int64_t now = monotonic_now()
    if file != NULL and atomic_get(&file.last_used) != now:
        atomic_note(&file.last_used, now)
    return file


cdef CacheKey lasting_key(const File* file) noexcept nogil:
    return CacheKey(file.key.device, file.inode, 0, xxhash(&file.key, key_length(&file.key)))


cdef void note_contention(File* file, int64_t until, bint among_readers) noexcept nogil:
    """On the front end."""
    atomic_set(&file.contended_until[<int>WRITING], until)
    if among_readers:
        atomic_set(&file.contended_until[<int>READING], until)
    cache_put(&contention, lasting_key(file), file.contended_until)


cdef int adopt_file(int path_descriptor, const FileKey* key, File** adopted) noexcept nogil:
    """Take over an O_PATH descriptor, even on failure, and give a reference to its file."""
    cdef struct_stat stat
    cdef int status = last_status() if stat_descriptor(path_descriptor, &stat) else wire.STATUS_OK
    cdef File* file = NULL if status else <File*>calloc(1, sizeof(File) + (sizeof(Record) if is_view(key) else 0))
    if file != NULL and is_view(key):
        status = read_record_of(path_descriptor, key, record_of(file))
        stat.st_mode = record_of(file).mode
    if file == NULL or status:
        free(file)
        close(path_descriptor)
        return status or wire.STATUS_DELAY
    atomic_add(&descriptors_open, 1)
    file.key = key[0]
    file.path_descriptor = path_descriptor
    file.format = stat.st_mode & S_IFMT
    file.inode = stat.st_ino
    file.last_used = monotonic_now()
    file.writer = file.direct_writer = -1
    clear_file_state(file)
    cache_get(&contention, lasting_key(file), file.contended_until)
    adopted[0] = <File*>insert(&file_table, &file.entry, &file.key, key_length(key))
    if adopted[0] != file:
        destroy_file(file)
    return wire.STATUS_OK


cdef void close_counted(int descriptor) noexcept nogil:
    if descriptor >= 0:
        close(descriptor)
        atomic_add(&descriptors_open, -1)


cdef void drop_if_uncached(const File* file, int descriptor) noexcept nogil:
    if atomic_get(&file.is_uncached):
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED)


cdef void destroy_file(File* file) noexcept nogil:
    if file.is_readable:
        drop_if_uncached(file, file.path_descriptor)
    close_counted(file.direct_writer)
    close_counted(file.writer)
    close_counted(file.path_descriptor)
    free(file.cache_notes)
    free(file)


cdef int reopen_descriptor(int descriptor, int flags) noexcept nogil:
    """As whoever the thread acts as. O_NONBLOCK: never wait for another's lease."""
    cdef char name[DESCRIPTOR_PATH_BYTES]
    snprintf(name, sizeof(name), "%d", descriptor)
    return openat(descriptor_directory, name, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)


cdef int reopen(File* file, int flags) noexcept nogil:
    cdef int descriptor = -1
    atomic_add(&file.reopenings, 1)
    if atomic_get(&file.holds_opens):
        errno.errno = errno.EAGAIN
    else:
        descriptor = reopen_descriptor(file.path_descriptor, flags)
    atomic_add(&file.reopenings, -1)
    return descriptor


cdef int reopen_beside_lease(File* file, int flags) noexcept nogil:
    """The server's own write lease allows no open, so under one this shares its description instead."""
    if atomic_get(&file.lease) == WRITE_LEASE:
        return fcntl(file.path_descriptor, F_DUPFD_CLOEXEC, 0)
    return reopen(file, flags)


cdef const char* path_of(const File* file, char* storage) noexcept nogil:
    """Names this very file, even a symlink, for system calls that refuse an O_PATH descriptor."""
    snprintf(storage, DESCRIPTOR_PATH_BYTES, "/proc/self/fd/%d", file.path_descriptor)
    return storage


cdef int read_status(int descriptor, FileStatus* status) noexcept nogil:
    status.taken_at = read_clock(CLOCK_REALTIME_COARSE)
    status.change_must_not_repeat = False
    return last_status() if stat_descriptor(descriptor, &status.stat) else wire.STATUS_OK


cdef int read_file_status(File* file, FileStatus* status) noexcept nogil:
    cdef int failure = read_status(file.path_descriptor, status)
    if failure:
        return failure
    if is_view(&file.key):
        apply_record(record_of(file), &file.key, &status.stat)
    if status.stat.st_nlink:
        status.stat.st_nlink -= min(<int64_t>status.stat.st_nlink, atomic_get(&file.hidden_links))
        return wire.STATUS_OK
    # Our descriptor keeps a removed file alive. Only an open may keep it reachable.
    atomic_set(&file.is_unlinked, True)
    return wire.STATUS_OK if atomic_get(&file.is_open) else wire.STATUS_STALE


def kernel_handle(int descriptor):
    cdef FileKey key
    if read_key(descriptor, 0, &key):
        PyErr_SetFromErrno(OSError)
    return key.bytes[:key.length]


def set_descriptor_budget(int64_t budget):
    global descriptor_budget
    descriptor_budget = budget


def count_descriptors(int64_t growth):
    """Those that Python keeps for a file."""
    atomic_add(&descriptors_open, growth)


def counters():
    return {"files": atomic_get(&file_table.size), "descriptors": atomic_get(&descriptors_open)}
