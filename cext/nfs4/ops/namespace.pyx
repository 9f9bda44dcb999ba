"""LINK, REMOVE and RENAME.

Each looks its names up under its directories' change locks, so no other client can get in between. An obstacle is
reported only to a caller whom the kernel would let make the change.
"""

from posix.stat cimport S_IFDIR, S_IFREG

cimport wire
from fusionpy._native.nfs4.arguments cimport RenameArguments, arguments_of, decode_name, decode_rename
from fusionpy._native.nfs4.auditing cimport note_effects
from fusionpy._native.nfs4.changes cimport (
    ATTRIBUTES, ENTRIES, NAME, clear_for_change, end_entry_change, end_entry_changes, move_to_change_pool,
    note_unsynced, put_change_info,
)
from fusionpy._native.nfs4.context cimport format_of, name_in, native_operation
from fusionpy._native.nfs4.implied cimport mind_subdirectory, prepare_to_imply, resume_implied, suspend_implied
from fusionpy._native.nfs4.replays cimport begin_logged, begin_logged_if_absent, end_logged
from fusionpy._native.observe.audit.known_names cimport note_name
from fusionpy._native.rpc.model cimport Change, Compound, Request
from fusionpy._native.rpc.upcalls cimport about_file, follow_up, is_waived
from fusionpy._native.state.conflicts cimport Conditions, Intent, intent_to, present_conditions
from fusionpy._native.state.files cimport begin_unlink, end_unlink, foresee
from fusionpy._native.state.model cimport DIRECTORY_LEASE, File, State, hold_file, release_file
from fusionpy._native.state.stateids cimport release_state
from fusionpy._native.support.atomics cimport atomic_get
from fusionpy._native.support.jobs cimport CHANGE_POOL, Worker
from fusionpy._native.support.linux cimport pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.support.outcomes cimport WAIT_FOR_SYNC, blocked, reason_of
from fusionpy._native.vfs.change_attribute cimport note_own_change
from fusionpy._native.vfs.credentials cimport Credential, act_as
from fusionpy._native.vfs.directories cimport DirectoryChange, begin_directory_change
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.files cimport FileStatus, read_file_status
from fusionpy._native.vfs.junctions cimport is_pinned
from fusionpy._native.vfs.leases cimport end_lease, end_own_change
from fusionpy._native.vfs.names cimport Name, find_name
from fusionpy._native.vfs.namespace cimport link_file, remove_name, rename_file
from fusionpy._native.vfs.permissions cimport require_link, require_new_name, require_removal
from fusionpy._native.vfs.replay_log cimport WILL_BE_THE_FILE, WILL_NOT_BE_THE_FILE, trait_of
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot


cdef int require_keeping(Request* request, File* file) noexcept nogil:
    """A file that a client may have open gets a hidden link before it loses its last name."""
    cdef Conditions conditions = present_conditions()
    cdef FileStatus file_status
    cdef int status = read_file_status(file, &file_status)
    if status:
        return wire.STATUS_NOENT if status == wire.STATUS_STALE else status
    if file_status.stat.st_nlink > 1 or atomic_get(&file.hidden_links) or not begin_unlink(file, &conditions):
        return wire.STATUS_OK
    # Even the remover's own delegation, which may stand for an open or for none.
    cdef Intent everyones = intent_to(wire.ACTION_CHANGE, wire.SHARE_WRITE)
    conditions.is_grace = False
    status = foresee(file, everyones, &conditions)
    if status == wire.STATUS_OK and not is_waived(request, wire.UPCALL_KEEP_UNLINKED, file):
        status = blocked(wire.UPCALL_KEEP_UNLINKED)
    return about_file(request, status, file, everyones)


cdef int begin_removal(Request* request, File* file) noexcept nogil:
    """Of one of the file's names. After OK, `end_removal` is due."""
    cdef int status = clear_for_change(request, file, ENTRIES if file.format == S_IFDIR else ATTRIBUTES)
    if status or file.format != S_IFREG:
        return status
    pthread_mutex_lock(&file.change_lock)
    status = require_keeping(request, file)
    if status:
        pthread_mutex_unlock(&file.change_lock)
        end_own_change(file)
    return status


cdef void end_removal(Request* request, File* file, bint is_removed) noexcept nogil:
    cdef FileStatus file_status
    if is_removed:
        # This notes whether it has a name left.
        read_file_status(file, &file_status)
        note_own_change(file)
        request.compound.change.removed = hold_file(file)
        if atomic_get(&file.lease) == DIRECTORY_LEASE:
            release_state(suspend_implied(request, file))
            end_lease(file)
    if file.format == S_IFREG:
        end_unlink(file)
        pthread_mutex_unlock(&file.change_lock)
        if atomic_get(&file.hidden_links):
            follow_up(request, wire.UPCALL_REVIEW_FILE, file, NULL)
    end_own_change(file)


