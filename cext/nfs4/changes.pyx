"""What all changes of names and attributes share: their pool, their conflicts, and as few syncs as will do."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

cimport wire
from fusionpy._native.nfs4.context cimport intent_of_caller
from fusionpy._native.nfs4.told cimport note_told
from fusionpy._native.rpc.model cimport Compound
from fusionpy._native.rpc.upcalls cimport about_file, is_waived
from fusionpy._native.state.conflicts cimport Conditions, Intent, intent_to, present_conditions
from fusionpy._native.state.files cimport begin_change, end_change
from fusionpy._native.state.model cimport hold_file, release_file
from fusionpy._native.state.opens cimport take_back_open
from fusionpy._native.state.stateids cimport release_state
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.cursor cimport put32, put64
cimport fusionpy._native.support.inotify as inotify
from fusionpy._native.support.jobs cimport WRITE_POOL, Job, Queue, pop, push, run_all
from fusionpy._native.support.outcomes cimport MOVE_TO_CHANGE_POOL, blocked
from fusionpy._native.vfs.directories cimport end_directory_change
from fusionpy._native.vfs.durability cimport sync_or_force_log
from fusionpy._native.vfs.eviction cimport evict_bucket_of
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.leases cimport lower_lease
from fusionpy._native.vfs.replay_log cimport ReplayLog, store_entries


cdef int move_to_change_pool(Request* request, bint is_quick) noexcept nogil:
    """The quick changes that wait for an export go to one thread, and share its sync."""
    if is_quick:
        request.job.group, request.job.batch = request.compound.current.export, 1
    return MOVE_TO_CHANGE_POOL


cdef int clear_for_change(Request* request, File* file, Touch touch) noexcept nogil:
    """After OK, `end_own_change` is due. It may leave the thread with privilege."""
    cdef uint32_t action = wire.ACTION_CHANGE_ENTRIES if touch == ENTRIES else wire.ACTION_CHANGE
    cdef Intent everyones = intent_to(action, wire.SHARE_WRITE)
    cdef Intent intent = everyones if touch == EVERYTHING else intent_of_caller(request, action, wire.SHARE_WRITE)
    cdef Conditions conditions = present_conditions()
    conditions.is_grace = conditions.is_grace and not is_waived(request, wire.UPCALL_GRACE, file)
    cdef int status = begin_change(file, intent, &conditions)
    if status or touch == DATA or lower_lease(file, inotify.IN_MOVE_SELF if touch == NAME else inotify.IN_ATTRIB):
        return about_file(request, status, file, intent)
    end_change(file)
    return about_file(request, blocked(wire.UPCALL_RECALL), file, everyones)


cdef void note_unsynced(Change* change, File* file) noexcept nogil:
    """Right after it has changed. An operation changes two at most."""
    change.is_made = True
    change.unsynced[1], change.syncs_failed_before[1] = change.unsynced[0], change.syncs_failed_before[0]
    change.unsynced[0], change.syncs_failed_before[0] = hold_file(file), atomic_get(&file.syncs_failed)


cdef void end_entry_changes(const Request* request, DirectoryChange* directory, int count) noexcept nogil:
    """`count` names have come, gone or been replaced."""
    end_directory_change(directory, count)
    if count:
        note_told(request, directory.directory, directory.info.after, True)


cdef int end_entry_change(Request* request, DirectoryChange* directory, int status) noexcept nogil:
    """After trying to add or remove one name, with that result, which it returns."""
    cdef Change* change = &request.compound.change
    end_entry_changes(request, directory, status == wire.STATUS_OK)
    if status == wire.STATUS_OK:
        change.directories[0] = directory.info
        note_unsynced(change, directory.directory)
    return status


cdef int sync_change(const Compound* compound) noexcept nogil:
    cdef const Export* export = compound.current.export
    cdef const Change* change = &compound.change
    cdef int status = sync_or_force_log(change.unsynced[0], export.mount_descriptor, change.syncs_failed_before[0])
    if status or export.has_ordered_log or change.unsynced[1] == NULL:
        return status
    return sync_or_force_log(change.unsynced[1], export.mount_descriptor, change.syncs_failed_before[1])


cdef void free_removed(Change* change) noexcept nogil:
    """If nobody needs the file, its space returns before the reply."""
    cdef File* file = change.removed
    if file == NULL:
        return
    cdef size_t hash = file.entry.hash
    cdef uint64_t volume = file.key.device
    change.removed = NULL
    release_file(file)
    evict_bucket_of(hash, volume)


cdef void store_replay_entries(Job* job) noexcept nogil:
    """Of this job and those that follow it."""
    while job != NULL:
        if (<Request*>job).compound.change.replay_log != NULL:
            store_entries(<ReplayLog*>(<Request*>job).compound.change.replay_log)
        job = job.next


cdef void sync_batch(Queue jobs, Worker* worker) noexcept nogil:
    """Where the log is written in order, syncing the last change covers the earlier ones."""
    cdef Compound* last = &(<Request*>jobs.last).compound
    cdef uint64_t covered_volume = last.current.file.key.device if last.current.export.has_ordered_log else 0
    store_replay_entries(jobs.first)
    cdef int shared_status = sync_change(last)
    cdef Compound* compound
    cdef Job* job
    while jobs.first != NULL:
        job = pop(&jobs)
        compound = &(<Request*>job).compound
        # A failure may be about the last file's own data.
        if compound == last or (shared_status == wire.STATUS_OK and compound.current.file.key.device == covered_volume):
            compound.change.status = shared_status
        else:
            compound.change.status = sync_change(compound)
        free_removed(&compound.change)
        job.run(job, worker)


cdef void sync_after_batch(Request* request, Worker* worker) noexcept nogil:
    """Its job runs afterwards. In the write pool it is a WRITE, which then syncs for itself."""
    worker.end_batch = sync_batch
    if worker.place == WRITE_POOL:
        worker.end_batch = run_all
    push(&worker.after_batch, &request.job)


cdef void clear_change(Change* change) noexcept nogil:
    if change.reserved != NULL:
        take_back_open(change.created, change.reserved, &change.reserved_for)
        release_state(change.reserved)
    release_file(change.unsynced[0])
    release_file(change.unsynced[1])
    release_file(change.created)
    release_file(change.removed)
    memset(change, 0, sizeof(Change))


cdef void put_change_info(Cursor* out, const ChangeInfo* info) noexcept nogil:
    put32(out, info.is_atomic != 0)
    put64(out, info.before)
    put64(out, info.after)
