from libc.stdint cimport int64_t, uint8_t, uint64_t

from fusionpy._native.support.table cimport TableLock

cdef enum:
    MEMO_LOCKS = 1024
    MEMO_WAYS = 4
    MEMO_VALUE_BYTES = 24

# A file as it was at one ctime, and whatever else the fact depends on.
cdef struct MemoKey:
    uint64_t device
    uint64_t inode
    int64_t ctime
    uint64_t detail

cdef struct MemoEntry:
    MemoKey key
    uint8_t value[MEMO_VALUE_BYTES]

cdef struct Memo:
    # In sets of MEMO_WAYS, each with its newest entry first.
    MemoEntry* entries
    size_t set_count
    size_t value_size
    TableLock locks[MEMO_LOCKS]

cdef int open_memo(Memo* memo, size_t set_count, size_t value_size) except -1
cdef bint recall(Memo* memo, MemoKey key, void* value) noexcept nogil
cdef void remember(Memo* memo, MemoKey key, const void* value) noexcept nogil
