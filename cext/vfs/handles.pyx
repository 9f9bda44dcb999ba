"""File handles, format 1: version, export id, the kernel's handle type and bytes, and a SipHash of those.

open_by_handle_at reaches the whole file system, so the MAC is what keeps a client inside its export.
A pseudo directory has export id 0, type 0 and its own id as the bytes. What lies in a snapshot has a View there.
"""

from libc cimport errno
from libc.stdint cimport uint8_t
from libc.string cimport memcpy
from posix.fcntl cimport O_CLOEXEC

cimport wire
from fusionpy._native.state.model cimport MAX_KERNEL_HANDLE
from fusionpy._native.support.cursor cimport (
    cursor_over, get32, get64, put_opaque, put_raw, put32, put64, remaining, take,
)
from fusionpy._native.support.hashing cimport SIPHASH_KEY_BYTES, compare_in_constant_time, siphash128
from fusionpy._native.support.linux cimport O_PATH, file_handle, open_by_handle_at
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.credentials cimport act_with_privilege
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.eviction cimport make_room
from fusionpy._native.vfs.exports cimport Node, find_export, find_node
from fusionpy._native.vfs.files cimport adopt_file, find_file
from fusionpy._native.vfs.snapshots.records cimport is_view, open_handle, view_in
from fusionpy._native.vfs.volumes cimport check_alive

cdef enum:
    FORMAT = 1
    PSEUDO_EXPORT = 0
    MAC_BYTES = 16
    # The shortest that the Linux server makes.
    SHORTEST_FOREIGN_HANDLE = 8

cdef uint8_t mac_key[SIPHASH_KEY_BYTES]


cdef void put_handle(
    Cursor* out, uint32_t export_id, uint32_t type, const uint8_t* body, size_t length
) noexcept nogil:
    cdef uint8_t storage[wire.NFS_MAX_HANDLE]
    cdef Cursor handle = cursor_over(storage, sizeof(storage))
    put32(&handle, FORMAT)
    put32(&handle, export_id)
    put32(&handle, type)
    put_raw(&handle, body, length)
    cdef size_t signed_length = handle.at
    siphash128(take(&handle, MAC_BYTES), storage, signed_length, mac_key)
    put_opaque(out, storage, handle.at)


cdef void put_file_handle(Cursor* out, uint32_t export_id, const FileKey* key) noexcept nogil:
    put_handle(out, export_id, key.type, key.bytes, key.length)


cdef void put_node_handle(Cursor* out, uint64_t node_id) noexcept nogil:
    cdef uint8_t storage[8]
    cdef Cursor body = cursor_over(storage, sizeof(storage))
    put64(&body, node_id)
    put_handle(out, PSEUDO_EXPORT, 0, storage, sizeof(storage))


cdef int open_by_key(const Export* export, const FileKey* key, int* descriptor) noexcept nogil:
    """Waits, and needs privilege. Gives an O_PATH descriptor on the export's mount."""
    if is_view(key):
        descriptor[0] = open_handle(export.mount_descriptor, &view_in(key).stored)
    else:
        descriptor[0] = open_by_handle_at(export.mount_descriptor, <file_handle*>&key.length, O_PATH | O_CLOEXEC)
    if descriptor[0] >= 0:
        return wire.STATUS_OK
    if errno.errno in (errno.ESTALE, errno.ENOENT, errno.EINVAL):
        # The kernel says ESTALE of a failed volume's files too, and a client would take them for removed.
        return check_alive(export.mount_descriptor) or wire.STATUS_STALE
    return last_status()


cdef int resolve_key(Export* export, FileKey* key, bint may_wait, Filehandle* target) noexcept nogil:
    cdef int descriptor
    target[0] = Filehandle(export, find_file(key), NULL)
    if target.file != NULL:
        return wire.STATUS_OK
    return (
        (wire.STATUS_OK if may_wait else MOVE_TO_METADATA_POOL)
        or make_room(key.device, True)
        or act_with_privilege()
        or open_by_key(export, key, &descriptor)
        or adopt_file(descriptor, key, &target.file)
    )


cdef const Export* export_of_handle(Bytes handle) noexcept nogil:
    """The one that it claims to be from, or NULL. Nothing is verified."""
    cdef Cursor fields = cursor_over(handle.data, handle.length)
    get32(&fields)
    return find_export(get32(&fields))


cdef int resolve_handle(Bytes handle, bint may_wait, Filehandle* target) noexcept nogil:
    cdef uint8_t mac[MAC_BYTES]
    cdef FileKey key
    cdef Node* node
    cdef Cursor fields = cursor_over(handle.data, handle.length)
    cdef uint32_t format = get32(&fields)
    cdef uint32_t export_id = get32(&fields)
    key.type = get32(&fields)
    if fields.failed or format != FORMAT or not 0 < <ssize_t>remaining(&fields) - MAC_BYTES <= MAX_KERNEL_HANDLE:
        # A copy between servers presents the other's handle, and Linux copies by itself only after STALE.
        return wire.STATUS_BADHANDLE if handle.length < SHORTEST_FOREIGN_HANDLE else wire.STATUS_STALE
    key.length = remaining(&fields) - MAC_BYTES
    cdef Cursor body = cursor_over(take(&fields, key.length), key.length)
    siphash128(mac, handle.data, fields.at, mac_key)
    if compare_in_constant_time(mac, take(&fields, MAC_BYTES)):
        # Honest clients hold such handles after the state directory is replaced, and recover from STALE.
        return wire.STATUS_STALE

    if export_id == PSEUDO_EXPORT:
        node = find_node(get64(&body))
        if node == NULL:
            return wire.STATUS_STALE
        target[0] = Filehandle(NULL, NULL, node)
        return wire.STATUS_OK

    cdef Export* export = find_export(export_id)
    if export == NULL:
        return wire.STATUS_STALE
    key.device = export.root.key.device
    memcpy(key.bytes, body.data, key.length)
    return resolve_key(export, &key, may_wait, target)


def set_key(bytes key):
    if len(key) != SIPHASH_KEY_BYTES:
        raise ValueError(f"the handle key must be {SIPHASH_KEY_BYTES} bytes")
    memcpy(mac_key, <char*>key, SIPHASH_KEY_BYTES)
