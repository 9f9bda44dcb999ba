"""WRITE and COMMIT, both in the data pool."""

from libc cimport errno
from libc.stdint cimport INT64_MAX, UINT32_MAX, int64_t, uint32_t, uint64_t
from posix.unistd cimport pwrite

cimport wire
from fusionpy._native.protocol.context cimport examine_current, native_step, require_regular
from fusionpy._native.protocol.model cimport Request, StateidValue
from fusionpy._native.protocol.stateids cimport check_io_stateid, get_stateid
from fusionpy._native.support.atomics cimport atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Bytes, get32, get64, get_opaque, put32, put64
from fusionpy._native.support.jobs cimport DATA_POOL, Worker
cimport fusionpy._native.vfs.durability as durability
from fusionpy._native.vfs.access cimport Attempt, begin_io, end_io
from fusionpy._native.vfs.credentials cimport act_as
from fusionpy._native.vfs.files cimport WRITING, File
from fusionpy._native.vfs.outcomes cimport MOVE_TO_DATA_POOL, last_status
from fusionpy._native.vfs.page_cache cimport note_write

cdef enum:
    # Unstable writes to one file up to this size take so little time that a pool thread runs them together.
    LARGEST_BATCHED_WRITE = 32 << 10


cdef int write_all(int descriptor, Bytes data, uint64_t offset, uint32_t* written) noexcept nogil:
    """A failure after some bytes is a short write. The client then meets the error with the rest."""
    cdef ssize_t done
    written[0] = 0
    while written[0] < data.length:
        done = pwrite(descriptor, data.data + written[0], data.length - written[0], offset + written[0])
        if done > 0:
            written[0] += done
        elif done == 0 or errno.errno != errno.EINTR:
            return wire.STATUS_OK if written[0] else last_status()
    return wire.STATUS_OK


cdef int write(Request* request, Worker* worker) noexcept nogil:
    cdef StateidValue stateid = get_stateid(&request.call)
    cdef uint64_t offset = get64(&request.call)
    cdef uint32_t stability = get32(&request.call)
    cdef Bytes data = get_opaque(&request.call, UINT32_MAX)
    cdef File* file = request.compound.current.file
    if request.call.failed or stability > wire.STABILITY_FILE_SYNC:
        return wire.STATUS_BADXDR
    if worker.place != DATA_POOL:
        # The kernel lets in one buffered write to a file at a time, so a second thread would only spin or wait.
        if stability == wire.STABILITY_UNSTABLE:
            request.job.group = file
            request.job.is_brief = data.length <= LARGEST_BATCHED_WRITE
        return MOVE_TO_DATA_POOL

    cdef Attempt attempt
    cdef bint has_open
    cdef int descriptor
    cdef uint32_t written = 0
    cdef int status = (
        require_regular(&request.compound.current)
        or (wire.STATUS_FBIG if offset > <uint64_t>INT64_MAX - data.length else wire.STATUS_OK)
        or check_io_stateid(request, stateid, file, WRITING, &has_open)
        or examine_current(request, &attempt)
        or begin_io(&attempt, WRITING, has_open, True, &descriptor)
    )
    if status:
        return status
    # Both from before the write, so that a sync that fails at any later time is noticed.
    cdef int64_t verifier = atomic_get(&durability.write_verifier)
    cdef int64_t failed_syncs = atomic_get(&file.syncs_failed)
    status = (
        # Again, now that it counts as in flight: the open may have given way to another's reservation.
        check_io_stateid(request, stateid, file, WRITING, &has_open)
        # As the caller, so that quotas apply and set-id bits are cleared.
        or act_as(&request.credential)
        or write_all(descriptor, data, offset, &written)
    )
    atomic_set(&file.is_dirty, True)
    end_io(file, WRITING)
    note_write(&request.compound.current, offset, written, attempt.status.stat.st_size, worker)
    request.compound.has_file_status = False
    if status == wire.STATUS_OK and stability != wire.STABILITY_UNSTABLE:
        stability = wire.STABILITY_FILE_SYNC
        status = durability.sync_file(file, failed_syncs)
    put32(&request.reply, written)
    put32(&request.reply, stability)
    put64(&request.reply, verifier)
    return status


cdef int commit(Request* request, Worker* worker) noexcept nogil:
    cdef uint64_t offset = get64(&request.call)
    cdef uint32_t count = get32(&request.call)
    cdef Attempt attempt
    if request.call.failed:
        return wire.STATUS_BADXDR
    if offset + count < offset:
        return wire.STATUS_INVAL
    if worker.place != DATA_POOL:
        return MOVE_TO_DATA_POOL
    cdef int status = (
        require_regular(&request.compound.current)
        or examine_current(request, &attempt)
        or durability.sync_file(attempt.file, atomic_get(&attempt.file.syncs_failed))
    )
    request.compound.has_file_status = False
    put64(&request.reply, atomic_get(&durability.write_verifier))
    return status


COMMIT = native_step(commit)
WRITE = native_step(write)
