"""The current file of a COMPOUND."""

from libc.string cimport memset

from fusionpy._native.vfs.credentials cimport map_credential
from fusionpy._native.vfs.exports cimport replace_target
from fusionpy._native.vfs.files cimport read_file_status


cdef class NativeStep:
    """A native function, in a form that the operation table can hold."""


cdef NativeStep native_step(OperationFunction function):
    cdef NativeStep step = NativeStep()
    step.function = function
    return step


cdef void enter_target(Request* request, Target owned) noexcept nogil:
    """Every change of the current file comes through here, so this is where an export's policy applies."""
    if owned.export != NULL and owned.export != request.compound.current.export:
        map_credential(&request.claimed, owned.export.squash_root, &request.credential)
    replace_target(&request.compound.current, owned)
    request.compound.has_file_status = False
    memset(&request.compound.current_stateid, 0, sizeof(StateidValue))


cdef int examine_current(Request* request, Attempt* attempt) noexcept nogil:
    """One stat serves the operations that follow each other on one thread. Not for a pseudo folder."""
    attempt[0] = Attempt(request.compound.current.file, &request.file_status, &request.credential)
    if request.compound.has_file_status:
        return wire.STATUS_OK
    cdef int status = read_file_status(attempt.file, &request.file_status)
    request.compound.has_file_status = status == wire.STATUS_OK
    return status
