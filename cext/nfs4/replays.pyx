"""Answers a call whose change an earlier run of the server has made (RFC 8881 section 2.10.6.5).

Its session is gone, and the replay log has no replies: only that a change with this id was made, and which file it
created. So the COMPOUND runs again, under today's export rules, and such a change only gives its result. Any other
operation that would change something ends it.
"""

from libc cimport errno
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy
from posix.stat cimport struct_stat

cimport wire
from fusionpy._native.nfs4.arguments cimport arguments_of
from fusionpy._native.nfs4.auditing cimport note_effects
from fusionpy._native.nfs4.changes cimport move_to_change_pool
from fusionpy._native.nfs4.context cimport enter_filehandle, require_in_export
from fusionpy._native.nfs4.new_attributes cimport GivenAttributes, resolve_attributes
from fusionpy._native.nfs4.policy cimport require_flavor_after_put
from fusionpy._native.nfs4.slots cimport Slot
from fusionpy._native.rpc.model cimport MEDIUM_BUFFER, Change, Compound
from fusionpy._native.state.clients cimport new_client
from fusionpy._native.state.model cimport Client, File, FileKey, release_file
from fusionpy._native.support.atomics cimport atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Cursor, cursor_over, get64, put_raw, put32, put64
from fusionpy._native.support.hashing cimport SIPHASH_KEY_BYTES, siphash64
from fusionpy._native.support.jobs cimport CHANGE_POOL
from fusionpy._native.support.linux cimport AT_SYMLINK_NOFOLLOW, fstatat, monotonic_now
from fusionpy._native.vfs.change_attribute cimport change_of
from fusionpy._native.vfs.credentials cimport act_as
from fusionpy._native.vfs.directories cimport ChangeInfo
from fusionpy._native.vfs.durability cimport force_log, sync_or_force_log
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.files cimport FileStatus, read_file_status
from fusionpy._native.vfs.handles cimport export_of_handle, put_file_handle, resolve_key
from fusionpy._native.vfs.namespace cimport finish_creation
from fusionpy._native.vfs.replay_log cimport (
    DoneChange, PendingChange, ReplayLog, begin_entry, end_done_entry, end_failed_entry, find_done, has_done_changes,
)

cdef enum:
    # SEQUENCE's arguments. The first of them are the session, the sequence number and the slot.
    SEQUENCE_BYTES = wire.NFS_SESSION_ID_BYTES + 16
    SLOT_USE_BYTES = wire.NFS_SESSION_ID_BYTES + 8
    MOST_OPERATIONS = 64
    IDENTITY_BYTES = 128

cdef uint8_t id_key[SIPHASH_KEY_BYTES]
# Stands for the client of every replay. It has no state and gets none.
cdef Client* no_client = new_client(0)
if no_client == NULL:
    raise MemoryError
no_client.has_ended = True


cdef inline uint64_t keyed_hash(const void* data, size_t length) noexcept nogil:
    cdef uint8_t digest[8]
    cdef Cursor word = cursor_over(digest, sizeof(digest))
    siphash64(digest, <const uint8_t*>data, length, id_key)
    return get64(&word)


cdef uint64_t id_of_call(const Request* request) noexcept nogil:
    """Only the same call of the same caller, under the same protection, has it.

    Where the caller is the client's word, the address counts too.
    """
    cdef uint8_t storage[IDENTITY_BYTES]
    cdef Cursor out = cursor_over(storage, sizeof(storage))
    cdef const uint8_t* operations = request.call.data + request.compound.after_sequence
    cdef size_t length = request.call.end - request.compound.after_sequence
    put_raw(&out, operations - SEQUENCE_BYTES, SLOT_USE_BYTES)
    put32(&out, request.compound.minor_version)
    put32(&out, request.compound.operation_count)
    put32(&out, length)
    put64(&out, keyed_hash(operations, length))
    put32(&out, request.flavor | request.connection.peer.xprtsec << 24)
    if request.security.context != NULL:
        put64(&out, keyed_hash(request.principal.data, request.principal.length))
    else:
        put32(&out, request.claimed.uid)
        put_raw(&out, request.connection.peer.address, sizeof(request.connection.peer.address))
    return keyed_hash(storage, out.at)


