from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.access cimport Attempt
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.files cimport File

cdef int check_name(Bytes name) noexcept nogil
cdef bint is_hidden(const File* folder, const Export* export, Bytes name) noexcept nogil
cdef int open_child(int folder, const char* name, bint may_wait, int* descriptor) noexcept nogil
cdef int file_of(int path_descriptor, const File* neighbour, bint may_wait, File** file) noexcept nogil
cdef int look_up(const Attempt* folder, Bytes name, bint may_wait, File** child) noexcept nogil
cdef int look_up_parent(const Attempt* folder, const Export* export, File** parent) noexcept nogil
