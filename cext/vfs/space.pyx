"""The room that a user has in a place, for the client's df."""

from posix.stat cimport S_IFDIR

cimport wire
from fusionpy._native.support.linux cimport fstatvfs
from fusionpy._native.vfs.outcomes cimport last_status


cdef int measure_space(const Export* export, const File* file, uint32_t uid, struct_statvfs* space) noexcept nogil:
    """Waits, and may leave the thread as the server. `file` may be NULL, and `uid` 0 for no user's quota."""
    # XFS gives a project's figures for its folders only. For anything else the export's root is the best guess.
    cdef const File* place = file if file != NULL and file.format == S_IFDIR else export.root
    return last_status() if fstatvfs(place.path_descriptor, space) else wire.STATUS_OK
