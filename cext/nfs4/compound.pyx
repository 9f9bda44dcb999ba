"""Runs a COMPOUND by the operation table, on whichever thread has it, and moves it when an operation asks.

An operation that moves, or waits for an upcall, starts again. It has changed nothing, unless it has noted in the
compound what is done.
"""

from libc.stdint cimport uint32_t

cimport wire
from fusionpy._native.nfs4.accounting cimport begin_timing, end_usage, note_operation
from fusionpy._native.nfs4.arguments cimport Decoder, arguments_of
from fusionpy._native.nfs4.auditing cimport hold_for_record, note_result, require_log
from fusionpy._native.nfs4.changes cimport clear_change, sync_after_batch
from fusionpy._native.nfs4.context cimport NativeOperation, OperationFunction, examine_current
from fusionpy._native.nfs4.failed_volumes cimport is_in_doubt, require_volume, screen_result, withhold_reply
from fusionpy._native.nfs4.new_files cimport note_new_file
from fusionpy._native.nfs4.policy cimport require_flavor_for_operation, require_like_exports
from fusionpy._native.nfs4.replays cimport is_gone, replay_operation, was_done
from fusionpy._native.nfs4.routing cimport address_to_pool, check_route
from fusionpy._native.nfs4.sessions cimport release_slot
cimport fusionpy._native.observe.counters as counters
from fusionpy._native.observe.refusals cimport note_refused
from fusionpy._native.rpc.messages cimport serve_compound_with
from fusionpy._native.rpc.model cimport Compound, Request
from fusionpy._native.rpc.pacing cimport hold_reply, hold_until_due, pace_call
from fusionpy._native.rpc.requests cimport open_reply, queue_reply, reserve_reply
from fusionpy._native.rpc.security cimport is_for_copy_pool, protect_results
from fusionpy._native.rpc.upcalls cimport clear_upcall, take_up_follow_up
from fusionpy._native.state.model cimport release_file
from fusionpy._native.support.atomics cimport add_to_own, atomic_get
from fusionpy._native.support.cursor cimport Bytes, get_opaque, get32, patch32, put_opaque, put32, remaining, rewind
from fusionpy._native.support.jobs cimport (
    CHANGE_POOL, COPY_POOL, FRONT_END, METADATA_POOL, OPCODE_LIMIT, PROTOCOL_THREAD, JobFunction, Place, push,
)
cimport fusionpy._native.support.outcomes as outcomes
from fusionpy._native.support.outcomes cimport blocked, destination_of, reason_of
from fusionpy._native.vfs.access cimport Attempt
from fusionpy._native.vfs.exports cimport Filehandle, is_absent, is_set

cdef enum:
    # The opcode and the status.
    RESULT_HEADER = 8

cdef struct Row:
    # A bit for each minor version that knows the operation.
    uint32_t minor_versions
    OperationFunction function
    Decoder decoder
    bint is_front_end
    size_t reply_bound
    bint is_sessionless
    bint needs_file
    bint needs_saved_file
    bint takes_absent_file
    bint changes_state
    bint changes_files
    bint failure_has_bitmap

cdef Row rows[OPCODE_LIMIT]
cdef Row illegal_row
cdef uint32_t known_minor_versions = 0


def define_operation(uint32_t opcode, row):
    """Copy a row of the operation table for the native threads."""
    global known_minor_versions
    if opcode >= OPCODE_LIMIT:
        raise ValueError(f"opcode {opcode} is out of range")
    cdef NativeOperation native = row.native
    rows[opcode] = Row(
        sum(1 << version for version in row.minor_versions),
        NULL,
        NULL,
        row.handler is not None,
        row.reply_bound,
        row.is_sessionless,
        row.needs_file,
        row.needs_saved_file,
        row.takes_absent_file,
        row.changes_state,
        row.changes_files,
        row.failure_has_bitmap,
    )
    if native is not None:
        rows[opcode].function, rows[opcode].decoder = native.function, native.decoder
    known_minor_versions |= rows[opcode].minor_versions


