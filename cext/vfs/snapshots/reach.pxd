from fusionpy._native.state.model cimport File
from fusionpy._native.vfs.credentials cimport Credential

cdef int narrow_to_reach(const File* file, const Credential* caller, int* allowed) noexcept nogil
