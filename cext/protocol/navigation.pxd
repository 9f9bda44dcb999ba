from fusionpy._native.protocol.model cimport Request
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.exports cimport Target

cdef int find_child(Request* request, Bytes name, bint can_wait, Target* child) noexcept nogil
cdef int find_parent(Request* request, bint can_wait, Target* parent) noexcept nogil