cdef inline uint64_t id_of_change(Request* request) noexcept nogil:
    """Of the operation in hand."""
    if not request.compound.call_id:
        request.compound.call_id = id_of_call(request)
    return request.compound.call_id + request.compound.operations_done


cdef void note_for_audit(Request* request) noexcept nogil:
    if request.compound.current.export.audits_changes:
        request.compound.effects.change_id = id_of_change(request)
        request.compound.effects.is_replay = request.compound.is_replay


cdef void begin(Request* request, Kind kind, const Name* name, uint64_t trait, bint can_succeed) noexcept nogil:
    cdef PendingChange change = PendingChange(id_of_change(request), kind, name, trait)
    request.compound.change.replay_log = begin_entry(request.compound.current.export, &change, can_succeed)


cdef void begin_logged(Request* request, Kind kind, const Name* name, uint64_t trait) noexcept nogil:
    """Just before the system call, with the directory locked. `end_logged` is due."""
    begin(request, kind, name, trait, True)


cdef void begin_logged_if_absent(Request* request, Kind kind, const Name* name, uint64_t trait) noexcept nogil:
    """For a change that fails if the name is there. After a crash that name would pass for its work."""
    cdef struct_stat found
    cdef bint is_absent = (
        act_as(&request.credential) == wire.STATUS_OK
        and fstatat(name.directory.path_descriptor, name.text, &found, AT_SYMLINK_NOFOLLOW)
        and errno.errno == errno.ENOENT
    )
    begin(request, kind, name, trait, is_absent)


cdef int end_logged(Request* request, int status) noexcept nogil:
    """With the change's result, which it returns. It does nothing for a change that was not begun."""
    cdef Change* change = &request.compound.change
    cdef ReplayLog* log = <ReplayLog*>change.replay_log
    if log != NULL and status:
        end_failed_entry(log)
        change.replay_log = NULL
    elif log != NULL:
        end_done_entry(log, id_of_change(request), change.created, &(<Slot*>request.compound.slot).holds)
        note_for_audit(request)
    return status


cdef bint has_done_changes_after(Request* request) noexcept nogil:
    cdef uint64_t id = id_of_change(request)
    cdef const DoneChange* done
    cdef uint32_t ahead
    for ahead in range(1, request.compound.operation_count - request.compound.operations_done):
        done = find_done(id + ahead)
        if done != NULL and monotonic_now() < done.kept_until:
            return True
    return False


cdef bint begin_replay(Request* request) noexcept nogil:
    """For the SEQUENCE of an unknown session. Return whether the call is one to answer."""
    cdef Compound* compound = &request.compound
    cdef Cursor session_id = cursor_over(arguments_of(request).sequence.session_id, wire.NFS_SESSION_ID_BYTES)
    # Every WRITE that was under way comes here too, and a large one would take long to hash.
    if compound.operation_count > MOST_OPERATIONS or request.call.end > MEDIUM_BUFFER:
        return False
    if not (has_done_changes() and has_done_changes_after(request)):
        return False
    compound.is_replay, compound.client, compound.client_id = True, no_client, get64(&session_id)
    return True


cdef bint was_done(Request* request) noexcept nogil:
    return request.compound.current.export != NULL and find_done(id_of_change(request)) != NULL


cdef int find_created(Request* request, const DoneChange* done, File** created) noexcept nogil:
    """It stays NULL if there is none, or none any more."""
    cdef Export* export = request.compound.current.export
    cdef FileKey key = done.created
    cdef FileStatus file_status
    cdef Filehandle found
    if key.length == 0:
        return wire.STATUS_OK
    key.device = export.root.key.device
    cdef int status = resolve_key(export, &key, True, &found) or require_in_export(request, found, True)
    if status == wire.STATUS_OK:
        status = read_file_status(found.file, &file_status)
        if status:
            release_file(found.file)
        else:
            created[0] = found.file
    return wire.STATUS_OK if status == wire.STATUS_STALE else status


cdef int finish(Request* request, DoneChange* done, File* created) noexcept nogil:
    cdef bint is_open = request.compound.opcode == wire.OP_OPEN
    cdef GivenAttributes* given = &arguments_of(request).create.attributes
    if created == NULL or not (atomic_get(&done.is_unfinished) and request.compound.is_writable):
        return wire.STATUS_OK
    if is_open:
        given = &arguments_of(request).open.attributes
    cdef int status = (
        resolve_attributes(request, given, created.format, request.credential.uid)
        or finish_creation(created, &given.new, &request.credential)
    )
    if status == wire.STATUS_OK:
        atomic_set(&done.is_unfinished, False)
    return status


