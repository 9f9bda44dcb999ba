"""Native first steps of front-end operations: they find the file, so that the front end need not wait for it."""

from libc.stdint cimport UINT32_MAX, uint32_t
from posix.stat cimport S_IFREG

cimport wire
from fusionpy._native.protocol.context cimport format_of, may_wait, native_step
from fusionpy._native.protocol.model cimport Compound, Request
from fusionpy._native.protocol.navigation cimport find_child
from fusionpy._native.protocol.stateids cimport get_stateid
from fusionpy._native.support.cursor cimport Bytes, Cursor, get32, get64, get_bool, get_opaque, take
from fusionpy._native.support.jobs cimport Worker
from fusionpy._native.vfs.access cimport Attempt, make_readable, require_data_access
from fusionpy._native.vfs.credentials cimport is_acting_as
from fusionpy._native.vfs.exports cimport Target, copy_target, replace_target
from fusionpy._native.vfs.files cimport READING, WRITING, Direction, FileStatus, change_of, read_file_status


cdef int find_name(Request* request, Worker* worker) noexcept nogil:
    """Look up the name that comes next in the call. A failure is left for the front end to judge."""
    cdef Target child
    cdef Bytes name = get_opaque(&request.call, UINT32_MAX)
    if request.call.failed:
        return wire.STATUS_BADXDR
    cdef int status = find_child(request, name, may_wait(worker), &child)
    if status < 0:
        return status
    request.compound.found_status = status
    if request.compound.has_file_status:
        request.compound.folder_change = change_of(&request.file_status)
    replace_target(&request.compound.found, child)
    return wire.STATUS_OK


cdef void skip_create_mode(Cursor* call) noexcept nogil:
    cdef uint32_t mode = get32(call)
    if mode in (wire.CREATE_HOW_EXCLUSIVE, wire.CREATE_HOW_EXCLUSIVE_WITH_ATTRIBUTES):
        get64(call)  # the verifier
    if mode != wire.CREATE_HOW_EXCLUSIVE:
        take(call, 4 * <size_t>get32(call))
        get_opaque(call, UINT32_MAX)


cdef int try_access(Compound* compound, const Attempt* attempt, Direction direction, uint32_t bit) noexcept nogil:
    cdef int status = require_data_access(attempt, direction, False) if bit else wire.STATUS_OK
    if status == wire.STATUS_OK:
        compound.found_share |= bit
    return wire.STATUS_OK if status == wire.STATUS_ACCESS else status


cdef int check_found(Request* request, uint32_t share) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef FileStatus file_status
    cdef Attempt attempt = Attempt(compound.found.file, &file_status, &request.credential)
    cdef int status = read_file_status(attempt.file, &file_status)
    if status:
        return status
    compound.found_change = change_of(&file_status)
    compound.found_is_owned = file_status.stat.st_uid == request.credential.uid
    status = (
        try_access(compound, &attempt, READING, share & wire.SHARE_READ)
        or try_access(compound, &attempt, WRITING, share & wire.SHARE_WRITE)
    )
    # Saves the first READ a trip to a thread that is the caller. If it fails, that READ will say so.
    if compound.found_share & wire.SHARE_READ and is_acting_as(&request.credential):
        make_readable(&attempt)
    return status


cdef int find_open_target(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef Cursor* call = &request.call
    get32(call)  # the unused sequence number
    cdef uint32_t share = get32(call)
    get32(call)  # the deny mask
    get64(call)  # the owner
    get_opaque(call, wire.NFS_MAX_OPAQUE)
    if get_bool(call):
        skip_create_mode(call)
        # Creating may truncate.
        share |= wire.SHARE_WRITE
    cdef uint32_t claim = get32(call)
    if claim == wire.CLAIM_BY_DELEGATED_NAME:
        get_stateid(call)

    compound.found_share = 0
    compound.found_is_owned = False
    if claim in (wire.CLAIM_BY_NAME, wire.CLAIM_BY_DELEGATED_NAME):
        status = find_name(request, worker)
        if status:
            return status
    else:
        compound.found_status = wire.STATUS_OK
        replace_target(&compound.found, copy_target(&compound.current))
    if compound.found_status == wire.STATUS_OK and format_of(&compound.found) == S_IFREG:
        compound.found_status = check_found(request, share)
    return min(compound.found_status, 0)


FIND_NAME = native_step(find_name)
FIND_OPEN_TARGET = native_step(find_open_target)
