"""Tells sequential readers of a file from random ones, and says what to read ahead for them.

The kernel follows one reader for each descriptor, and all clients share one. This does no I/O and takes no lock.
"""

from libc.stdint cimport INT64_MAX
from libc.string cimport memset

cdef enum:
    # Calls overtake each other on their way, by as many as a client has in flight.
    OVERTAKING_READS = 32
    FURTHEST_OVERTAKING = 16 << 20
    # A stream has read this much, and this many times, before it counts.
    SHORTEST_STREAM = 256 << 10
    FEWEST_READS = 4
    LARGEST_WINDOW = 32 << 20


cdef Stream* stream_of(Streams* streams, Range read) noexcept nogil:
    """The stream that the read continues, or else a new one in place of the stalest."""
    cdef int64_t slack = min(OVERTAKING_READS * (read.end - read.start), <int64_t>FURTHEST_OVERTAKING)
    cdef Stream* stalest = &streams.items[0]
    cdef Stream* stream
    for index in range(STREAMS_PER_FILE):
        stream = &streams.items[index]
        if stream.bytes_read and -slack <= read.start - stream.covered.end <= slack:
            return stream
        if stream.last_read < stalest.last_read:
            stalest = stream
    stalest[0] = Stream(read, 0, Range(0, 0), 0)
    return stalest


cdef inline bint is_sequential(const Stream* stream, Range read) noexcept nogil:
    """Random reads may fall near each other, but they leave most of what they span unread."""
    return (
        stream.bytes_read >= max(<int64_t>SHORTEST_STREAM, FEWEST_READS * (read.end - read.start))
        and 2 * stream.bytes_read >= stream.covered.end - stream.covered.start
    )


cdef bint follow_read(Streams* streams, Range read, int64_t file_size) noexcept nogil:
    """Return whether more has become due."""
    cdef Stream* stream = stream_of(streams, read)
    streams.reads += 1
    stream.last_read = streams.reads
    stream.covered.end = max(stream.covered.end, read.end)
    stream.bytes_read += read.end - read.start
    if not is_sequential(stream, read):
        return False
    cdef int64_t position = stream.covered.end
    cdef int64_t window = min(2 * stream.bytes_read, <int64_t>LARGEST_WINDOW)
    if stream.due.end - position > window // 2 or max(position, stream.due.end) >= file_size:
        return False
    stream.due = Range(max(stream.due.start, position), position + min(window, file_size - position))
    return True


cdef Range take_due(Streams* streams) noexcept nogil:
    """Return an empty range once nothing is left."""
    cdef Range due
    for index in range(STREAMS_PER_FILE):
        due = streams.items[index].due
        if due.start < due.end:
            streams.items[index].due.start = due.end
            return due
    return Range(0, 0)


cdef Range next_gap(const Streams* streams, int64_t start) noexcept nogil:
    """The first range from `start` on that no stream is about to read. The last one ends at INT64_MAX."""
    cdef Range gap = Range(start, INT64_MAX)
    cdef const Stream* stream
    cdef int64_t wanted_from
    cdef size_t index = 0
    while index < STREAMS_PER_FILE:
        stream = &streams.items[index]
        index += 1
        if stream.due.end <= gap.start:
            continue
        wanted_from = stream.covered.end - FURTHEST_OVERTAKING
        if wanted_from > gap.start:
            gap.end = min(gap.end, wanted_from)
        else:
            gap, index = Range(stream.due.end, INT64_MAX), 0
    return gap


cdef class StreamModel:
    """One file's streams, for tests."""

    cdef Streams streams

    def __cinit__(self):
        memset(&self.streams, 0, sizeof(Streams))

    def read(self, int64_t start, int64_t end, int64_t file_size):
        """Return the range that this read makes due, or None."""
        if not follow_read(&self.streams, Range(start, end), file_size):
            return None
        cdef Range due = take_due(&self.streams)
        return due.start, due.end

    def gap(self, int64_t start):
        cdef Range gap = next_gap(&self.streams, start)
        return gap.start, gap.end