cdef inline int require_change_pool(Request* request, const Worker* worker) noexcept nogil:
    return wire.STATUS_OK if worker.place == CHANGE_POOL else move_to_change_pool(request, True)


cdef int put_result(Request* request, int directories) noexcept nogil:
    for index in range(directories):
        put_change_info(&request.reply, &request.compound.change.directories[index])
    return request.compound.change.status


cdef inline int require_one_export(const Compound* compound) noexcept nogil:
    """Even on one volume: the exports' policies may differ."""
    cdef const Export* saved = compound.saved.export
    if is_in_snapshot(compound.saved.file):
        return wire.STATUS_XDEV
    return wire.STATUS_OK if saved != NULL and saved.id == compound.current.export.id else wire.STATUS_XDEV


cdef inline int require_unpinned(const Request* request, const File* file) noexcept nogil:
    return wire.STATUS_ACCESS if is_pinned(request.compound.current.export, file) else wire.STATUS_OK


cdef int add_link(Request* request, File* file, const Name* name) noexcept nogil:
    cdef FileStatus file_status
    cdef int status = read_file_status(file, &file_status)
    # Only the server's hidden link is left, and a removed file gets no new name.
    if status or file_status.stat.st_nlink == 0:
        return status or wire.STATUS_NOENT
    status = clear_for_change(request, name.directory, ENTRIES)
    if status == wire.STATUS_OK:
        status = clear_for_change(request, file, ATTRIBUTES)
        if status == wire.STATUS_OK:
            begin_logged_if_absent(request, WILL_BE_THE_FILE, name, trait_of(&file.key))
            status = end_logged(request, link_file(file, name, &request.credential))
            note_own_change(file)
            end_own_change(file)
        end_own_change(name.directory)
    if reason_of(status):
        return require_link(file, name, &request.credential) or status
    return status


