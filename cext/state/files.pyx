"""What happens to a file's state besides opens and delegations: I/O, locks, changes and removals."""

cimport wire
from fusionpy._native.state.clients cimport admit_locked
from fusionpy._native.state.conflicts cimport Intent, check
from fusionpy._native.state.hand_ins cimport require_reach_to_deny
from fusionpy._native.state.model cimport WRITING, Client, clear_link, is_writer_leased
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.linux cimport pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock


cdef void clear_file_state(File* file) noexcept nogil:
    """Of a new entry that is all zeros."""
    pthread_mutex_init(&file.change_lock, NULL)
    pthread_mutex_init(&file.lease_lock, NULL)
    pthread_mutex_init(&file.lock, NULL)
    pthread_mutex_init(&file.sync_lock, NULL)
    clear_link(&file.opens, NULL)
    clear_link(&file.delegations, NULL)


cdef int foresee(File* file, Intent intent, const Conditions* conditions) noexcept nogil:
    """The verdict of this moment, for a caller who need not keep it true."""
    pthread_mutex_lock(&file.lock)
    cdef int status = check(file, &intent, conditions)
    pthread_mutex_unlock(&file.lock)
    return status


cdef bint has_idle_writer(File* file) noexcept nogil:
    """Whether the server has it open for writing, though no client has and no COMMIT is due."""
    pthread_mutex_lock(&file.lock)
    cdef bint is_idle = file.writer >= 0 and not file.access_counts[<int>WRITING] and not atomic_get(&file.is_dirty)
    pthread_mutex_unlock(&file.lock)
    return is_idle and not is_writer_leased(file)


cdef int check_lock(File* file, Intent intent, const Conditions* conditions) noexcept nogil:
    cdef Client* client = <Client*>intent.client
    pthread_mutex_lock(&file.lock)
    pthread_mutex_lock(&client.lock)
    cdef int status = check(file, &intent, conditions) or admit_locked(client, False, False)
    status = status or require_reach_to_deny(file, client, intent.deny)
    pthread_mutex_unlock(&client.lock)
    pthread_mutex_unlock(&file.lock)
    return status


cdef int begin_change(File* file, Intent intent, const Conditions* conditions) noexcept nogil:
    """After OK, the file is not delegated until `end_change`."""
    pthread_mutex_lock(&file.lock)
    cdef int status = check(file, &intent, conditions)
    file.changes_in_flight += status == wire.STATUS_OK
    pthread_mutex_unlock(&file.lock)
    return status


cdef void end_change(File* file) noexcept nogil:
    pthread_mutex_lock(&file.lock)
    file.changes_in_flight -= 1
    pthread_mutex_unlock(&file.lock)


cdef bint is_being_changed(File* file) noexcept nogil:
    pthread_mutex_lock(&file.lock)
    cdef bint has_changes = file.changes_in_flight > 0
    pthread_mutex_unlock(&file.lock)
    return has_changes


cdef bint begin_unlink(File* file, const Conditions* conditions) noexcept nogil:
    """With its change lock. Return whether a client may have it open. If not, OPENs wait until `end_unlink`."""
    pthread_mutex_lock(&file.lock)
    cdef bint is_wanted = file.is_open or conditions.is_grace
    file.is_unlinking = not is_wanted
    pthread_mutex_unlock(&file.lock)
    return is_wanted


cdef void end_unlink(File* file) noexcept nogil:
    pthread_mutex_lock(&file.lock)
    file.is_unlinking = False
    pthread_mutex_unlock(&file.lock)
