from fusionpy._native.state.model cimport File, FileKey
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.linux cimport NAME_MAX
from fusionpy._native.vfs.access cimport Attempt
from fusionpy._native.vfs.exports cimport Export

# An entry of a directory. Its text has passed `check_name`, so it holds no slash and does not lead upwards.
cdef struct Name:
    File* directory
    char text[NAME_MAX + 1]

cdef const char* archive_name

cdef int make_name(File* directory, Bytes text, Name* name) noexcept nogil
cdef int find_name(const Name* name, bint may_wait, File** child) noexcept nogil
cdef int check_name(Bytes name) noexcept nogil
cdef bint is_hidden(const File* directory, const Export* export, Bytes name) noexcept nogil
cdef int file_with_key(int path_descriptor, const FileKey* key, bint may_wait, File** file) noexcept nogil
cdef int file_of(int path_descriptor, const File* neighbour, bint may_wait, File** file) noexcept nogil
cdef int look_up(const Attempt* directory, Bytes text, bint may_wait, File** child) noexcept nogil
