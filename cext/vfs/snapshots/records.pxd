from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp
from posix.stat cimport struct_stat
from posix.time cimport timespec

from fusionpy._native.state.model cimport File, FileKey
from fusionpy._native.support.linux cimport NAME_MAX

cdef enum:
    # In place of a kernel handle's type, where no file system has it. The bytes are then a View.
    VIEW_TYPE = 0x40000001
    XFS_HANDLE_BYTES = 12

# A kernel handle of XFS, filled up with zeros. That of nothing has type 0.
cdef struct Handle:
    int32_t type
    uint8_t bytes[XFS_HANDLE_BYTES]

# What a client holds of a snapshot. Snapshots share what is stored, and Linux allows a directory only one path.
cdef struct View:
    Handle stored
    # 0 for `.snapshot` itself.
    uint64_t snapshot
    # The live directory whose `.snapshot` it lies in.
    Handle visited
    # The origin of `.snapshot/NAME` there.
    Handle top
    # Wide, so that there is no padding.
    uint64_t export_id

# What a stored entry's origin was like, as fusionpy.snapshots.records has written it.
cdef struct Record:
    Handle origin
    # The origin of its directory.
    Handle parent
    uint32_t mode
    uint32_t uid
    uint32_t gid
    uint32_t links
    uint64_t device
    timespec times[3]
    char name[NAME_MAX + 1]

cdef int read_record(int descriptor, Record* record) noexcept nogil
cdef int read_record_of(int descriptor, const FileKey* key, Record* record) noexcept nogil
cdef void apply_record(const Record* record, const FileKey* key, struct_stat* stat) noexcept nogil
cdef int read_handle(int descriptor, Handle* handle) noexcept nogil
cdef int open_handle(int mount_descriptor, const Handle* handle) noexcept nogil


cdef inline bint is_view(const FileKey* key) noexcept nogil:
    return key.type == VIEW_TYPE and key.length == sizeof(View)


cdef inline const View* view_in(const FileKey* key) noexcept nogil:
    return <const View*>&key.bytes[0]


cdef inline bint is_in_snapshot(const File* file) noexcept nogil:
    """`.snapshot` itself counts."""
    return file != NULL and is_view(&file.key)


cdef inline Record* record_of(const File* file) noexcept nogil:
    """The entry of a file in a snapshot is followed by its record."""
    return <Record*>(file + 1)


cdef inline bint is_same_handle(const Handle* one, const Handle* other) noexcept nogil:
    return memcmp(one, other, sizeof(Handle)) == 0
