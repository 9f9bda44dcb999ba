from libc.stdint cimport uint32_t, uint64_t

from fusionpy._native.state.model cimport FileKey
from fusionpy._native.support.cursor cimport Bytes, Cursor
from fusionpy._native.vfs.exports cimport Export, Filehandle

cdef void put_file_handle(Cursor* out, uint32_t export_id, const FileKey* key) noexcept nogil
cdef void put_node_handle(Cursor* out, uint64_t node_id) noexcept nogil
cdef int open_by_key(const Export* export, const FileKey* key, int* descriptor) noexcept nogil
cdef int resolve_handle(Bytes handle, bint may_wait, Filehandle* target) noexcept nogil
cdef const Export* export_of_handle(Bytes handle) noexcept nogil
cdef int resolve_key(Export* export, FileKey* key, bint may_wait, Filehandle* target) noexcept nogil
