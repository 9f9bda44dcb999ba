"""Makes clients wait for an XFS that has shut down, until a server has it mounted again.

Its system calls then fail in many ways, also with ESTALE and ENOENT, so every failure is followed by a look at the
volume. A call that has changed nothing gets DELAY. One that may have is *in doubt*: DELAY would have it sent as a new
call, so it stays on its slot, where the next server can recognise it.
"""

from libc.stdint cimport int64_t

cimport wire
from fusionpy._native.nfs4.arguments cimport arguments_of
from fusionpy._native.nfs4.routing cimport export_needed
from fusionpy._native.nfs4.slots cimport Slot
from fusionpy._native.rpc.model cimport Compound, Payload
from fusionpy._native.rpc.pacing cimport hold_until_due
from fusionpy._native.rpc.requests cimport hang_up, open_reply, queue_reply, release_call
from fusionpy._native.rpc.security cimport protect_results
from fusionpy._native.support.cursor cimport patch32, put32, rewind
from fusionpy._native.support.jobs cimport COPY_POOL, PROTOCOL_THREAD
from fusionpy._native.support.linux cimport CLOCK_MONOTONIC, NANOSECONDS, read_clock
from fusionpy._native.vfs.durability cimport force_log
from fusionpy._native.vfs.pipes cimport empty_pipe
from fusionpy._native.vfs.references cimport FileRef
from fusionpy._native.vfs.volumes cimport check_alive
from fusionpy._native.vfs.windows cimport release_window


cdef bint has_shut_down(const Export* export) noexcept nogil:
    """Never waits."""
    return export != NULL and export.has_ordered_log and check_alive(export.mount_descriptor) == wire.STATUS_IO


cdef inline bint must_run_once(const Request* request, bint changes_files) noexcept nogil:
    if request.compound.opcode == wire.OP_OPEN:
        return arguments_of(request).open.may_create
    return changes_files and request.compound.opcode != wire.OP_WRITE


cdef int require_volume(const Request* request, bint changes_files) noexcept nogil:
    """Before an operation, so that only those that were under way at the shutdown are in doubt."""
    if must_run_once(request, changes_files) and has_shut_down(request.compound.current.export):
        return wire.STATUS_DELAY
    return wire.STATUS_OK


cdef void drop_data(Request* request, size_t start) noexcept nogil:
    """All of the reply from `start` on, with the file data that is not in its buffer."""
    rewind(&request.reply, start)
    if request.payload.at >= start:
        request.payload = Payload(0, 0)
    if request.pipe != NULL:
        empty_pipe(request.pipe)
    release_window(request.window)
    request.window = NULL


cdef int screen_result(Request* request, Worker* worker, int status, bint changes_files, bint is_query) noexcept nogil:
    """Return the status for the client. `is_query` if a success may be a part, such as a listing cut short."""
    cdef Compound* compound = &request.compound
    cdef Slot* slot = <Slot*>compound.slot
    if compound.operations_done == 0 or request.call.failed:
        return status
    cdef bint has_tried_change = status != wire.STATUS_DELAY and must_run_once(request, changes_files)
    if slot != NULL and (has_tried_change or compound.change.is_made):
        slot.may_have_changed = True
    if status == wire.STATUS_OK and not is_query:
        return status
    cdef const Export* export = export_needed(request)
    # XFS learns that its whole device has gone only when it writes its log.
    if status == wire.STATUS_IO and worker.place not in (PROTOCOL_THREAD, COPY_POOL):
        if export != NULL and export.has_ordered_log and not has_shut_down(export):
            force_log(export.mount_descriptor)
    if not (has_shut_down(export) or (status and has_shut_down(compound.saved.export))):
        return status
    drop_data(request, compound.result_at + 8)
    if slot != NULL:
        slot.is_in_doubt = slot.may_have_changed
    # The client sees no status then, but the audit log does.
    return wire.STATUS_IO if slot == NULL or slot.is_in_doubt else wire.STATUS_DELAY


cdef bint is_in_doubt(const Request* request) noexcept nogil:
    """Before it lets go of its slot. One that has none is a retransmission, whose original may have made a change."""
    if request.compound.slot != NULL:
        return (<Slot*>request.compound.slot).is_in_doubt
    return request.compound.status == wire.STATUS_IO and has_shut_down(export_needed(request))


cdef void end_silence(Job* job, Worker* worker) noexcept nogil:
    """After DELAY on SEQUENCE a client sends the same call on the same slot (RFC 8881 section 2.10.6.2)."""
    cdef Request* request = <Request*>job
    if request.connection.thread.is_draining:
        hang_up(request)
        return
    patch32(&request.reply, request.compound.status_at, wire.STATUS_DELAY)
    drop_data(request, request.compound.count_at)
    open_reply(request, False)
    put32(&request.reply, 1)
    put32(&request.reply, wire.OP_SEQUENCE)
    put32(&request.reply, wire.STATUS_DELAY)
    if request.security.results_at:
        protect_results(request, worker)
    queue_reply(request)


cdef void withhold_reply(Job* job, Worker* worker) noexcept nogil:
    """On the protocol thread of a call in doubt, which has let go of its files and its session."""
    cdef Request* request = <Request*>job
    release_call(request)
    job.run = end_silence
    request.compound.due_at = read_clock(CLOCK_MONOTONIC) + SILENCE_SECONDS * <int64_t>NANOSECONDS
    hold_until_due(request)


def is_on_failed_volume(FileRef file not None):
    return has_shut_down(file.target.export)
