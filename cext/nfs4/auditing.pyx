"""Decides which operations the audit log hears of. Every one passes here before it runs and after, on any thread."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset
from posix.stat cimport S_IXGRP, S_IXOTH, S_IXUSR

cimport wire
from fusionpy._native.nfs4.arguments cimport OpenArguments, arguments_of, may_change
from fusionpy._native.observe.audit.aggregates cimport add_to_aggregate, begin_aggregate, end_aggregates_at_close
from fusionpy._native.observe.audit.backlog cimport must_wait, optional_work_must_wait
from fusionpy._native.observe.audit.events cimport TRANSFER, AuditedFile, Effects, Event, Occasion, audited_file, submit
from fusionpy._native.observe.audit.known_names cimport note_name
from fusionpy._native.observe.audit.replies cimport changes_must_wait, hold_until_recorded
from fusionpy._native.rpc.model cimport Compound
from fusionpy._native.state.model cimport READING, WRITING, Direction, Stateid, release_file
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, get_opaque, get32, get64, remaining, rewind
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport NAME_MAX
from fusionpy._native.vfs.credentials cimport NO_ID
from fusionpy._native.vfs.exports cimport Export, Filehandle
from fusionpy._native.vfs.handles cimport resolve_handle

cdef enum:
    OPCODE_BYTES = 4
    # The opcode and the status.
    RESULT_HEADER = 8
    # Of arguments that were refused unread. It is enough for two names.
    UNREAD_ARGUMENTS = 1024
    # Of those of an operation that failed, which may be as long as a call and hold anything.
    FAILED_ARGUMENTS = 4096


cdef inline bint audits_changes(const Export* export) noexcept nogil:
    return export != NULL and export.audits_changes


cdef inline bint audits_reads(const Export* export) noexcept nogil:
    return export != NULL and export.audits_reads


cdef inline bint is_copy(const Compound* compound) noexcept nogil:
    return compound.opcode in (wire.OP_COPY, wire.OP_CLONE)


cdef bint is_audited(const Request* request) noexcept nogil:
    cdef const Compound* compound = &request.compound
    return audits_changes(compound.current.export) or (is_copy(compound) and audits_reads(compound.saved.export))


cdef uint64_t id_of(const File* file) noexcept nogil:
    return 0 if file == NULL else file.inode


cdef void note_effects(
    Request* request, const File* file, const File* replaced, bint created, bint truncated, uint64_t copied
) noexcept nogil:
    """They add up, also when the operation starts again."""
    cdef Effects* effects = &request.compound.effects
    if is_audited(request):
        effects.file_id = id_of(file) or effects.file_id
        effects.replaced_id = id_of(replaced)
        effects.has_created |= created
        effects.has_truncated |= truncated
        effects.bytes_copied += copied


cdef inline Cursor encoded_arguments(const Request* request) noexcept nogil:
    return Cursor(request.call.data, request.compound.operation_at + OPCODE_BYTES, request.call.end, False)


cdef inline Cursor result_of(const Request* request) noexcept nogil:
    return Cursor(request.reply.data, request.compound.result_at + RESULT_HEADER, request.reply.at, False)


cdef bint is_change(const Request* request, bint changes_files) noexcept nogil:
    """Whether the reply waits for a record. That of a WRITE does not: it only adds to an aggregate."""
    if request.compound.opcode == wire.OP_OPEN:
        return may_change(&arguments_of(request).open)
    return changes_files and request.compound.opcode != wire.OP_WRITE


cdef bint is_recorded(const Request* request, bint changes_files) noexcept nogil:
    """Whether an audited operation would leave a record, or add to one, by succeeding."""
    cdef const Compound* compound = &request.compound
    if compound.opcode == wire.OP_OPEN:
        return compound.current.export.audits_reads or is_change(request, changes_files)
    return changes_files or (compound.opcode == wire.OP_READ and compound.current.export.audits_reads)


cdef int require_log(const Request* request, bint changes_files) noexcept nogil:
    """Holds back what could not be recorded. A WRITE that has only its sync left has been counted."""
    if not is_audited(request) or request.compound.sync.is_pending:
        return wire.STATUS_OK
    if must_wait() and is_recorded(request, changes_files):
        return wire.STATUS_DELAY
    return wire.STATUS_DELAY if changes_must_wait() and is_change(request, changes_files) else wire.STATUS_OK


cdef bint hold_for_record(Request* request, JobFunction afterwards) noexcept nogil:
    """Return whether a compound that has ended now waits. It keeps its slot, so a retransmission waits too."""
    if not request.compound.awaits_record:
        return False
    request.job.run = afterwards
    request.compound.batch = NULL
    hold_until_recorded(&request.job, request.credential.uid)
    return True


cdef inline AuditedFile subject_of(const Filehandle* target) noexcept nogil:
    return AuditedFile(NULL, 0, 0, 0, 0) if target.file == NULL else audited_file(target.export, &target.file.key)


cdef void begin_event(Event* event, const Request* request, const Filehandle* target, uint32_t opcode) noexcept nogil:
    memset(event, 0, sizeof(Event))
    event.who.client_id = request.compound.client_id
    memcpy(event.who.address, request.connection.peer.address, sizeof(event.who.address))
    event.who.flavor, event.who.claimed_uid = request.flavor, request.claimed.uid
    event.who.uid, event.who.gid = request.credential.uid, request.credential.gid
    event.port, event.principal = request.connection.peer.port, request.principal
    event.xprtsec, event.certificate = request.connection.peer.xprtsec, request.connection.certificate
    event.opcode, event.current = opcode, subject_of(target)


cdef void count_bytes(
    const Request* request, Worker* worker, const Filehandle* target, Direction direction, uint64_t length
) noexcept nogil:
    """The first use by a caller who has no open is recorded at once, as an OPEN would have been."""
    cdef Event event
    begin_event(&event, request, target, TRANSFER)
    if not add_to_aggregate(worker, &event, <int>direction, length):
        event.amounts[<int>direction] = length
        submit(&event)
        begin_aggregate(&event)


cdef void note_written(const Request* request, Worker* worker, uint64_t length) noexcept nogil:
    if request.compound.current.export.audits_changes:
        count_bytes(request, worker, &request.compound.current, WRITING, length)


cdef Bytes kept_arguments(const Request* request, bint changes_files) noexcept nogil:
    """Those that hold a name or describe a change."""
    cdef uint32_t opcode = request.compound.opcode
    cdef Cursor arguments = encoded_arguments(request)
    cdef size_t length = request.call.at - arguments.at or min(remaining(&arguments), <size_t>UNREAD_ARGUMENTS)
    if opcode == wire.OP_SETXATTR:
        # Up to the value, which is the user's data.
        get32(&arguments)
        get_opaque(&arguments, NAME_MAX)
        length = arguments.at - encoded_arguments(request).at
    elif opcode == wire.OP_WRITE or not (changes_files or opcode in (wire.OP_OPEN, wire.OP_LOOKUP, wire.OP_GETXATTR)):
        length = 0
    return Bytes(arguments.data + encoded_arguments(request).at, length)


cdef void describe_operation(Event* event, const Request* request, int status, bint changes_files) noexcept nogil:
    cdef const Compound* compound = &request.compound
    begin_event(event, request, &compound.current, compound.opcode)
    event.status, event.effects = status, compound.effects
    event.arguments = kept_arguments(request, changes_files)
    if is_copy(compound) or compound.opcode in (wire.OP_LINK, wire.OP_RENAME):
        event.source = subject_of(&compound.saved)


cdef uint64_t digest_of(const Request* request, const Event* event) noexcept nogil:
    """Two attempts at the same OPEN may differ in their owners and verifiers."""
    cdef const OpenArguments* open = &arguments_of(request).open
    if event.opcode == wire.OP_OPEN and event.arguments.length:
        return xxhash(open.name.data, open.name.length) ^ open.access ^ open.may_create << 2
    return xxhash(event.arguments.data, event.arguments.length) ^ event.withheld


cdef int fold(Request* request, Worker* worker, Event* event, bint has_done_nothing) noexcept nogil:
    """Record a failure, or count it as a repeat. Return the status that the client gets."""
    event.arguments.length = min(event.arguments.length, <uint32_t>FAILED_ARGUMENTS)
    event.digest = digest_of(request, event)
    if add_to_aggregate(worker, event, 0, 1):
        return event.status
    if has_done_nothing and optional_work_must_wait():
        # It can wait in an aggregate, while there are any left.
        begin_aggregate(event)
        if add_to_aggregate(worker, event, 0, 1):
            return event.status
        rewind(&request.reply, request.compound.result_at + RESULT_HEADER)
        return wire.STATUS_DELAY
    submit(event)
    request.compound.awaits_record |= not has_done_nothing
    begin_aggregate(event)
    return event.status


cdef int note_refusal(Request* request, Worker* worker, int status) noexcept nogil:
    """By an export's rules, which give the caller no identity there."""
    cdef const Compound* compound = &request.compound
    cdef const Export* export = compound.refused_by
    cdef Filehandle target = Filehandle(<Export*>export, export.root, NULL)
    cdef Filehandle by_handle = Filehandle(NULL, NULL, NULL)
    cdef Event event
    if compound.current.export == export:
        target = compound.current
    elif compound.opcode == wire.OP_PUTFH:
        if resolve_handle(arguments_of(request).handle, False, &by_handle) == wire.STATUS_OK:
            target = by_handle
    begin_event(&event, request, &target, compound.opcode)
    event.status, event.is_denial = status, True
    event.who.uid = event.who.gid = NO_ID
    status = fold(request, worker, &event, True)
    release_file(by_handle.file)
    return status


