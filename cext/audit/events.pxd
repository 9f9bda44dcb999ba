from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.protocol.model cimport Effects
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.files cimport FileKey

cdef enum:
    # In place of an opcode: the event is about bytes that were read and written.
    TRANSFER = 0

# Why an event was made now.
cpdef enum Occasion:
    OPERATION
    CLOSE
    INTERVAL
    LEASE_EXPIRED
    CLIENT_GONE
    SHUTDOWN

# It has no padding, so that it can be compared as bytes.
cdef struct Who:
    uint64_t client_id
    uint8_t address[16]
    uint32_t flavor
    uint32_t claimed_uid
    uint32_t uid
    uint32_t gid

cdef struct Subject:
    # NULL if there is none.
    const Export* export
    const FileKey* key
    # Kept from the first event, for those that follow the file's eviction.
    uint64_t file_id

# It owns nothing that it points to.
cdef struct Event:
    Who who
    uint32_t port
    Bytes principal
    uint32_t opcode
    int status
    bint is_denial
    Occasion occasion
    bint ends_open
    # Of the open that it begins or ends: the part of the stateid that no other has.
    uint64_t open_serial
    Subject current
    Subject source
    Effects effects
    uint32_t withheld
    # Bytes by direction. For a failure the first is the number of repeats.
    int64_t amounts[2]
    # When the amounts began to be counted, in nanoseconds since 1970.
    int64_t since
    Bytes arguments
    # Tells equal failures from others.
    uint64_t digest

cdef void submit(Event* event) noexcept nogil
cdef int64_t wall_clock() noexcept nogil
