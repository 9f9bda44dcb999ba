from libc.stdint cimport int64_t, uint32_t

from fusionpy._native.protocol.model cimport Request, StateidValue
from fusionpy._native.support.cursor cimport Cursor
from fusionpy._native.vfs.files cimport Direction, File

cdef StateidValue get_stateid(Cursor* call) noexcept nogil
cdef void substitute_current(const Request* request, StateidValue* value) noexcept nogil
cdef int check_stateid(
    const Request* request, const StateidValue* value, const File* file, uint32_t* share
) noexcept nogil
cdef int check_io_stateid(
    const Request* request, StateidValue value, const File* file, Direction direction, bint* has_open
) noexcept nogil
cdef int64_t change_at_grant(StateidValue value) noexcept nogil