cdef int run_link(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef DirectoryChange directory
    cdef Name name
    if compound.change.is_made:
        return put_result(request, 1)
    cdef int status = (
        (wire.STATUS_ISDIR if format_of(&compound.saved) == S_IFDIR else wire.STATUS_OK)
        or name_in(&compound.current, arguments_of(request).name, &name)
        or require_one_export(compound)
        or require_change_pool(request, worker)
        or begin_directory_change(name.directory, &directory)
    )
    if status:
        return status
    status = add_link(request, compound.saved.file, &name)
    return end_entry_change(request, &directory, status) or WAIT_FOR_SYNC


cdef int remove_entry(Request* request, const Name* name) noexcept nogil:
    cdef File* file
    cdef int status = act_as(&request.credential) or find_name(name, True, &file)
    if status:
        return status
    note_effects(request, file, NULL, False, False, 0)
    status = require_unpinned(request, file) or clear_for_change(request, name.directory, ENTRIES)
    if status == wire.STATUS_OK:
        status = begin_removal(request, file)
        if status == wire.STATUS_OK:
            begin_logged(request, WILL_NOT_BE_THE_FILE, name, trait_of(&file.key))
            status = end_logged(request, remove_name(name, file.format, &request.credential))
            end_removal(request, file, status == wire.STATUS_OK)
        end_own_change(name.directory)
    if reason_of(status):
        status = require_removal(name.directory, file, &request.credential) or status
    release_file(file)
    return status


cdef int run_remove(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef DirectoryChange directory
    cdef Name name
    if compound.change.is_made:
        return put_result(request, 1)
    cdef int status = (
        name_in(&compound.current, arguments_of(request).name, &name)
        or require_change_pool(request, worker)
        or begin_directory_change(name.directory, &directory)
    )
    if status:
        return status
    status = remove_entry(request, &name)
    return end_entry_change(request, &directory, status) or WAIT_FOR_SYNC


cdef int require_rename(
    const Name* old, const Name* new, File* moved, File* replaced, const Credential* caller
) noexcept nogil:
    return require_removal(old.directory, moved, caller) or (
        require_removal(new.directory, replaced, caller) if replaced else require_new_name(new.directory, caller)
    )


cdef int move_file(Request* request, const Name* old, const Name* new, File* moved, File* replaced) noexcept nogil:
    cdef int status = clear_for_change(request, moved, NAME)
    if status:
        return status
    status = wire.STATUS_OK if replaced == NULL else begin_removal(request, replaced)
    if status == wire.STATUS_OK:
        begin_logged(request, WILL_BE_THE_FILE, new, trait_of(&moved.key))
        status = end_logged(request, rename_file(old, new, &request.credential))
        if replaced != NULL:
            end_removal(request, replaced, status == wire.STATUS_OK)
    end_own_change(moved)
    return status


cdef int move(Request* request, const Name* old, const Name* new, File* moved, File* replaced) noexcept nogil:
    cdef State* parent = NULL
    cdef int status = prepare_to_imply(request, new.directory, NULL) if moved.format == S_IFDIR else wire.STATUS_OK
    status = status or clear_for_change(request, old.directory, ENTRIES)
    if status:
        return status
    status = clear_for_change(request, new.directory, ENTRIES)
    if status == wire.STATUS_OK:
        parent = suspend_implied(request, moved)
        status = move_file(request, old, new, moved, replaced)
        end_own_change(new.directory)
    end_own_change(old.directory)
    if status:
        resume_implied(request, parent, moved)
        return status
    release_state(parent)
    note_own_change(moved)
    mind_subdirectory(request, new.directory, moved, True)
    note_name(&request.compound.current, arguments_of(request).rename.new_name, &moved.key)
    if old.directory != new.directory:
        note_unsynced(&request.compound.change, old.directory)
    note_unsynced(&request.compound.change, new.directory)
    return wire.STATUS_OK


cdef int rename_entry(Request* request, const Name* old, const Name* new) noexcept nogil:
    cdef File* moved = NULL
    cdef File* replaced = NULL
    cdef int found = act_as(&request.credential) or find_name(old, True, &moved)
    if found not in (wire.STATUS_OK, wire.STATUS_NOENT):
        return found
    # As in the kernel, a directory that cannot be searched counts before a missing name.
    cdef int status = act_as(&request.credential) or find_name(new, True, &replaced)
    if status in (wire.STATUS_OK, wire.STATUS_NOENT):
        status = found or require_unpinned(request, moved) or require_unpinned(request, replaced)
    note_effects(request, moved, replaced, False, False, 0)
    # Two names of one file both stay (RFC 8881 section 18.26.3).
    if status == wire.STATUS_OK and moved != replaced:
        status = move(request, old, new, moved, replaced)
    if reason_of(status):
        status = require_rename(old, new, moved, replaced, &request.credential) or status
    release_file(moved)
    release_file(replaced)
    return status


cdef int rename_within(Request* request, const Name* old, const Name* new) noexcept nogil:
    cdef Change* change = &request.compound.change
    cdef DirectoryChange directory
    cdef int status = begin_directory_change(old.directory, &directory)
    if status == wire.STATUS_OK:
        status = rename_entry(request, old, new)
        end_entry_changes(request, &directory, 2 * change.is_made)
        change.directories[0] = change.directories[1] = directory.info
    return status


cdef int rename_across(Request* request, const Name* old, const Name* new) noexcept nogil:
    """The directories are locked in the order of their addresses."""
    cdef Change* change = &request.compound.change
    cdef DirectoryChange first, second
    cdef bint is_source_first = old.directory < new.directory
    cdef int status = begin_directory_change(old.directory if is_source_first else new.directory, &first)
    if status:
        return status
    status = begin_directory_change(new.directory if is_source_first else old.directory, &second)
    if status == wire.STATUS_OK:
        status = rename_entry(request, old, new)
        end_entry_changes(request, &second, change.is_made)
        change.directories[is_source_first] = second.info
    end_entry_changes(request, &first, change.is_made)
    change.directories[not is_source_first] = first.info
    return status


cdef int run_rename(Request* request, Worker* worker) noexcept nogil:
    cdef const RenameArguments* arguments = &arguments_of(request).rename
    cdef Compound* compound = &request.compound
    cdef Name old, new
    if compound.change.is_made:
        return put_result(request, 2)
    cdef int status = (
        name_in(&compound.saved, arguments.old_name, &old)
        or name_in(&compound.current, arguments.new_name, &new)
        or require_one_export(compound)
        or require_change_pool(request, worker)
        or (rename_within if old.directory == new.directory else rename_across)(request, &old, &new)
    )
    return status or (WAIT_FOR_SYNC if compound.change.is_made else put_result(request, 2))


LINK = native_operation(run_link, decode_name)
REMOVE = native_operation(run_remove, decode_name)
RENAME = native_operation(run_rename, decode_rename)
