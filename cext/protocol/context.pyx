"""The current file of a COMPOUND."""

from libc.string cimport memset

from fusionpy._native.vfs.credentials cimport map_credential
from fusionpy._native.vfs.exports cimport replace_target
from fusionpy._native.vfs.files cimport File, FileStatus, hold_file, read_file_status, release_file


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


cdef void begin_batch(Batch* batch) noexcept nogil:
    """Until `end_batch` the transport takes in no further calls."""
    batch.is_open = True


cdef void end_batch(Batch* batch) noexcept nogil:
    release_file(batch.file)
    batch.file = NULL
    batch.is_open = False


cdef int examine_in_batch(Batch* batch, File* file, FileStatus* status) noexcept nogil:
    if batch.file == file:
        status[0] = batch.status
        return wire.STATUS_OK
    cdef int failure = read_file_status(file, status)
    if not failure:
        release_file(batch.file)
        batch.file = hold_file(file)
        batch.status = status[0]
    return failure


cdef int examine_current(Request* request, Attempt* attempt) noexcept nogil:
    """One stat serves the operations that follow each other on one thread. Not for a pseudo folder."""
    attempt[0] = Attempt(request.compound.current.file, &request.file_status, &request.credential)
    if request.compound.has_file_status:
        return wire.STATUS_OK
    cdef int status
    if request.compound.batch == NULL:
        status = read_file_status(attempt.file, &request.file_status)
    else:
        status = examine_in_batch(request.compound.batch, attempt.file, &request.file_status)
        request.compound.batch = NULL
    request.compound.has_file_status = status == wire.STATUS_OK
    return status
