"""Closes the descriptors of files that nobody uses, so that their number and removed files' space return."""

from libc.stdint cimport INT64_MAX, int64_t

cimport wire
from fusionpy._native.support.atomics cimport atomic_add, atomic_get
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now
from fusionpy._native.support.table cimport Entry, remove_unused
cimport fusionpy._native.vfs.files as files
from fusionpy._native.vfs.durability cimport sync_file
from fusionpy._native.vfs.files cimport File, destroy_file, hold_file, release_file
from fusionpy._native.vfs.outcomes cimport MOVE_TO_METADATA_POOL

cdef enum:
    # At the budget, free this share of it at once, so that most calls still run inline.
    SHARE_TO_FREE = 16

cdef struct Sweep:
    int64_t unused_since
    File* to_sync

cdef int64_t clock_hand = 0


cdef bint is_evictable(Entry* entry, void* context) noexcept nogil:
    cdef File* file = <File*>entry
    cdef Sweep* sweep = <Sweep*>context
    if atomic_get(&file.is_unlinked):
        return True
    if atomic_get(&file.last_used) > sweep.unused_since:
        return False
    if not atomic_get(&file.is_dirty):
        return True
    # It is synced while still in the table, so that a COMMIT meanwhile learns of a failure.
    if sweep.to_sync == NULL:
        sweep.to_sync = hold_file(file)
    return False


cdef void evict_bucket(size_t bucket, int64_t unused_since) noexcept nogil:
    cdef Sweep sweep
    cdef Entry* removed
    cdef File* file
    while True:
        sweep = Sweep(unused_since, NULL)
        removed = remove_unused(&files.file_table, bucket, is_evictable, &sweep)
        while removed != NULL:
            file = <File*>removed
            removed = removed.next
            destroy_file(file)
        if sweep.to_sync == NULL:
            return
        status = sync_file(sweep.to_sync, atomic_get(&sweep.to_sync.syncs_failed))
        release_file(sweep.to_sync)
        if status:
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
            if atomic_get(&files.file_table.size):
                evict_bucket(bucket, unused_since)
