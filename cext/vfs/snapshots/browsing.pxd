from fusionpy._native.state.model cimport File, FileKey
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.support.linux cimport NAME_MAX
from fusionpy._native.vfs.access cimport Attempt
from fusionpy._native.vfs.exports cimport Export, Filehandle
from fusionpy._native.vfs.files cimport FileStatus

cdef bint is_snapshot_directory(Bytes name) noexcept nogil
cdef int enter_snapshots(const Filehandle* directory, bint may_wait, File** child) noexcept nogil
cdef int look_up_in_snapshot(
    const Export* export, const Attempt* directory, Bytes name, bint may_wait, File** child
) noexcept nogil
cdef int look_above_in_snapshot(const Export* export, const Attempt* directory, File** parent) noexcept nogil
cdef int examine_in_snapshot(
    const Filehandle* directory, const char* stored_name, char[NAME_MAX + 1] name, FileKey* key, FileStatus* status
) noexcept nogil