cdef inline const Row* row_of(const Compound* compound) noexcept nogil:
    return &illegal_row if compound.opcode == wire.OP_ILLEGAL else &rows[compound.opcode]


cdef bint run_compound(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef Bytes tag = get_opaque(&request.call, wire.NFS_MAX_OPAQUE)
    compound.minor_version = get32(&request.call)
    compound.operation_count = get32(&request.call)
    if request.call.failed:
        return False
    if atomic_get(&counters.is_kept):
        begin_timing(request)
    compound.status_at = request.reply.at
    put32(&request.reply, wire.STATUS_OK)
    put_opaque(&request.reply, tag.data, tag.length)
    compound.count_at = request.reply.at
    put32(&request.reply, 0)
    if compound.minor_version >= 32 or not known_minor_versions >> compound.minor_version & 1:
        compound.status = wire.STATUS_MINOR_VERS_MISMATCH
        note_refused(
            request.connection.peer.address, wire.REFUSAL_CAUSE_MINOR_VERSION, 0, compound.minor_version, Bytes(NULL, 0)
        )
    advance(&request.job, worker)
    return True


serve_compound_with(run_compound)


cdef inline int too_big(const Compound* compound) noexcept nogil:
    return wire.STATUS_REP_TOO_BIG_TO_CACHE if compound.is_cached else wire.STATUS_REP_TOO_BIG


cdef inline bint is_missing(const Filehandle* target) noexcept nogil:
    return not (is_set(target) or is_gone(target))


cdef int admit(const Request* request, const Row* row) noexcept nogil:
    """What every operation must pass, in the order that RFC 8881 gives the errors."""
    cdef const Compound* compound = &request.compound
    if request.call.failed:
        return wire.STATUS_BADXDR
    if row == &illegal_row:
        return wire.STATUS_OP_ILLEGAL
    if compound.operations_done == 0 and compound.opcode != wire.OP_SEQUENCE:
        if not row.is_sessionless:
            return wire.STATUS_OP_NOT_IN_SESSION
        if compound.operation_count > 1:
            return wire.STATUS_NOT_ONLY_OP
    if row.function == NULL and not row.is_front_end:
        return wire.STATUS_NOTSUPP
    if compound.is_uncached_retry:
        return wire.STATUS_RETRY_UNCACHED_REP
    if (row.needs_file and is_missing(&compound.current)) or (row.needs_saved_file and is_missing(&compound.saved)):
        return wire.STATUS_NOFILEHANDLE
    if row.needs_file and is_absent(&compound.current) and not row.takes_absent_file:
        return wire.STATUS_MOVED
    if row.changes_files and not compound.is_writable:
        return wire.STATUS_ROFS
    # Nothing may change unless its result is sure to fit.
    if request.reply.at > request.reply_limit or (
        (row.changes_state or row.changes_files) and row.reply_bound > remaining(&request.reply)
    ):
        return too_big(compound)
    return require_like_exports(request) if row.needs_saved_file and row.changes_files else wire.STATUS_OK


cdef int admit_to_replay(Request* request, const Row* row) noexcept nogil:
    """What the call had not done by the crash, its client must send in a new session."""
    if not request.call.failed and was_done(request):
        return too_big(&request.compound) if row.reply_bound > remaining(&request.reply) else wire.STATUS_OK
    return wire.STATUS_BADSESSION if row.is_front_end or row.changes_state or row.changes_files else admit(request, row)


cdef void begin_operation(Request* request) noexcept nogil:
    cdef Compound* compound = &request.compound
    compound.is_decoded = True
    compound.operation_at = request.call.at
    compound.result_at = request.reply.at
    compound.opcode = get32(&request.call)
    if compound.opcode >= OPCODE_LIMIT or not rows[compound.opcode].minor_versions >> compound.minor_version & 1:
        compound.opcode = wire.OP_ILLEGAL
    if row_of(compound).decoder != NULL:
        row_of(compound).decoder(&request.call, compound.minor_version, arguments_of(request))


cdef inline void end_operation(Compound* compound) noexcept nogil:
    compound.is_decoded = False
    compound.operations_done += 1
    if compound.upcall.needs_clearing:
        clear_upcall(&compound.upcall)
    if compound.change.is_made:
        clear_change(&compound.change)


cdef inline bint is_about_to_act(const Row* row, const Worker* worker) noexcept nogil:
    """Anywhere else a change of names or attributes only moves to the change pool, and starts again."""
    return row.is_front_end or worker.place == CHANGE_POOL


cdef int run_operation(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef Attempt attempt
    if not compound.is_decoded:
        begin_operation(request)
    rewind(&request.reply, compound.result_at)
    compound.upcall.reason = wire.UPCALL_NONE
    cdef const Row* row = row_of(compound)
    cdef int pacing = check_route(request, worker) or (pace_call(request) if row.needs_file else wire.STATUS_OK)
    cdef int status = pacing if pacing < 0 else reserve_reply(request, worker, RESULT_HEADER + row.reply_bound)
    if status:
        return status
    open_reply(request, False)
    put32(&request.reply, compound.opcode)
    put32(&request.reply, wire.STATUS_OK)
    open_reply(request, True)
    if not compound.change.is_made:
        status = (
            require_log(request, row.changes_files)
            or (admit_to_replay(request, row) if compound.is_replay else admit(request, row))
            or pacing
            or (require_volume(request, row.changes_files) if is_about_to_act(row, worker) else wire.STATUS_OK)
        )
    if compound.has_wrong_flavor:
        status = require_flavor_for_operation(request) or status
    if status == wire.STATUS_OK and row.is_front_end:
        # A removed file is stale, where the system calls would go on.
        status = examine_current(request, &attempt) if row.changes_files else wire.STATUS_OK
        return status or outcomes.MOVE_TO_FRONT_END
    if compound.is_replay:
        status = status or replay_operation(request, worker, row.function, row.needs_file)
    else:
        status = status or row.function(request, worker)
    if status == wire.STATUS_NOSPC and not compound.upcall.follow_up:
        status = blocked(wire.UPCALL_NO_SPACE)
    if status > 0 or reason_of(status):
        rewind(&request.reply, compound.result_at + RESULT_HEADER)
    return status


cdef inline bint is_query(uint32_t opcode, const Row* row, const Worker* worker) noexcept nogil:
    """Whether the operation has changed nothing, and a failed read of the disk could pass for its result."""
    # These follow most changes. GETATTR's own stat fails with the volume.
    if opcode in (wire.OP_GETFH, wire.OP_GETATTR):
        return False
    cdef bint may_have_waited = row.is_front_end or worker.place not in (PROTOCOL_THREAD, COPY_POOL)
    return may_have_waited and row.needs_file and not (row.changes_files or row.changes_state)


cdef void record_result(Request* request, Worker* worker, int status) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef const Row* row = row_of(compound)
    cdef size_t body_at = compound.result_at + RESULT_HEADER
    if request.reply.failed:
        status = too_big(compound)
        rewind(&request.reply, body_at)
    status = screen_result(request, worker, status, row.changes_files, is_query(compound.opcode, row, worker))
    status = note_result(request, worker, status, row.changes_files)
    # What a call without a slot finds was made before the restart.
    if compound.change.created != NULL and compound.slot != NULL:
        note_new_file(compound.change.created)
    if status and row.failure_has_bitmap and request.reply.at == body_at:
        open_reply(request, False)
        put32(&request.reply, 0)
    patch32(&request.reply, body_at - 4, status)
    compound.status = status
    end_operation(compound)
    if compound.opcode < OPCODE_LIMIT:
        add_to_own(&worker.operations[compound.opcode], 1)
    if status or row.needs_file:
        note_operation(request, worker, status)


cdef void send_reply(Job* job, Worker* worker) noexcept nogil:
    cdef Request* request = <Request*>job
    if not hold_reply(request):
        queue_reply(request)


cdef void wait_for_limit(Job* job, Worker* worker) noexcept nogil:
    job.run = advance
    hold_until_due(<Request*>job)


cdef inline void run_at_home(Request* request, Worker* worker, JobFunction function) noexcept nogil:
    request.job.run = function
    if worker.place == PROTOCOL_THREAD:
        function(&request.job, worker)
    else:
        push(&worker.outbound[<int>PROTOCOL_THREAD], &request.job)


cdef void protect_and_send(Job* job, Worker* worker) noexcept nogil:
    cdef Request* request = <Request*>job
    if request.security.results_at:
        if is_for_copy_pool(request.reply.at, worker):
            job.run = protect_and_send
            push(&worker.outbound[<int>COPY_POOL], job)
            return
        protect_results(request, worker)
    run_at_home(request, worker, send_reply)


cdef void finish(Job* job, Worker* worker) noexcept nogil:
    cdef Request* request = <Request*>job
    cdef Compound* compound = &request.compound
    end_usage(request, worker)
    release_file(compound.current.file)
    release_file(compound.saved.file)
    # After DELAY a replay would come back as a new call, and make its change again.
    cdef bint is_withheld = is_in_doubt(request) or (compound.is_replay and compound.status == wire.STATUS_DELAY)
    release_slot(request)
    if is_withheld:
        run_at_home(request, worker, withhold_reply)
    else:
        protect_and_send(job, worker)


cdef void retry_with_buffer(Job* job, Worker* worker) noexcept nogil:
    cdef Request* request = <Request*>job
    if reserve_reply(request, worker, request.wanted_room):
        push(&request.connection.thread.starved, job)
    else:
        advance(job, worker)


cdef void park(Request* request, Worker* worker, uint32_t reason) noexcept nogil:
    """With no reason, the operation itself is the front end's."""
    request.job.run = advance
    request.compound.batch = NULL
    request.compound.upcall.reason, request.compound.upcall.needs_clearing = reason, True
    push(&worker.outbound[<int>FRONT_END], &request.job)


cdef void suspend(Request* request, Worker* worker, int outcome) noexcept nogil:
    cdef Place place
    request.job.run = advance
    request.compound.batch = NULL
    rewind(&request.reply, request.compound.result_at)
    if outcome == outcomes.WAIT_FOR_SYNC:
        sync_after_batch(request, worker)
    elif outcome == outcomes.WAIT_FOR_BUFFER:
        request.job.run = retry_with_buffer
        add_to_own(&request.connection.thread.waits, 1)
        push(&request.connection.thread.starved, &request.job)
    elif outcome == outcomes.WAIT_FOR_LIMIT:
        run_at_home(request, worker, wait_for_limit)
    elif outcome != outcomes.WAIT_FOR_ORIGINAL:
        if outcome == outcomes.MOVE_TO_SWITCH_USER:
            place = METADATA_POOL
            request.job.group = request.connection
            request.job.batch = 1
        else:
            place = destination_of(outcome)
        if place != PROTOCOL_THREAD:
            address_to_pool(request)
        push(&worker.outbound[<int>place], &request.job)


cdef void advance(Job* job, Worker* worker) noexcept nogil:
    cdef Request* request = <Request*>job
    cdef Compound* compound = &request.compound
    cdef int outcome
    compound.has_file_status = False
    job.group, job.volume, job.timeout = NULL, 0, 0
    while compound.status == wire.STATUS_OK and compound.operations_done < compound.operation_count:
        outcome = run_operation(request, worker)
        if outcome == outcomes.REPLAYED:
            finish(job, worker)
            return
        if outcome == outcomes.MOVE_TO_FRONT_END or reason_of(outcome):
            park(request, worker, reason_of(outcome))
            return
        if outcome < 0:
            suspend(request, worker, outcome)
            return
        if compound.upcall.follow_up:
            compound.status = outcome
            park(request, worker, take_up_follow_up(request))
            return
        record_result(request, worker, outcome)
    patch32(&request.reply, compound.status_at, compound.status)
    patch32(&request.reply, compound.count_at, compound.operations_done)
    if not hold_for_record(request, finish):
        finish(job, worker)


cdef void resume_with_result(Job* job, Worker* worker) noexcept nogil:
    """After the front end. The operation's result is written, and its status is in the compound."""
    cdef Request* request = <Request*>job
    record_result(request, worker, request.compound.status)
    advance(job, worker)
