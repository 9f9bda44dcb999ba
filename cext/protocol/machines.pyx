"""A client's machine credential may give up its users' state, whatever flavour the export asks of them.

Their tickets may have ended (RFC 8881 section 18.35.3).
"""

from libc.stdint cimport uint32_t

cimport wire
from fusionpy._native.protocol.model cimport StateidValue
from fusionpy._native.protocol.stateids cimport check_stateid, get_stateid
from fusionpy._native.support.cursor cimport Cursor, get32, get64, take


cdef bint is_machine(const Request* request, const SessionHead* session) noexcept nogil:
    return (
        session != NULL
        and request.flavor in (wire.FLAVOR_KRB5I, wire.FLAVOR_KRB5P)
        and request.security.fingerprint == session.protection.machine_fingerprint
    )


cdef bint releases_as_machine(const Request* request, const File* file) noexcept nogil:
    """Whether all that follows this PUTFH is a GETATTR at most, and the release of the client's state on the file."""
    cdef const SessionHead* session = <SessionHead*>request.compound.session
    cdef uint32_t operations_left = request.compound.operation_count - request.compound.operations_done - 1
    cdef Cursor ahead = request.call
    cdef uint32_t share
    if file == NULL or not is_machine(request, session):
        return False
    cdef uint32_t opcode = get32(&ahead)
    if opcode == wire.OP_GETATTR and operations_left:
        take(&ahead, 4 * <size_t>get32(&ahead))
        opcode = get32(&ahead)
        operations_left -= 1
    if opcode == wire.OP_CLOSE:
        get32(&ahead)  # the unused sequence number
    elif opcode == wire.OP_LOCKU:
        get64(&ahead)  # the lock's type and the same
    elif opcode not in (wire.OP_OPEN_DOWNGRADE, wire.OP_DELEGRETURN):
        return False
    cdef StateidValue stateid = get_stateid(&ahead)
    return (
        operations_left == 1
        and not ahead.failed
        and session.protection.allowed_operations >> opcode & 1
        and check_stateid(request, &stateid, file, &share) != wire.STATUS_BAD_STATEID
    )
