"""Closes the descriptors that nobody uses, so that their number and removed files' space return."""

from libc.stdint cimport INT64_MAX, int64_t

cimport wire
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now, pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.support.table cimport Entry, is_empty, remove_unused
cimport fusionpy._native.vfs.files as files
from fusionpy._native.vfs.durability cimport close_clean_writer, sync_file
from fusionpy._native.vfs.files cimport File, destroy_file, drop_if_uncached, hold_file, release_file
from fusionpy._native.vfs.outcomes cimport MOVE_TO_METADATA_POOL

cdef enum:
    # At the budget, free this share of it at once, so that most calls still run inline.
    SHARE_TO_FREE = 16
    TRIMS_PER_BUCKET = 32

cdef struct Sweep:
    int64_t unused_since
    File* to_trim[TRIMS_PER_BUCKET]
    size_t trims

cdef int64_t clock_hand = 0


cdef bint is_evictable(Entry* entry, void* context) noexcept nogil:
    cdef File* file = <File*>entry
    cdef Sweep* sweep = <Sweep*>context
    cdef bint is_held = atomic_get(&entry.references) > 1
    if atomic_get(&file.is_unlinked) and not is_held:
        return True
    if atomic_get(&file.last_used) > sweep.unused_since:
        return False
    if not is_held and not atomic_get(&file.is_dirty):
        return True
    pthread_mutex_lock(&file.lock)
    cdef bint has_writer = file.writer >= 0
    pthread_mutex_unlock(&file.lock)
    if (has_writer or atomic_get(&file.is_uncached)) and sweep.trims < TRIMS_PER_BUCKET:
        sweep.to_trim[sweep.trims] = hold_file(file)
        sweep.trims += 1
    return False


cdef void trim(File* file) noexcept nogil:
    """Leave only one descriptor. A dirty file is synced while a COMMIT can still learn of a failure."""
    if atomic_get(&file.is_dirty):
        sync_file(file, atomic_get(&file.syncs_failed))
    close_clean_writer(file)
    drop_if_uncached(file, file.path_descriptor)
    atomic_set(&file.is_uncached, False)


cdef void evict_bucket(size_t bucket, int64_t unused_since) noexcept nogil:
    cdef Sweep sweep
    cdef Entry* removed
    cdef File* file
    sweep.unused_since = unused_since
    # The second pass takes the files that the first has made clean.
    for _ in range(2):
        sweep.trims = 0
        removed = remove_unused(&files.file_table, bucket, is_evictable, &sweep)
        while removed != NULL:
            file = <File*>removed
            removed = removed.next
            destroy_file(file)
        for index in range(sweep.trims):
            trim(sweep.to_trim[index])
            release_file(sweep.to_trim[index])
        if sweep.trims == 0:
            return


cdef void evict_bucket_of(size_t hash) noexcept nogil:
    """Close a file that was just removed."""
    evict_bucket(hash, 0)


cdef int make_room(bint may_wait) noexcept nogil:
    """Call before opening a descriptor that a file will keep."""
    if atomic_get(&files.descriptors_open) < files.descriptor_budget:
        return wire.STATUS_OK
    if not may_wait:
        return MOVE_TO_METADATA_POOL
    cdef int64_t goal = files.descriptor_budget - files.descriptor_budget // SHARE_TO_FREE
    for _ in range(files.file_table.bucket_count):
        evict_bucket(atomic_add(&clock_hand, 1), INT64_MAX)
        if atomic_get(&files.descriptors_open) < goal:
            break
    if atomic_get(&files.descriptors_open) < files.descriptor_budget:
        return wire.STATUS_OK
    return wire.STATUS_DELAY


def evict_idle(double idle_seconds):
    cdef int64_t unused_since = monotonic_now() - <int64_t>(idle_seconds * NANOSECONDS)
    cdef size_t bucket
    with nogil:
        for bucket in range(files.file_table.bucket_count):
            if not is_empty(&files.file_table, bucket):
                evict_bucket(bucket, unused_since)
