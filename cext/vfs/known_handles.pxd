from fusionpy._native.vfs.files cimport FileKey, FileStatus

cdef bint recall_key(const FileStatus* status, FileKey* key) noexcept nogil
cdef void remember_key(const FileStatus* status, const FileKey* key) noexcept nogil
