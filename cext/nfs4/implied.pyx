"""A directory's delegation implies one of each subdirectory that its holder then looks up, lists or makes.

Linux no longer revalidates such a subdirectory when it opens it, and would list it from its cache. So a change there
must recall the parent. The client is told nothing, and if the subdirectory cannot be delegated the parent is recalled.
"""

from posix.stat cimport S_IFDIR
from posix.unistd cimport X_OK

cimport wire
from fusionpy._native.nfs4.context cimport intent_of_caller
from fusionpy._native.nfs4.delegating cimport grant_delegation, propose
from fusionpy._native.nfs4.told cimport knows_change
from fusionpy._native.rpc.upcalls cimport about_file, follow_up, is_waived
from fusionpy._native.state.clients cimport DIRECTORIES, admit_locked, require_reach
from fusionpy._native.state.conflicts cimport intent_to
from fusionpy._native.state.delegations cimport Proposal, end_delegation, find_own_delegation
from fusionpy._native.state.model cimport DIRECTORY_LEASE, WRITING
from fusionpy._native.state.stateids cimport hold_state, release_state
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.linux cimport pthread_mutex_lock, pthread_mutex_trylock, pthread_mutex_unlock
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL, blocked, reason_of
from fusionpy._native.vfs.access cimport Attempt, end_io, require_mode
from fusionpy._native.vfs.change_attribute cimport change_of, steady_change
from fusionpy._native.vfs.directories cimport borrow_descriptor
from fusionpy._native.vfs.exports cimport Filehandle
from fusionpy._native.vfs.files cimport FileStatus, read_file_status
from fusionpy._native.vfs.leases cimport end_unused_lease


cdef State* find_own(const Request* request, File* directory) noexcept nogil:
    if directory == NULL or atomic_get(&directory.lease) != DIRECTORY_LEASE:
        return NULL
    return find_own_delegation(directory, intent_of_caller(request, wire.ACTION_EXAMINE, 0))


cdef State* own_delegation(const Request* request, File* directory) noexcept nogil:
    """A new reference to one that the caller's client knows of, or NULL."""
    cdef State* found = find_own(request, directory)
    if found != NULL and found.parent != NULL:
        release_state(found)
        return NULL
    return found


cdef int grant_directory(Request* request, File* directory, State* parent, State** delegation) noexcept nogil:
    """Waits. As `grant_delegation`, in the current export. With no parent, only if the client knows it as it is."""
    cdef Filehandle target = Filehandle(request.compound.current.export, directory, NULL)
    cdef FileStatus found
    cdef Attempt attempt = Attempt(directory, &found, &request.credential)
    cdef Proposal proposal
    cdef int descriptor
    if pthread_mutex_trylock(&directory.change_lock):
        return wire.STATUS_SHARE_DENIED
    cdef int status = (
        borrow_descriptor(directory, &descriptor)
        or read_file_status(directory, &found)
        or require_mode(&attempt, X_OK)
        or steady_change(directory, &found)
    )
    if status == wire.STATUS_OK:
        proposal = propose(request, wire.DELEGATION_KIND_DIRECTORY, change_of(&found))
        proposal.parent = parent
        if parent == NULL and not knows_change(request, directory, proposal.grant.change):
            status = wire.STATUS_SHARE_DENIED
    status = status or grant_delegation(request, &target, &proposal, NULL, delegation)
    end_io(directory, WRITING)
    pthread_mutex_unlock(&directory.change_lock)
    return status


cdef bint is_covered(const Request* request, File* subdirectory) noexcept nogil:
    cdef State* found = find_own(request, subdirectory)
    release_state(found)
    return found != NULL


cdef int require_wide_note(Request* request, State* delegation) noexcept nogil:
    """An idle holder's summary lets it gain no directory, which would cost it the parent. It releases `delegation`."""
    if delegation == NULL:
        return wire.STATUS_OK
    pthread_mutex_lock(&delegation.client.lock)
    cdef int status = require_reach(delegation.client, DIRECTORIES) or admit_locked(delegation.client, False, False)
    pthread_mutex_unlock(&delegation.client.lock)
    release_state(delegation)
    if not reason_of(status) or is_waived(request, wire.UPCALL_RECORD_IF_POSSIBLE, NULL):
        return wire.STATUS_OK
    return about_file(request, blocked(wire.UPCALL_RECORD_IF_POSSIBLE), NULL, intent_to(wire.ACTION_DELEGATE, 0))


cdef int prepare_to_imply(Request* request, File* directory, File* subdirectory) noexcept nogil:
    """While the operation can still start again. `subdirectory` is NULL if it is yet to come into the directory."""
    if subdirectory != NULL and (subdirectory.format != S_IFDIR or is_covered(request, subdirectory)):
        return wire.STATUS_OK
    return require_wide_note(request, own_delegation(request, directory))


cdef int prepare_to_resume(Request* request, File* file) noexcept nogil:
    """The same, before `suspend_implied`."""
    return require_wide_note(request, find_own(request, file))


cdef bint imply(Request* request, State* parent, File* subdirectory) noexcept nogil:
    """Waits, and may leave the thread with privilege. Call before the client is told of the subdirectory's attributes.

    False if the parent is now to be recalled.
    """
    cdef State* implied
    if is_covered(request, subdirectory):
        return True
    if grant_directory(request, subdirectory, parent, &implied) == wire.STATUS_OK:
        release_state(implied)
    elif not is_covered(request, subdirectory):
        follow_up(request, wire.UPCALL_RECALL_CONTENDED, NULL, parent)
        return False
    return True


cdef int mind_subdirectory(Request* request, File* directory, File* entry, bint can_wait) noexcept nogil:
    """For an entry of the directory that the client is about to be told of."""
    cdef State* parent = own_delegation(request, directory) if entry != NULL and entry.format == S_IFDIR else NULL
    cdef int status = wire.STATUS_OK
    if parent != NULL and can_wait:
        imply(request, parent, entry)
    elif parent != NULL and not is_covered(request, entry):
        status = MOVE_TO_METADATA_POOL
    release_state(parent)
    return status


cdef State* suspend_implied(const Request* request, File* file) noexcept nogil:
    """End any that the caller's client has of the file. Return a reference to its parent, or NULL."""
    cdef State* found = find_own(request, file)
    cdef State* parent = NULL if found == NULL else hold_state(found.parent)
    if parent != NULL:
        end_delegation(file, found)
        end_unused_lease(file, False)
    release_state(found)
    return parent


cdef void resume_implied(Request* request, State* parent, File* file) noexcept nogil:
    """Waits. It releases the parent."""
    if parent != NULL:
        imply(request, parent, file)
    release_state(parent)