cdef inline bint is_denial(int status) noexcept nogil:
    return status in (
        wire.STATUS_ACCESS, wire.STATUS_PERM, wire.STATUS_ROFS, wire.STATUS_OPENMODE, wire.STATUS_WRONG_CRED,
        wire.STATUS_WRONGSEC,
    )


cdef inline bint may_have_done_part(uint32_t opcode, int status) noexcept nogil:
    return (opcode == wire.OP_SETATTR and status != wire.STATUS_ROFS) or status in (
        wire.STATUS_IO, wire.STATUS_NOSPC, wire.STATUS_DQUOT, wire.STATUS_FBIG, wire.STATUS_SERVERFAULT,
    )


cdef int note_failure(Request* request, Worker* worker, int status, bint changes_files) noexcept nogil:
    """A change that failed may have been made in part, so those are recorded as well as denials."""
    cdef const Compound* compound = &request.compound
    cdef bint is_open = compound.opcode == wire.OP_OPEN
    cdef Event event
    describe_operation(&event, request, status, changes_files)
    event.is_denial = is_denial(status)
    if compound.effects.has_created or compound.effects.has_truncated:
        submit(&event)
        request.compound.awaits_record = True
        return status
    # The client tries again after these. And it looks for a file by opening it.
    if status in (wire.STATUS_DELAY, wire.STATUS_GRACE) or (is_open and status == wire.STATUS_NOENT):
        return status
    if event.is_denial or changes_files or (is_open and is_recorded(request, False)):
        return fold(request, worker, &event, not may_have_done_part(compound.opcode, status))
    return status


