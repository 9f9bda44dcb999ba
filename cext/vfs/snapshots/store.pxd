from libc.stdint cimport uint64_t

from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.snapshots.records cimport Handle, Record

cdef enum:
    # The server does not go further down into a snapshot, which bounds the stack. `restore` does.
    MOST_LEVELS = 1024

# One snapshot of an export.
cdef struct Snapshot:
    const Export* export
    uint64_t id
    # A descriptor of the export's store.
    int store

cdef const char* store_name

cdef bint is_text(Bytes name, const char* text) noexcept nogil
cdef int open_store(const Export* export, int* store) noexcept nogil
cdef int open_list(int store, int* descriptor) noexcept nogil
cdef uint64_t id_in(const char* name) noexcept nogil
cdef int read_entry(int directory, const char* name, int* descriptor, Record* record) noexcept nogil
cdef int open_snapshot(const Export* export, uint64_t id, Snapshot* snapshot, Record* record) noexcept nogil
cdef int find_snapshot(int listed, Bytes name, uint64_t* id) noexcept nogil
cdef int open_version(const Snapshot* snapshot, const Handle* origin, int* descriptor, Record* record) noexcept nogil