cdef int sync_again(const Compound* compound, File* created) noexcept nogil:
    """A kill may have come before the sync. It shares no batch's, which must end with a change that is new."""
    cdef int mount = compound.current.export.mount_descriptor
    cdef int status = force_log(mount) if is_gone(&compound.current) else wire.STATUS_OK
    cdef File* files[3]
    files[0], files[1] = compound.current.file, created
    files[2] = compound.saved.file if compound.opcode == wire.OP_RENAME else NULL
    for index in range(3):
        if files[index] != NULL:
            status = status or sync_or_force_log(files[index], mount, atomic_get(&files[index].syncs_failed))
    return status


cdef ChangeInfo change_since(File* directory) noexcept nogil:
    """Never atomic, since nothing watched the directory while the server was down."""
    cdef FileStatus status
    return ChangeInfo(False, 0, 0 if directory == NULL or read_file_status(directory, &status) else change_of(&status))


cdef int restore_change(Request* request, Worker* worker, DoneChange* done) noexcept nogil:
    """Leave the compound as the change and its sync did."""
    cdef Compound* compound = &request.compound
    cdef File* created = NULL
    if worker.place != CHANGE_POOL:
        return move_to_change_pool(request, False)
    cdef int status = (
        find_created(request, done, &created) or finish(request, done, created) or sync_again(compound, created)
    )
    if status:
        release_file(created)
        return status
    compound.change.is_made, compound.change.created = True, created
    compound.change.directories[0] = compound.change.directories[1] = change_since(compound.current.file)
    if compound.opcode == wire.OP_RENAME and compound.saved.file != compound.current.file:
        compound.change.directories[0] = change_since(compound.saved.file)
    compound.gone_creation = &done.created if created == NULL and done.created.length else NULL
    compound.has_file_status = False
    note_effects(request, created, NULL, compound.opcode == wire.OP_OPEN, False, 0)
    note_for_audit(request)
    return wire.STATUS_OK


cdef int put_gone(Request* request) noexcept nogil:
    """For a PUTFH that has gone stale since the call made its change."""
    cdef Export* export = <Export*>export_of_handle(arguments_of(request).handle)
    if export == NULL or request.compound.refused_by != NULL or not has_done_changes_after(request):
        return wire.STATUS_STALE
    request.compound.gone_creation = NULL
    return enter_filehandle(request, Filehandle(export, NULL, NULL)) or require_flavor_after_put(request)


cdef int replay_operation(Request* request, Worker* worker, OperationFunction function, bint needs_file) noexcept nogil:
    """In place of `function`, for one that was done or that changes nothing."""
    cdef Compound* compound = &request.compound
    cdef DoneChange* done = find_done(id_of_change(request))
    if done != NULL:
        return restore_change(request, worker, done) or function(request, worker)
    if needs_file and is_gone(&compound.current) and compound.opcode != wire.OP_SAVEFH:
        if compound.opcode != wire.OP_GETFH or compound.gone_creation == NULL:
            return wire.STATUS_STALE
        put_file_handle(&request.reply, compound.current.export.id, compound.gone_creation)
        return wire.STATUS_OK
    cdef int status = function(request, worker)
    return put_gone(request) if status == wire.STATUS_STALE and compound.opcode == wire.OP_PUTFH else status


cdef Stateid stateid_from_before(Request* request) noexcept nogil:
    """For an OPEN. It is of the earlier run, like all that the client holds, which it will now reclaim."""
    cdef Stateid stateid
    cdef Cursor other = cursor_over(stateid.other, sizeof(stateid.other))
    stateid.sequence = 1
    put32(&other, request.compound.client_id >> 32)
    put64(&other, id_of_change(request) | <uint64_t>1 << 63)
    return stateid


def set_key(bytes key not None):
    if len(key) != SIPHASH_KEY_BYTES:
        raise ValueError(f"the key must be {SIPHASH_KEY_BYTES} bytes")
    memcpy(id_key, <char*>key, SIPHASH_KEY_BYTES)
