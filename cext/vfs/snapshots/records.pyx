"""A snapshot's files belong to the server, so that they count against no quota. A record says whose they were."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy, memset
from posix.fcntl cimport O_CLOEXEC
from posix.stat cimport S_IFDIR

cimport wire
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, get_opaque, get32, get64, take
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    AT_EMPTY_PATH, O_PATH, file_handle, name_to_handle_at, nanoseconds_of, open_by_handle_at,
)
from fusionpy._native.vfs.errors cimport last_status


cdef extern from "<sys/xattr.h>" nogil:
    ssize_t getxattr(const char*, const char*, void*, size_t)

cdef enum:
    ACCESSED
    MODIFIED
    CHANGED

cdef enum:
    LONGEST_RECORD = 512

cdef struct KernelHandle:
    uint32_t length
    Handle handle

# All that tells one file of a snapshot from another. Its hard links share it.
cdef struct Version:
    Handle origin
    uint64_t snapshot
    int64_t changed_at

# Only this namespace can be read with no capability, also on a symbolic link, and is out of clients' reach.
cdef const char* attribute = b"security.fusionpy"
RECORD_ATTRIBUTE = (<bytes>attribute).decode()


cdef void get_handle(Cursor* fields, Handle* handle) noexcept nogil:
    cdef const uint8_t* data = take(fields, sizeof(Handle))
    if data != NULL:
        memcpy(handle, data, sizeof(Handle))


cdef int read_record(int descriptor, Record* record) noexcept nogil:
    """Waits."""
    cdef uint8_t storage[LONGEST_RECORD]
    cdef char path[32]
    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor)
    cdef ssize_t length = getxattr(path, attribute, storage, sizeof(storage))
    if length < 0:
        return last_status()
    cdef Cursor fields = cursor_over(storage, length)
    get_handle(&fields, &record.origin)
    get_handle(&fields, &record.parent)
    record.mode, record.uid, record.gid, record.links = get32(&fields), get32(&fields), get32(&fields), get32(&fields)
    record.device = get64(&fields)
    for index in range(3):
        record.times[index].tv_sec = <int64_t>get64(&fields)
        record.times[index].tv_nsec = get32(&fields)
    cdef Bytes name = get_opaque(&fields, NAME_MAX)
    memcpy(record.name, name.data, name.length)
    record.name[name.length] = 0
    return wire.STATUS_IO if fields.failed else wire.STATUS_OK


cdef int read_record_of(int descriptor, const FileKey* key, Record* record) noexcept nogil:
    """Waits. `.snapshot` has none, and stands for the visited directory."""
    if view_in(key).snapshot:
        return read_record(descriptor, record)
    memset(record, 0, sizeof(Record))
    record.origin, record.mode, record.links = view_in(key).visited, S_IFDIR | 0o555, 1
    return wire.STATUS_OK


cdef void apply_record(const Record* record, const FileKey* key, struct_stat* stat) noexcept nogil:
    """To the status of what is stored. The top bit keeps the inode number apart from those of live files."""
    cdef Version version = Version(record.origin, view_in(key).snapshot, nanoseconds_of(&record.times[<int>CHANGED]))
    stat.st_ino = xxhash(&version, sizeof(version)) | <uint64_t>1 << 63
    stat.st_mode, stat.st_uid, stat.st_gid, stat.st_rdev = record.mode, record.uid, record.gid, record.device
    stat.st_nlink = record.links if stat.st_nlink else 0
    if version.snapshot:
        stat.st_atim, stat.st_mtim = record.times[<int>ACCESSED], record.times[<int>MODIFIED]
        stat.st_ctim = record.times[<int>CHANGED]


cdef int read_handle(int descriptor, Handle* handle) noexcept nogil:
    cdef KernelHandle found
    cdef int mount_id
    memset(&found, 0, sizeof(found))
    found.length = XFS_HANDLE_BYTES
    if name_to_handle_at(descriptor, "", <file_handle*>&found, &mount_id, AT_EMPTY_PATH):
        return last_status()
    handle[0] = found.handle
    return wire.STATUS_OK


cdef int open_handle(int mount_descriptor, const Handle* handle) noexcept nogil:
    """Waits, and needs privilege. An O_PATH descriptor, or -1."""
    cdef KernelHandle asked = KernelHandle(XFS_HANDLE_BYTES, handle[0])
    return open_by_handle_at(mount_descriptor, <file_handle*>&asked, O_PATH | O_CLOEXEC)


def origin_of(int descriptor):
    """What a record knows this file by."""
    cdef Handle handle
    if read_handle(descriptor, &handle):
        PyErr_SetFromErrno(OSError)
    return (<char*>&handle)[:sizeof(handle)]
