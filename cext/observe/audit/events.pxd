from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.observe.audit.known_names cimport are_equal, handle_in
from fusionpy._native.state.model cimport FileKey
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.exports cimport Export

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
    # The amounts so far, which stay in their aggregate.
    CHECKPOINT

# What an operation did that neither its arguments nor its result show. Only set on an audited export.
cdef struct Effects:
    bint has_created
    bint has_truncated
    # Of the file that a name stood for, and of the one that a RENAME replaced.
    uint64_t file_id
    uint64_t replaced_id
    uint64_t bytes_copied
    # The replay log's id of the change, or 0. An earlier run of the server may have recorded a replayed one.
    uint64_t change_id
    bint is_replay

# It has no padding, so that it can be compared as bytes.
cdef struct Who:
    uint64_t client_id
    uint8_t address[16]
    uint32_t flavor
    uint32_t claimed_uid
    uint32_t uid
    uint32_t gid

cdef struct AuditedFile:
    # NULL if there is none.
    const FileKey* key
    # An aggregate outlasts a reload, so it has copies of what it needs from the export.
    uint32_t export_id
    bint is_export_root
    bint has_known_name
    # Kept from the first event, for those that follow the file's eviction.
    uint64_t file_id

# It owns nothing that it points to.
cdef struct Event:
    Who who
    uint32_t port
    Bytes principal
    uint32_t xprtsec
    Bytes certificate
    uint32_t opcode
    int status
    bint is_denial
    Occasion occasion
    bint ends_open
    # Of the open that it begins or ends: the part of the stateid that no other has.
    uint64_t open_serial
    AuditedFile current
    AuditedFile source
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


cdef inline AuditedFile audited_file(const Export* export, const FileKey* key) noexcept nogil:
    return AuditedFile(key, export.id, are_equal(handle_in(key), handle_in(&export.root.key)), export.audits_changes, 0)
