"""A cache of fixed size for facts about a file that hold until its ctime moves.

An inode number can be reused, but never with a ctime that was already old. So entries need no invalidating.
"""

from libc.stdlib cimport calloc
from libc.string cimport memcmp, memcpy, memmove

from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock


cdef int open_memo(Memo* memo, size_t set_count, size_t value_size) except -1:
    """`set_count` is a power of two."""
    if value_size > MEMO_VALUE_BYTES:
        raise ValueError("the value is too large for a memo")
    memo.entries = <MemoEntry*>calloc(set_count * MEMO_WAYS, sizeof(MemoEntry))
    if memo.entries == NULL:
        raise MemoryError
    memo.set_count = set_count
    memo.value_size = value_size
    for stripe in range(MEMO_LOCKS):
        pthread_mutex_init(&memo.locks[stripe].mutex, NULL)
    return 0


cdef inline size_t lock_set(Memo* memo, const MemoKey* key) noexcept nogil:
    cdef size_t index = xxhash(key, sizeof(MemoKey)) & (memo.set_count - 1)
    pthread_mutex_lock(&memo.locks[index % MEMO_LOCKS].mutex)
    return index


cdef inline size_t way_of(const MemoEntry* entries, const MemoKey* key) noexcept nogil:
    """MEMO_WAYS if the set lacks the key."""
    cdef size_t way = 0
    while way < MEMO_WAYS and memcmp(&entries[way].key, key, sizeof(MemoKey)):
        way += 1
    return way


cdef bint recall(Memo* memo, MemoKey key, void* value) noexcept nogil:
    cdef size_t index = lock_set(memo, &key)
    cdef const MemoEntry* entries = &memo.entries[index * MEMO_WAYS]
    cdef size_t way = way_of(entries, &key)
    if way < MEMO_WAYS:
        memcpy(value, entries[way].value, memo.value_size)
    pthread_mutex_unlock(&memo.locks[index % MEMO_LOCKS].mutex)
    return way < MEMO_WAYS


cdef void remember(Memo* memo, MemoKey key, const void* value) noexcept nogil:
    cdef size_t index = lock_set(memo, &key)
    cdef MemoEntry* entries = &memo.entries[index * MEMO_WAYS]
    cdef size_t replaced = min(way_of(entries, &key), <size_t>MEMO_WAYS - 1)
    memmove(entries + 1, entries, replaced * sizeof(MemoEntry))
    entries[0].key = key
    memcpy(entries[0].value, value, memo.value_size)
    pthread_mutex_unlock(&memo.locks[index % MEMO_LOCKS].mutex)
