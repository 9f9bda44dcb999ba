"""Decides which operations the audit log hears of. Every one passes here before it runs and after, on any thread."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset
from posix.stat cimport S_IXGRP, S_IXOTH, S_IXUSR, struct_stat

cimport wire
from fusionpy._native.audit.backlog cimport must_wait, optional_work_must_wait
from fusionpy._native.audit.events cimport TRANSFER, Event, Occasion, Subject, submit
from fusionpy._native.audit.known_names cimport note_name
from fusionpy._native.audit.tallies cimport add_to_tally, begin_tally, end_tallies_at_close
from fusionpy._native.protocol.model cimport Compound, Effects
from fusionpy._native.support.cursor cimport Bytes, Cursor, get32, get64, get_bool, get_opaque, remaining, rewind
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport NAME_MAX, stat_descriptor
from fusionpy._native.vfs.credentials cimport NO_ID
from fusionpy._native.vfs.exports cimport Export, Target
from fusionpy._native.vfs.files cimport READING, WRITING, Direction, release_file
from fusionpy._native.vfs.handles cimport resolve_handle
from fusionpy._native.vfs.objects cimport Object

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
    cdef struct_stat stat
    return 0 if file == NULL or stat_descriptor(file.path_descriptor, &stat) else stat.st_ino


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


cdef inline Cursor arguments_of(const Request* request) noexcept nogil:
    return Cursor(request.call.data, request.compound.operation_at + OPCODE_BYTES, request.call.end, False)


cdef inline Cursor result_of(const Request* request) noexcept nogil:
    return Cursor(request.reply.data, request.compound.result_at + RESULT_HEADER, request.reply.at, False)


cdef uint32_t read_open(Cursor* arguments) noexcept nogil:
    """Return the access that an OPEN needs, and step over all that may differ between two attempts at the same."""
    get32(arguments)  # the unused sequence number
    cdef uint32_t access = get32(arguments) & wire.SHARE_BOTH
    get32(arguments)  # the deny mask
    get64(arguments)  # the owner
    get_opaque(arguments, wire.NFS_MAX_OPAQUE)
    if not get_bool(arguments):
        return access
    if get32(arguments) in (wire.CREATE_HOW_EXCLUSIVE, wire.CREATE_HOW_EXCLUSIVE_WITH_ATTRIBUTES):
        get64(arguments)  # the verifier
    return access | wire.SHARE_WRITE


cdef bint is_recorded(const Request* request, bint changes_files) noexcept nogil:
    """Whether an audited operation would leave a record, or add to one, by succeeding."""
    cdef const Compound* compound = &request.compound
    cdef Cursor arguments = arguments_of(request)
    if compound.opcode == wire.OP_OPEN:
        return compound.current.export.audits_reads or read_open(&arguments) & wire.SHARE_WRITE
    return changes_files or (compound.opcode == wire.OP_READ and compound.current.export.audits_reads)


cdef int require_log(const Request* request, bint changes_files) noexcept nogil:
    """Holds back what could not be recorded. A WRITE that has only its sync left has been counted."""
    if is_audited(request) and must_wait() and is_recorded(request, changes_files):
        return wire.STATUS_OK if request.compound.sync.is_pending else wire.STATUS_DELAY
    return wire.STATUS_OK


cdef inline Subject subject_of(const Target* target) noexcept nogil:
    return Subject(NULL, NULL, 0) if target.file == NULL else Subject(target.export, &target.file.key, 0)


cdef void begin_event(Event* event, const Request* request, const Target* target, uint32_t opcode) noexcept nogil:
    memset(event, 0, sizeof(Event))
    event.who.client_id = request.compound.client_id
    memcpy(event.who.address, request.connection.peer.address, sizeof(event.who.address))
    event.who.flavor, event.who.claimed_uid = request.flavor, request.claimed.uid
    event.who.uid, event.who.gid = request.credential.uid, request.credential.gid
    event.port, event.principal = request.connection.peer.port, request.principal
    event.opcode, event.current = opcode, subject_of(target)


cdef void count_bytes(
    const Request* request, Worker* worker, const Target* target, Direction direction, uint64_t length
) noexcept nogil:
    """The first use by a caller who has no open is recorded at once, as an OPEN would have been."""
    cdef Event event
    begin_event(&event, request, target, TRANSFER)
    if not add_to_tally(worker, &event, <int>direction, length):
        event.amounts[<int>direction] = length
        submit(&event)
        begin_tally(&event)


cdef void note_written(const Request* request, Worker* worker, uint64_t length) noexcept nogil:
    if request.compound.current.export.audits_changes:
        count_bytes(request, worker, &request.compound.current, WRITING, length)


cdef Bytes kept_arguments(const Request* request, bint changes_files) noexcept nogil:
    """Those that hold a name or describe a change."""
    cdef uint32_t opcode = request.compound.opcode
    cdef Cursor arguments = arguments_of(request)
    cdef size_t length = request.call.at - arguments.at or min(remaining(&arguments), <size_t>UNREAD_ARGUMENTS)
    if opcode == wire.OP_SETXATTR:
        # Up to the value, which is the user's data.
        get32(&arguments)
        get_opaque(&arguments, NAME_MAX)
        length = arguments.at - arguments_of(request).at
    elif opcode == wire.OP_WRITE or not (changes_files or opcode in (wire.OP_OPEN, wire.OP_LOOKUP, wire.OP_GETXATTR)):
        length = 0
    return Bytes(arguments.data + arguments_of(request).at, length)


cdef void describe_operation(Event* event, const Request* request, int status, bint changes_files) noexcept nogil:
    cdef const Compound* compound = &request.compound
    begin_event(event, request, &compound.current, compound.opcode)
    event.status, event.effects = status, compound.effects
    event.arguments = kept_arguments(request, changes_files)
    if is_copy(compound) or compound.opcode in (wire.OP_LINK, wire.OP_RENAME):
        event.source = subject_of(&compound.saved)


cdef uint64_t digest_of(const Request* request, const Event* event) noexcept nogil:
    cdef Cursor rest = arguments_of(request)
    cdef uint32_t access = 0
    rest.end = rest.at + event.arguments.length
    if event.opcode == wire.OP_OPEN and event.arguments.length:
        access = read_open(&rest)
    return xxhash(rest.data + rest.at, remaining(&rest)) ^ access ^ event.withheld


cdef int fold(Request* request, Worker* worker, Event* event, bint has_done_nothing) noexcept nogil:
    """Record a failure, or count it as a repeat. Return the status that the client gets."""
    event.arguments.length = min(event.arguments.length, <uint32_t>FAILED_ARGUMENTS)
    event.digest = digest_of(request, event)
    if add_to_tally(worker, event, 0, 1):
        return event.status
    if has_done_nothing and optional_work_must_wait():
        # It can wait in a tally, while there are any left.
        begin_tally(event)
        if add_to_tally(worker, event, 0, 1):
            return event.status
        rewind(&request.reply, request.compound.result_at + RESULT_HEADER)
        return wire.STATUS_DELAY
    submit(event)
    begin_tally(event)
    return event.status


cdef int note_refusal(Request* request, Worker* worker, int status) noexcept nogil:
    """By an export's rules, which give the caller no identity there."""
    cdef const Compound* compound = &request.compound
    cdef const Export* export = compound.refused_by
    cdef Cursor arguments = arguments_of(request)
    cdef Target target = Target(<Export*>export, export.root, NULL)
    cdef Target by_handle = Target(NULL, NULL, NULL)
    cdef Event event
    if compound.current.export == export:
        target = compound.current
    elif compound.opcode == wire.OP_PUTFH:
        if resolve_handle(get_opaque(&arguments, wire.NFS_MAX_HANDLE), False, &by_handle) == wire.STATUS_OK:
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


