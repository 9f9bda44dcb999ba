"""READ and READLINK. Their bytes go from the kernel straight into the reply or a pipe, or stay in the page cache."""

from libc cimport errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from posix.stat cimport S_IFLNK
from posix.uio cimport iovec
from posix.unistd cimport _SC_PAGESIZE, sysconf

cimport wire
from fusionpy._native.nfs4.arguments cimport RangeArguments, arguments_of, decode_read
from fusionpy._native.nfs4.context cimport examine_current, format_of, native_operation, require_regular
from fusionpy._native.nfs4.stateids cimport check_io_stateid
from fusionpy._native.rpc.model cimport MAX_IO, Compound, Payload, Request
from fusionpy._native.rpc.pacing cimport pace_bytes
from fusionpy._native.rpc.requests cimport align_reply, reserve_pipe, reserve_reply
from fusionpy._native.rpc.upcalls cimport about_file
from fusionpy._native.state.conflicts cimport intent_for_io
from fusionpy._native.state.model cimport READING, File
from fusionpy._native.support.cursor cimport padded, patch32, put_opaque, put_padding, rewind, take
from fusionpy._native.support.jobs cimport PROTOCOL_THREAD, READ_POOL, Worker, may_wait
from fusionpy._native.support.linux cimport PATH_MAX, RWF_NOWAIT, preadv2, readlinkat
from fusionpy._native.support.outcomes cimport MOVE_TO_COPY_POOL, MOVE_TO_METADATA_POOL, MOVE_TO_READ_POOL
from fusionpy._native.vfs.access cimport Attempt, begin_io, end_io
from fusionpy._native.vfs.direct_io cimport DIRECT_ALIGNMENT, in_whole_blocks, read_directly
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.page_cache cimport note_unwanted_read, splices_at_once
from fusionpy._native.vfs.pipes cimport fill_pipe
from fusionpy._native.vfs.read_ahead cimport catch_up, read_ahead_of
from fusionpy._native.vfs.streams cimport Range
from fusionpy._native.vfs.windows cimport find_registered, note_copy, release_window

cdef enum:
    # Anything larger is spliced, or else copied in the copy pool, so that one connection can use many cores.
    LARGEST_INLINE_READ = 32 << 10
    # The end-of-file flag and the length.
    READ_HEADER = 8

cdef size_t page_size = sysconf(_SC_PAGESIZE)


cdef inline void mark_payload(Request* request, size_t at, size_t length) noexcept nogil:
    # A Write chunk belongs to the first result that can use one (RFC 8267 section 6.4.1).
    if request.payload.at == 0:
        request.payload = Payload(at, length)


cdef bint may_send_pages(const Request* request, size_t count) noexcept nogil:
    """They show later overwrites: nothing may follow, and the reply may not be cached or protected."""
    return (
        not request.security.results_at
        and request.connection.peer.xprtsec == wire.XPRTSEC_NONE
        and not request.compound.is_cached
        and request.compound.operations_done + 1 == request.compound.operation_count
        and request.reply.at + READ_HEADER + padded(count) <= request.reply_limit
    )


cdef bint can_splice(const Request* request, uint64_t offset, size_t count) noexcept nogil:
    return (
        request.connection.transport.can_splice
        and may_send_pages(request, count)
        and offset % page_size + count <= MAX_IO
    )


cdef bint can_use_window(const Request* request, size_t count) noexcept nogil:
    return (
        request.connection.device != NULL
        and LARGEST_INLINE_READ < count <= request.payload_room
        and request.payload.at == 0
        and request.compound.current.export.keeps_cache
        and may_send_pages(request, count)
    )


cdef inline bint is_direct(const Request* request, uint64_t offset, size_t count) noexcept nogil:
    return not request.compound.current.export.keeps_cache and count and offset % DIRECT_ALIGNMENT == 0


cdef int copy_from_cache(uint8_t* data, int descriptor, uint64_t offset, size_t* count, int flags) noexcept nogil:
    cdef size_t done = 0
    cdef iovec rest
    cdef ssize_t got
    while done < count[0]:
        rest = iovec(data + done, count[0] - done)
        got = preadv2(descriptor, &rest, 1, offset + done, flags)
        if got == 0:
            break
        if got > 0:
            done += got
        elif flags == RWF_NOWAIT:
            return MOVE_TO_READ_POOL
        elif errno.errno != errno.EINTR:
            return last_status()
    count[0] = done
    return wire.STATUS_OK


cdef void note_cached_read(Request* request, Worker* worker, uint64_t offset, size_t count) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef int64_t size = request.file_status.stat.st_size
    if compound.current.export.keeps_cache:
        read_ahead_of(compound.current.file, compound.client_id, Range(offset, offset + count), size, worker)
    else:
        note_unwanted_read(&compound.current, count, size, worker)


cdef int copy_data(
    Request* request, Worker* worker, const Attempt* attempt, int descriptor, uint64_t offset, size_t* count
) noexcept nogil:
    cdef size_t start = request.reply.at
    cdef bint is_aligned = is_direct(request, offset, count[0]) and align_reply(request, in_whole_blocks(count[0]))
    cdef uint8_t* data = take(&request.reply, count[0])
    cdef int status
    if data == NULL:
        return wire.STATUS_OK
    if not is_aligned or read_directly(attempt, data, count[0], offset) < <ssize_t>count[0]:
        status = copy_from_cache(data, descriptor, offset, count, 0 if worker.place == READ_POOL else RWF_NOWAIT)
        if status:
            return status
        note_cached_read(request, worker, offset, count[0])
    rewind(&request.reply, start + count[0])
    put_padding(&request.reply, count[0])
    if not request.reply.failed:
        mark_payload(request, start, count[0])
    return wire.STATUS_OK


