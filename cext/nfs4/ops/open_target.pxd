cimport wire
from fusionpy._native.nfs4.arguments cimport OpenArguments
from fusionpy._native.nfs4.masks cimport Mask
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.vfs.directories cimport ChangeInfo
from fusionpy._native.vfs.exports cimport Filehandle
from fusionpy._native.vfs.files cimport FileStatus

# The file that an OPEN is about. All zeros is its starting state.
cdef struct OpenTarget:
    # A reference.
    Filehandle handle
    FileStatus status
    # Whoever creates a file has it open whatever its mode.
    bint is_own_creation
    bint is_to_be_emptied
    # The OPEN cites a delegation under which the client could do all this by itself, so it counts as done already.
    bint was_delegated
    # The name came or went between two steps, so the OPEN tries again.
    bint has_raced
    ChangeInfo directory
    Mask attributes_set

cdef int take_created(Request* request, const OpenArguments* arguments, OpenTarget* target) noexcept nogil
cdef int find_open_target(Request* request, bint can_wait, OpenTarget* target) noexcept nogil


cdef inline bint is_reclaim(const OpenArguments* arguments) noexcept nogil:
    return arguments.claim == wire.CLAIM_BY_RECLAIM


cdef inline bint cites_delegation(const OpenArguments* arguments) noexcept nogil:
    return arguments.claim in (wire.CLAIM_BY_DELEGATED_NAME, wire.CLAIM_BY_DELEGATED_HANDLE)
