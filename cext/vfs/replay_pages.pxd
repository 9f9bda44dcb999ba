from fusionpy._native.support.cursor cimport Bytes, Cursor

cdef int write_attribute(int descriptor, Bytes page, bint* has_reserved_copy) noexcept nogil
cdef int read_attribute(int descriptor, Cursor* page, bint* has_reserved_copy) noexcept nogil