cdef uint64_t get_serial(Cursor* stateid) noexcept nogil:
    get32(stateid)  # the sequence number
    get32(stateid)  # the boot count
    return get64(stateid)


cdef void note_open(const Request* request) noexcept nogil:
    cdef Cursor result = result_of(request)
    cdef Event event
    describe_operation(&event, request, wire.STATUS_OK, False)
    submit(&event)
    cdef uint64_t file_id = event.current.file_id
    begin_event(&event, request, &request.compound.current, TRANSFER)
    event.current.file_id, event.open_serial = file_id, get_serial(&result)
    begin_tally(&event)


cdef void note_close(const Request* request) noexcept nogil:
    cdef Cursor arguments = arguments_of(request)
    cdef Event event
    get32(&arguments)  # the unused sequence number
    begin_event(&event, request, &request.compound.current, TRANSFER)
    event.occasion, event.ends_open, event.open_serial = Occasion.CLOSE, True, get_serial(&arguments)
    if not end_tallies_at_close(&event) and request.compound.current.export.audits_reads:
        submit(&event)


cdef void note_change(const Request* request, Worker* worker) noexcept nogil:
    cdef const Compound* compound = &request.compound
    cdef Cursor arguments = arguments_of(request)
    cdef Event event
    describe_operation(&event, request, wire.STATUS_OK, True)
    submit(&event)
    if compound.opcode == wire.OP_LINK:
        # Only now, since the event needed the earlier name.
        note_name(&compound.current, get_opaque(&arguments, NAME_MAX), &compound.saved.file.key)
    elif is_copy(compound):
        if compound.saved.export.audits_reads:
            count_bytes(request, worker, &compound.saved, READING, compound.effects.bytes_copied)
        note_written(request, worker, compound.effects.bytes_copied)


cdef int note_success(Request* request, Worker* worker, bint changes_files) noexcept nogil:
    cdef uint32_t opcode = request.compound.opcode
    cdef Cursor result
    if opcode == wire.OP_READ and request.compound.current.export.audits_reads:
        result = result_of(request)
        get_bool(&result)  # the end of the file
        count_bytes(request, worker, &request.compound.current, READING, get32(&result))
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
    if status:
        return note_failure(request, worker, status, changes_files)
    status = note_success(request, worker, changes_files)
    memset(&compound.effects, 0, sizeof(Effects))
    return status


def reads_are_audited(Object file not None):
    return audits_reads(file.target.export)
