"""The files that clients have made during this grace period, on which nobody can have anything to reclaim."""

from libc.stdint cimport uint8_t

from fusionpy._native.state.conflicts cimport is_in_grace
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.cache cimport Cache, CacheKey, cache_get, cache_put, open_cache
cimport fusionpy._native.vfs.durability as durability
from fusionpy._native.vfs.references cimport FileRef, file_in

# One that is forgotten only waits like any other.
cdef Cache new_files
open_cache(&new_files, 1 << 14, 1)


cdef inline CacheKey key_of(const File* file) noexcept nogil:
    """The hash covers the inode's generation, and the verifier tells one server of a process from the next."""
    return CacheKey(file.key.device, file.inode, atomic_get(&durability.write_verifier), file.entry.hash)


cdef void note_new_file(const File* file) noexcept nogil:
    cdef uint8_t nothing = 0
    if is_in_grace():
        cache_put(&new_files, key_of(file), &nothing)


def is_new(FileRef file not None):
    cdef uint8_t nothing
    return cache_get(&new_files, key_of(file_in(file)), &nothing)
