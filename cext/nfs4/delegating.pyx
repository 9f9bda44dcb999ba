"""What the grants of every kind of delegation share."""

from posix.stat cimport struct_stat

cimport wire
from fusionpy._native.nfs4.sessions cimport slot_use_of
from fusionpy._native.nfs4.stateids cimport withdraw
from fusionpy._native.state.conflicts cimport is_in_grace
from fusionpy._native.state.model cimport WRITE_LEASE, Client, Grant
from fusionpy._native.state.stateids cimport release_state
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.linux cimport AT_SYMLINK_NOFOLLOW, fstatat
from fusionpy._native.vfs.change_attribute cimport change_of
from fusionpy._native.vfs.credentials cimport act_with_privilege
from fusionpy._native.vfs.exports cimport current_tree
from fusionpy._native.vfs.files cimport read_file_status
from fusionpy._native.vfs.leases cimport are_leases_enabled, delegate_under_lease, is_lease_breaking
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot


cdef bint can_delegate_to(const Request* request) noexcept nogil:
    """During grace a writer may not be back yet."""
    cdef const Client* client = request.compound.client
    return (
        atomic_get(&client.has_backchannel)
        and atomic_get(&client.has_reclaimed)
        and are_leases_enabled()
        and not is_in_grace()
    )


cdef bint can_hand_in(const Request* request) noexcept nogil:
    """Whether the opens and locks that a holder keeps to itself are sure to reach the server at a recall.

    Linux sends them as their user, whose Kerberos ticket may have ended by then.
    """
    return request.flavor < wire.FLAVOR_KRB5


cdef Proposal propose(const Request* request, uint32_t kind, uint64_t change) noexcept nogil:
    """Of a file of the current export."""
    cdef Grant grant = Grant(kind, slot_use_of(request), request.compound.current.export.id, change, 0)
    return Proposal(request.compound.client, request.credential.uid, grant, NULL, NULL, False)


cdef bint is_as_holder_knows(File* file, const FileStatus* status) noexcept nogil:
    """The holder of a write delegation changes the file unasked, so there only a notice can tell."""
    cdef uint64_t known = atomic_get(&file.known_change)
    return known and (atomic_get(&file.lease) == WRITE_LEASE or known == change_of(status))


cdef bint is_as_found(const Request* request, File* file, const char* name) noexcept nogil:
    """Only now is the file watched. A change since it was looked up would never be reported."""
    cdef FileStatus now
    cdef struct_stat named
    if read_file_status(file, &now) or not now.stat.st_nlink or not is_as_holder_knows(file, &now):
        return False
    if name == NULL:
        return True
    cdef int directory = request.compound.current.file.path_descriptor
    if act_with_privilege() or fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW):
        return False
    return named.st_ino == file.inode and named.st_dev == now.stat.st_dev


cdef int grant_delegation(
    Request* request, const Filehandle* target, const Proposal* proposal, const char* name, State** delegation
) noexcept nogil:
    """SHARE_DENIED if the file is contended. Only after OK does `delegation` hold a reference.

    `name` is the one by which the file was found in the current directory, or NULL.
    """
    # Who may read a snapshot's file changes with other files, which nothing would recall it for.
    cdef int status = wire.STATUS_NOTSUPP if is_in_snapshot(target.file) else wire.STATUS_OK
    status = status or delegate_under_lease(target.file, proposal, delegation)
    if status:
        delegation[0] = NULL
        return status
    # All after it is listed, since Python recalls only what it finds after a change or a reload.
    cdef bint is_in_force = target.export.node.tree == current_tree() and are_leases_enabled()
    if is_in_force and is_as_found(request, target.file, name) and not is_lease_breaking(target.file):
        return wire.STATUS_OK
    withdraw(request, target.file, delegation[0], False)
    release_state(delegation[0])
    delegation[0] = NULL
    return wire.STATUS_SHARE_DENIED
