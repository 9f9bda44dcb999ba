from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from posix.stat cimport struct_stat

from fusionpy._native.support.atomics cimport atomic_add
from fusionpy._native.support.linux cimport NANOSECONDS, nanoseconds_of, pthread_mutex_t
from fusionpy._native.support.memo cimport MemoKey
from fusionpy._native.support.table cimport Entry, Table

cdef enum:
    MAX_KERNEL_HANDLE = 64

cdef enum Direction:
    READING
    WRITING

# From `length` on, this is the kernel's struct file_handle.
cdef struct FileKey:
    uint64_t device
    uint32_t length
    int32_t type
    uint8_t bytes[MAX_KERNEL_HANDLE]

# One for each file in use, whichever exports reach it.
cdef struct File:
    Entry entry
    FileKey key
    # O_PATH, until the first read makes it a readable one under the same number.
    int path_descriptor
    uint32_t format
    int64_t last_used
    int64_t found_cold_at
    int64_t is_readable
    int64_t is_open
    int64_t is_unlinked
    int64_t hidden_links
    # An export that keeps no cache has moved its data.
    int64_t is_uncached

    # `lock` guards this group, and is never held across a wait.
    pthread_mutex_t lock
    int writer
    int64_t in_flight[2]
    uint32_t denied_share
    void* cache_notes

    # `sync_lock` is held across a sync.
    pthread_mutex_t sync_lock
    int64_t is_dirty
    int64_t syncs_begun
    int64_t syncs_failed
    int sync_failure

cdef struct FileStatus:
    struct_stat stat
    # The kernel's coarse clock, just before the stat.
    int64_t taken_at
    bint change_must_not_repeat

cdef Table file_table
cdef int64_t descriptors_open
cdef int64_t descriptor_budget

cdef int read_key(int descriptor, uint64_t device, FileKey* key) noexcept nogil
cdef File* find_file(const FileKey* key) noexcept nogil
cdef int adopt_file(int path_descriptor, const FileKey* key, File** adopted) noexcept nogil
cdef void destroy_file(File* file) noexcept nogil
cdef int reopen(const File* file, int flags) noexcept nogil
cdef void drop_if_uncached(const File* file, int descriptor) noexcept nogil
cdef void close_counted(int descriptor) noexcept nogil
cdef int read_status(int descriptor, FileStatus* status) noexcept nogil
cdef int read_file_status(File* file, FileStatus* status) noexcept nogil
cdef uint64_t change_of(const FileStatus* status) noexcept nogil


cdef inline bint has_settled(const FileStatus* status) noexcept nogil:
    """Whether the ctime can stand for the file's state. A change sets it first, and may share it with the next."""
    return status.taken_at - nanoseconds_of(&status.stat.st_ctim) >= NANOSECONDS


cdef inline MemoKey memo_key(const FileStatus* status, uint64_t detail) noexcept nogil:
    return MemoKey(status.stat.st_dev, status.stat.st_ino, nanoseconds_of(&status.stat.st_ctim), detail)


cdef inline File* hold_file(File* file) noexcept nogil:
    if file != NULL:
        atomic_add(&file.entry.references, 1)
    return file


cdef inline void release_file(File* file) noexcept nogil:
    # The table's own reference is the last, so this never closes anything and never waits.
    if file != NULL:
        atomic_add(&file.entry.references, -1)