cdef int note_access(Request* request, Worker* worker) noexcept nogil:
    """Linux asks for every right at once. It refuses reading by itself, but leaves changes for the server to refuse."""
    cdef Cursor result = result_of(request)
    cdef uint32_t asked = get32(&result) & (wire.ACCESS_READ | wire.ACCESS_LOOKUP | wire.ACCESS_EXECUTE)
    cdef uint32_t withheld = asked & ~get32(&result)
    cdef Event event
    # Nobody is refused the running of what is no program.
    if not request.file_status.stat.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH):
        withheld &= ~wire.ACCESS_EXECUTE
    if not withheld:
        return wire.STATUS_OK
    describe_operation(&event, request, wire.STATUS_OK, False)
    event.withheld, event.is_denial = withheld, True
    return fold(request, worker, &event, True)


cdef uint64_t serial_of(const Stateid* stateid) noexcept nogil:
    cdef Cursor other = cursor_over(stateid.other, sizeof(stateid.other))
    get32(&other)  # the boot count
    return get64(&other)


cdef void note_open(const Request* request) noexcept nogil:
    cdef Event event
    describe_operation(&event, request, wire.STATUS_OK, False)
    submit(&event)
    if request.compound.is_replay:
        return
    cdef uint64_t file_id = event.current.file_id
    begin_event(&event, request, &request.compound.current, TRANSFER)
    event.current.file_id, event.open_serial = file_id, serial_of(&request.compound.current_stateid)
    begin_aggregate(&event)


cdef void note_close(const Request* request) noexcept nogil:
    cdef Event event
    begin_event(&event, request, &request.compound.current, TRANSFER)
    event.occasion, event.ends_open = Occasion.CLOSE, True
    event.open_serial = serial_of(&arguments_of(request).stateid)
    if not end_aggregates_at_close(&event) and request.compound.current.export.audits_reads:
        submit(&event)


cdef void note_change(const Request* request, Worker* worker) noexcept nogil:
    cdef const Compound* compound = &request.compound
    cdef Event event
    describe_operation(&event, request, wire.STATUS_OK, True)
    submit(&event)
    if compound.opcode == wire.OP_LINK:
        # Only now, since the event needed the earlier name.
        note_name(&compound.current, arguments_of(request).name, &compound.saved.file.key)
    elif is_copy(compound):
        if compound.saved.export.audits_reads:
            count_bytes(request, worker, &compound.saved, READING, compound.effects.bytes_copied)
        note_written(request, worker, compound.effects.bytes_copied)


cdef int note_success(Request* request, Worker* worker, bint changes_files) noexcept nogil:
    cdef uint32_t opcode = request.compound.opcode
    request.compound.awaits_record |= is_change(request, changes_files)
    if opcode == wire.OP_READ and request.compound.current.export.audits_reads:
        count_bytes(request, worker, &request.compound.current, READING, request.compound.moved)
    elif opcode == wire.OP_ACCESS:
        return note_access(request, worker)
    elif opcode == wire.OP_OPEN and is_recorded(request, False):
        note_open(request)
    elif opcode == wire.OP_CLOSE:
        note_close(request)
    elif changes_files and opcode != wire.OP_WRITE:
        note_change(request, worker)
    return wire.STATUS_OK


cdef int note_result(Request* request, Worker* worker, int status, bint changes_files) noexcept nogil:
    """Return the status that the client gets: DELAY in place of a refusal that cannot be recorded yet."""
    cdef Compound* compound = &request.compound
    if status and compound.refused_by != NULL:
        return note_refusal(request, worker, status) if compound.refused_by.audits_changes else status
    if not is_audited(request) or compound.current.file == NULL or request.call.failed:
        return status
    # A replay may find the file of a LINK, or the source of a RENAME, removed.
    if compound.is_replay and compound.saved.export != NULL and compound.saved.file == NULL:
        return status
    if status:
        return note_failure(request, worker, status, changes_files)
    status = note_success(request, worker, changes_files)
    memset(&compound.effects, 0, sizeof(Effects))
    return status
