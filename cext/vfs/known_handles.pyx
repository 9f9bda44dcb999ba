"""Remembers the kernel's handles of listed files, so that listing one again takes only a stat.

An inode number can be reused, but never with a ctime that was already old. So entries need no invalidating.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove

from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    nanoseconds_of, pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)
from fusionpy._native.vfs.files cimport has_settled

cdef enum:
    SETS = 1 << 15
    WAYS = 4
    LOCKS = 1024
    # XFS needs 12 and ext4 8.
    LONGEST_HANDLE = 16

cdef struct Version:
    uint64_t device
    uint64_t inode
    int64_t ctime

cdef struct Known:
    Version version
    uint32_t length
    int32_t type
    uint8_t bytes[LONGEST_HANDLE]

# Each set has its newest entry first.
cdef Known sets[SETS][WAYS]
cdef pthread_mutex_t locks[LOCKS]

for stripe in range(LOCKS):
    pthread_mutex_init(&locks[stripe], NULL)


cdef inline size_t lock_set(const FileStatus* status, Version* version) noexcept nogil:
    version[0] = Version(status.stat.st_dev, status.stat.st_ino, nanoseconds_of(&status.stat.st_ctim))
    cdef size_t index = xxhash(version, sizeof(Version)) % SETS
    pthread_mutex_lock(&locks[index % LOCKS])
    return index


cdef bint recall_key(const FileStatus* status, FileKey* key) noexcept nogil:
    cdef Version version
    cdef size_t index = lock_set(status, &version)
    cdef const Known* known
    cdef bint found = False
    for way in range(WAYS):
        known = &sets[index][way]
        found = memcmp(&known.version, &version, sizeof(Version)) == 0
        if found:
            key.length = known.length
            key.type = known.type
            memcpy(key.bytes, known.bytes, LONGEST_HANDLE)
            break
    pthread_mutex_unlock(&locks[index % LOCKS])
    return found


cdef void remember_key(const FileStatus* status, const FileKey* key) noexcept nogil:
    """Both must come from one descriptor."""
    cdef Version version
    if key.length > LONGEST_HANDLE or not has_settled(status):
        return
    cdef size_t index = lock_set(status, &version)
    cdef Known* newest = &sets[index][0]
    memmove(newest + 1, newest, (WAYS - 1) * sizeof(Known))
    newest.version = version
    newest.length = key.length
    newest.type = key.type
    memcpy(newest.bytes, key.bytes, key.length)
    pthread_mutex_unlock(&locks[index % LOCKS])