cdef int splice_data(Request* request, Worker* worker, int descriptor, uint64_t offset, size_t* count) noexcept nogil:
    cdef File* file = request.compound.current.file
    if worker.place != READ_POOL and not splices_at_once(file, &request.file_status, offset, count[0]):
        return MOVE_TO_READ_POOL
    cdef int status = fill_pipe(request.pipe, descriptor, offset, count[0])
    count[0] = request.pipe.held
    note_cached_read(request, worker, offset, count[0])
    return status


cdef int put_data(
    Request* request, Worker* worker, const Attempt* attempt, int descriptor, uint64_t offset, size_t count
) noexcept nogil:
    cdef size_t header_at = request.reply.at
    cdef size_t got = count
    cdef int status = wire.STATUS_OK
    cdef bint wants_window = can_use_window(request, count)
    take(&request.reply, READ_HEADER)
    if request.window != NULL:
        request.in_window = request.window.address + (offset - request.window.key.offset)
        mark_payload(request, request.reply.at, count)
        note_cached_read(request, worker, offset, count)
    elif request.pipe != NULL and can_splice(request, offset, count):
        status = splice_data(request, worker, descriptor, offset, &got)
    else:
        status = copy_data(request, worker, attempt, descriptor, offset, &got)
        if wants_window and not status:
            note_copy(request.connection.device, attempt.file, attempt.status, Range(offset, offset + got))
    # No data without the flag would be an I/O error to Linux. That happens if the file has just shrunk.
    patch32(
        &request.reply, header_at, offset + got >= <uint64_t>request.file_status.stat.st_size or (count and not got)
    )
    patch32(&request.reply, header_at + 4, got)
    request.compound.moved = got
    return status


cdef int reserve_for_data(Request* request, Worker* worker, uint64_t offset, size_t count) noexcept nogil:
    if is_direct(request, offset, count):
        return reserve_reply(request, worker, READ_HEADER + DIRECT_ALIGNMENT + in_whole_blocks(count))
    if can_splice(request, offset, count):
        if request.pipe != NULL:
            return wire.STATUS_OK
        if count > LARGEST_INLINE_READ and worker.place == PROTOCOL_THREAD and reserve_pipe(request):
            return wire.STATUS_OK
    return reserve_reply(request, worker, READ_HEADER + padded(count))


cdef int prepare_data(Request* request, Worker* worker, uint64_t offset, size_t count) noexcept nogil:
    """Get what will hold the data, and the thread that may fetch it."""
    cdef File* file = request.compound.current.file
    cdef Range wanted = Range(offset, offset + count)
    # One from an earlier run of this READ may be of an older ctime.
    release_window(request.window)
    request.window = NULL
    if can_use_window(request, count):
        request.window = find_registered(request.connection.device, file, &request.file_status, wanted)
    if request.window != NULL:
        return reserve_reply(request, worker, READ_HEADER)
    cdef int status = reserve_for_data(request, worker, offset, count)
    if status:
        return status
    if is_direct(request, offset, count) and worker.place != READ_POOL:
        return MOVE_TO_READ_POOL
    status = catch_up(file, request.compound.client_id, wanted, worker)
    if not status and count > LARGEST_INLINE_READ and request.pipe == NULL and worker.place == PROTOCOL_THREAD:
        return MOVE_TO_COPY_POOL
    return status


cdef int read(Request* request, Worker* worker) noexcept nogil:
    cdef const RangeArguments* arguments = &arguments_of(request).range
    cdef uint64_t offset = arguments.offset
    cdef uint64_t count = min(arguments.count, <uint32_t>MAX_IO)
    cdef Attempt attempt
    cdef bint has_open
    cdef int descriptor
    cdef int status = (
        require_regular(&request.compound.current)
        or check_io_stateid(request, arguments.stateid, request.compound.current.file, READING, &has_open)
        or examine_current(request, &attempt)
    )
    if status:
        return status
    cdef uint64_t size = attempt.status.stat.st_size
    count = min(count, size - offset) if offset < size else 0
    status = pace_bytes(request, count) or prepare_data(request, worker, offset, count)
    if status:
        return status

    status = begin_io(&attempt, READING, has_open, may_wait(worker), &descriptor)
    if status:
        return about_file(request, status, attempt.file, intent_for_io(READING))
    status = put_data(request, worker, &attempt, descriptor, offset, count)
    end_io(attempt.file, READING)
    return status


cdef int readlink(Request* request, Worker* worker) noexcept nogil:
    cdef char text[PATH_MAX]
    cdef Attempt attempt
    if format_of(&request.compound.current) != S_IFLNK:
        return wire.STATUS_WRONG_TYPE
    if not may_wait(worker):
        return MOVE_TO_METADATA_POOL
    cdef int status = examine_current(request, &attempt)
    if status:
        return status
    cdef ssize_t length = readlinkat(attempt.file.path_descriptor, "", text, sizeof(text))
    if length < 0:
        return last_status()
    put_opaque(&request.reply, text, length)
    if not request.reply.failed:
        mark_payload(request, request.reply.at - padded(length), length)
    return wire.STATUS_OK


READ = native_operation(read, decode_read)
READLINK = native_operation(readlink, NULL)
