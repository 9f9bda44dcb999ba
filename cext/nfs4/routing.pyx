"""Keeps each operation on the pool threads of the volume that it needs, so that one that hangs holds up no other."""

from libc.stdint cimport uint64_t

cimport wire
from fusionpy._native.nfs4.arguments cimport arguments_of
from fusionpy._native.support.jobs cimport COPY_POOL
from fusionpy._native.support.outcomes cimport MOVE_TO_PROTOCOL_THREAD
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.handles cimport export_of_handle
from fusionpy._native.vfs.pools cimport enter_volume

# A call that waits holds a slot and often a buffer, which its client needs for other volumes too.
cdef enum:
    TIMEOUT_SECONDS = 3
    # A long sync is no fault, and Linux pauses this long after DELAY on a COMMIT.
    COMMIT_TIMEOUT_SECONDS = 15

TIMEOUT = TIMEOUT_SECONDS


cdef const Export* export_needed(const Request* request) noexcept nogil:
    if request.compound.opcode == wire.OP_PUTFH:
        return export_of_handle(arguments_of(request).handle)
    return request.compound.current.export


cdef uint64_t volume_needed(const Request* request) noexcept nogil:
    cdef const Export* export = export_needed(request)
    return 0 if export == NULL else export.root.key.device


cdef int check_pool(Request* request, Worker* worker) noexcept nogil:
    if worker.place == COPY_POOL:
        # It serves all volumes, so nothing may wait there.
        return wire.STATUS_OK if request.compound.opcode == wire.OP_READ else MOVE_TO_PROTOCOL_THREAD
    cdef uint64_t volume = volume_needed(request)
    return wire.STATUS_OK if volume == 0 or enter_volume(worker, volume) else MOVE_TO_PROTOCOL_THREAD


cdef void address_to_pool(Request* request) noexcept nogil:
    request.job.volume = volume_needed(request)
    if request.job.volume:
        request.job.timeout = TIMEOUT_SECONDS
        if request.compound.opcode == wire.OP_COMMIT:
            request.job.timeout = COMMIT_TIMEOUT_SECONDS
