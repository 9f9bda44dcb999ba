from fusionpy._native.state.model cimport File

cdef void note_new_file(const File* file) noexcept nogil
