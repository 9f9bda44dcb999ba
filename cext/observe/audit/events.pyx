"""Encodes events for the log's writer, as fusionpy.audit.events describes them.

What is known of a file's path is taken at once, without waiting for the disk: by the time that the writer comes to
it, the file may have been renamed or removed.
"""

from libc.string cimport memcpy
from posix.fcntl cimport O_CLOEXEC
from posix.stat cimport S_ISDIR, struct_stat
from posix.time cimport CLOCK_REALTIME
from posix.unistd cimport close

from fusionpy._native.observe.audit.backlog cimport append
from fusionpy._native.observe.audit.known_names cimport put_known_name
from fusionpy._native.state.model cimport MAX_KERNEL_HANDLE, File, release_file
from fusionpy._native.support.cursor cimport Cursor, cursor_over, put_opaque, put_raw, put32, put64
from fusionpy._native.support.linux cimport (
    O_PATH, PATH_MAX, file_handle, open_by_handle_at, read_clock, stat_descriptor,
)
from fusionpy._native.vfs.descriptors cimport read_path
from fusionpy._native.vfs.exports cimport find_export, owner_of
from fusionpy._native.vfs.files cimport find_file
from fusionpy._native.vfs.references cimport FileRef
from fusionpy._native.vfs.snapshots.records cimport is_view

cdef enum:
    LONGEST_PRINCIPAL = 2048
    LONGEST_CERTIFICATE = 1024
    LONGEST_SUBJECT = 5120
    LONGEST_HEAD = 2 * LONGEST_SUBJECT + LONGEST_PRINCIPAL + LONGEST_CERTIFICATE + 256


cdef int64_t wall_clock() noexcept nogil:
    return read_clock(CLOCK_REALTIME)


cdef void put_kernel_path(Cursor* out, int descriptor) noexcept nogil:
    cdef char path[PATH_MAX]
    put_opaque(out, path, read_path(descriptor, path))


cdef void put_subject(Cursor* out, AuditedFile* subject, int descriptor) noexcept nogil:
    cdef struct_stat stat
    cdef Bytes handle = handle_in(subject.key)
    cdef bint is_present = descriptor >= 0 and stat_descriptor(descriptor, &stat) == 0
    if is_present:
        subject.file_id = stat.st_ino
    put32(out, subject.export_id)
    put_opaque(out, handle.data, handle.length)
    put64(out, subject.file_id)
    put32(out, subject.is_export_root != 0)
    put32(out, is_present and stat.st_nlink > 1 and not S_ISDIR(stat.st_mode))
    if is_present and not is_view(subject.key):
        put_kernel_path(out, descriptor)
    else:
        put32(out, 0)
    put_known_name(out, subject.export_id, subject.key if subject.has_known_name else NULL)


cdef void put_file_in_use(Cursor* out, AuditedFile* subject) noexcept nogil:
    cdef File* file = find_file(subject.key)
    put_subject(out, subject, -1 if file == NULL else file.path_descriptor)
    release_file(file)


cdef void put_file_on_disk(Cursor* out, AuditedFile* subject, int mount_descriptor) noexcept nogil:
    cdef file_handle* handle = <file_handle*>&subject.key.length
    cdef int descriptor = open_by_handle_at(mount_descriptor, handle, O_PATH | O_CLOEXEC)
    put_subject(out, subject, descriptor)
    if descriptor >= 0:
        close(descriptor)


cdef void put_who(Cursor* out, const Event* event) noexcept nogil:
    put64(out, event.who.client_id)
    put_raw(out, event.who.address, sizeof(event.who.address))
    put32(out, event.port)
    put32(out, event.who.flavor)
    put32(out, event.who.claimed_uid)
    put32(out, event.who.uid)
    put32(out, event.who.gid)
    put_opaque(out, event.principal.data, min(event.principal.length, <uint32_t>LONGEST_PRINCIPAL))
    put32(out, event.xprtsec)
    put_opaque(out, event.certificate.data, min(event.certificate.length, <uint32_t>LONGEST_CERTIFICATE))


cdef void submit(Event* event) noexcept nogil:
    cdef uint8_t storage[LONGEST_HEAD]
    cdef Cursor out = cursor_over(storage, sizeof(storage))
    put64(&out, wall_clock())
    put32(&out, event.opcode)
    put32(&out, event.status)
    put32(&out, event.is_denial != 0)
    put32(&out, event.occasion)
    put32(&out, event.ends_open != 0)
    put_who(&out, event)
    put_file_in_use(&out, &event.current)
    put32(&out, event.source.key != NULL)
    if event.source.key != NULL:
        put_file_in_use(&out, &event.source)
    put32(&out, event.effects.has_created != 0)
    put32(&out, event.effects.has_truncated != 0)
    put64(&out, event.effects.file_id)
    put64(&out, event.effects.replaced_id)
    put64(&out, event.effects.bytes_copied)
    put64(&out, event.effects.change_id)
    put32(&out, event.effects.is_replay != 0)
    put32(&out, event.withheld)
    put64(&out, event.amounts[0])
    put64(&out, event.amounts[1])
    put64(&out, event.since)
    append(Bytes(out.data, out.at), event.arguments)


cdef bytes encode_subject(uint32_t export_id, bytes handle, bint as_in_use):
    cdef uint8_t storage[LONGEST_SUBJECT]
    cdef Cursor out = cursor_over(storage, sizeof(storage))
    cdef FileKey key
    cdef const Export* export = find_export(export_id)
    if export == NULL or not 0 < len(handle) - <ssize_t>sizeof(key.type) <= MAX_KERNEL_HANDLE:
        return None
    key.device, key.length = export.root.key.device, len(handle) - sizeof(key.type)
    memcpy(<void*>handle_in(&key).data, <char*>handle, len(handle))
    cdef AuditedFile subject = audited_file(export, &key)
    tree = owner_of(export, NULL)
    with nogil:
        if as_in_use:
            put_file_in_use(&out, &subject)
        else:
            put_file_on_disk(&out, &subject, export.mount_descriptor)
    del tree
    return out.data[:out.at]


def examine(uint32_t export_id, bytes handle not None):
    """Waits. The encoded subject that a handle from another subject stands for, or None if it is no handle."""
    return encode_subject(export_id, handle, False)


def examine_in_use(uint32_t export_id, bytes handle not None):
    """The same, but through the server's own descriptor, which remembers the name of a removed file."""
    return encode_subject(export_id, handle, True)


def handle_of(FileRef file not None):
    """As subjects have it."""
    if file.target.file == NULL:
        raise ValueError("not a file")
    cdef Bytes handle = handle_in(&file.target.file.key)
    return handle.data[:handle.length]
