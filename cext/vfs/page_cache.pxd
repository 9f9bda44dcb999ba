from libc.stdint cimport int64_t

from fusionpy._native.support.jobs cimport Worker
from fusionpy._native.vfs.exports cimport Target
from fusionpy._native.vfs.files cimport File, FileStatus

cdef bint splices_at_once(File* file, const FileStatus* status, int64_t offset, int64_t count) noexcept nogil
cdef void note_read(const Target* target, int64_t offset, int64_t count, int64_t size, Worker* worker) noexcept nogil
cdef void note_write(const Target* target, int64_t offset, int64_t count, int64_t size, Worker* worker) noexcept nogil
