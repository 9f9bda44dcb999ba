"""Creates, links, removes and renames as the caller. Each function waits, and leaves the sync to its caller."""

from libc.string cimport memcpy
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_EXCL, O_RDWR
from posix.stat cimport S_IFDIR, S_IFLNK, S_IFREG, S_ISDIR, struct_stat
from posix.unistd cimport close, ftruncate, truncate

cimport wire
from fusionpy._native.state.model cimport FileKey, release_file
from fusionpy._native.support.atomics cimport atomic_get, atomic_note
from fusionpy._native.support.linux cimport AT_SYMLINK_NOFOLLOW, O_PATH, PATH_MAX, fstatat, openat, stat_descriptor
from fusionpy._native.vfs.access cimport Attempt, adopt_writer
from fusionpy._native.vfs.credentials cimport act_as, use_umask
from fusionpy._native.vfs.descriptors cimport open_child
from fusionpy._native.vfs.errors cimport last_status, status_after
from fusionpy._native.vfs.files cimport (
    DESCRIPTOR_PATH_BYTES, FileStatus, adopt_file, path_of, read_file_status, read_key, reopen_descriptor,
)
from fusionpy._native.vfs.setattr cimport set_attributes, sets_more_than_mode


cdef extern from "<fcntl.h>" nogil:
    enum:
        AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW

cdef extern from "<sys/stat.h>" nogil:
    int mkdirat(int, const char*, uint32_t)
    int mknodat(int, const char*, uint32_t, uint64_t)

cdef extern from "<stdio.h>" nogil:
    int renameat(int, const char*, int, const char*)

cdef extern from "<unistd.h>" nogil:
    int linkat(int, const char*, int, const char*, int)
    int symlinkat(const char*, int, const char*)
    int unlinkat(int, const char*, int)

cdef enum:
    PRIVATE_UMASK = 0o077


cdef int choose_mode(const NewFile* kind, const NewAttributes* attributes, uint32_t* mode) noexcept nogil:
    """And the umask, which the kernel ignores under a default ACL, as RFC 8275 asks."""
    if attributes.access_acl.length:
        # Private until the ACL is on it, whatever the directory hands down.
        mode[0] = max(attributes.mode, 0) & ~0o777 | 0o700
        return use_umask(0)
    if attributes.mode < 0:
        mode[0] = 0o777 if kind.format == S_IFDIR else 0o666
        return use_umask(PRIVATE_UMASK)
    mode[0] = attributes.mode
    return use_umask(attributes.umask)


cdef int set_remaining(File* file, NewAttributes rest, const Credential* caller) noexcept nogil:
    """The mode is not set again: that would undo an inherited ACL or set-group-id bit."""
    cdef FileStatus status
    cdef Attempt attempt = Attempt(file, &status, caller)
    rest.mode = rest.size = -1
    if not sets_more_than_mode(&rest):
        return wire.STATUS_OK
    return read_file_status(file, &status) or set_attributes(&attempt, &rest)


cdef void take_back(const Name* name, const struct_stat* made, const Credential* caller) noexcept nogil:
    """Unless the name has gone to another file meanwhile. The failure that led here is the one to report."""
    cdef struct_stat found
    cdef int directory = name.directory.path_descriptor
    if act_as(caller) or fstatat(directory, name.text, &found, AT_SYMLINK_NOFOLLOW) or found.st_ino != made.st_ino:
        return
    unlinkat(directory, name.text, AT_REMOVEDIR if S_ISDIR(made.st_mode) else 0)


cdef int adopt_created(int path_descriptor, const File* directory, File** created) noexcept nogil:
    """Take over an O_PATH descriptor. Unlike `file_of` it makes no room, and so syncs nothing."""
    cdef FileKey key
    cdef int status = read_key(path_descriptor, directory.key.device, &key)
    if status:
        close(path_descriptor)
        return status
    status = adopt_file(path_descriptor, &key, created)
    if status == wire.STATUS_OK and created[0].format == S_IFDIR:
        atomic_note(&created[0].depth, atomic_get(&directory.depth) + 1)
    return status


cdef int create_regular(
    const Name* name, uint32_t mode, bint keeps_writer, const NewAttributes* attributes, const Credential* caller,
    File** created,
) noexcept nogil:
    cdef struct_stat made
    cdef int writer = openat(name.directory.path_descriptor, name.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode)
    if writer < 0:
        return last_status()
    cdef int status = status_after(ftruncate(writer, attributes.size)) if attributes.size > 0 else wire.STATUS_OK
    cdef int path_descriptor = -1 if status else reopen_descriptor(writer, O_PATH)
    status = (
        status
        or status_after(path_descriptor)
        or adopt_created(path_descriptor, name.directory, created)
        or set_remaining(created[0], attributes[0], caller)
    )
    if status and stat_descriptor(writer, &made) == 0:
        take_back(name, &made, caller)
    if status == wire.STATUS_OK and keeps_writer:
        adopt_writer(created[0], &created[0].writer, writer)
    else:
        close(writer)
    return status


cdef int make_symlink(const Name* name, Bytes text) noexcept nogil:
    cdef char terminated[PATH_MAX]
    if text.length >= PATH_MAX:
        return wire.STATUS_NAMETOOLONG
    memcpy(terminated, text.data, text.length)
    terminated[text.length] = 0
    return status_after(symlinkat(terminated, name.directory.path_descriptor, name.text))


cdef int create_other(
    const Name* name, uint32_t mode, const NewFile* kind, const NewAttributes* attributes, const Credential* caller,
    File** created,
) noexcept nogil:
    cdef struct_stat made
    cdef int directory = name.directory.path_descriptor
    cdef int status, path_descriptor
    if kind.format == S_IFDIR:
        status = status_after(mkdirat(directory, name.text, mode))
    elif kind.format == S_IFLNK:
        status = make_symlink(name, kind.link_text)
    else:
        status = status_after(mknodat(directory, name.text, kind.format | mode, kind.device))
    status = status or status_after(fstatat(directory, name.text, &made, AT_SYMLINK_NOFOLLOW))
    if status:
        return status
    status = (
        open_child(directory, name.text, True, &path_descriptor)
        or adopt_created(path_descriptor, name.directory, created)
        or set_remaining(created[0], attributes[0], caller)
    )
    if status:
        take_back(name, &made, caller)
    return status


cdef int create_file(
    const Name* name, const NewFile* kind, const NewAttributes* attributes, const Credential* caller, File** created
) noexcept nogil:
    """After `make_room`. Only on success does `created` hold a reference. A failure leaves no name behind."""
    cdef uint32_t mode
    cdef int status = choose_mode(kind, attributes, &mode)
    created[0] = NULL
    status = status or act_as(caller)
    if status:
        return status
    if kind.format == S_IFREG:
        status = create_regular(name, mode, kind.will_be_written, attributes, caller, created)
    else:
        status = create_other(name, mode, kind, attributes, caller, created)
    if status:
        release_file(created[0])
        created[0] = NULL
    return status


cdef int finish_creation(File* file, const NewAttributes* attributes, const Credential* caller) noexcept nogil:
    """Set the attributes that a crash may have kept `create_file` from setting."""
    cdef char path[DESCRIPTOR_PATH_BYTES]
    cdef FileStatus found
    cdef int status = read_file_status(file, &found) or act_as(caller)
    if status == wire.STATUS_OK and attributes.size > 0 and found.stat.st_size == 0:
        status = status_after(truncate(path_of(file, path), attributes.size))
    return status or set_remaining(file, attributes[0], caller)


cdef int link_file(const File* file, const Name* name, const Credential* caller) noexcept nogil:
    cdef char path[DESCRIPTOR_PATH_BYTES]
    return act_as(caller) or status_after(
        linkat(AT_FDCWD, path_of(file, path), name.directory.path_descriptor, name.text, AT_SYMLINK_FOLLOW)
    )


cdef int remove_name(const Name* name, uint32_t format, const Credential* caller) noexcept nogil:
    return act_as(caller) or status_after(
        unlinkat(name.directory.path_descriptor, name.text, AT_REMOVEDIR if format == S_IFDIR else 0)
    )


cdef int rename_file(const Name* old, const Name* new, const Credential* caller) noexcept nogil:
    return act_as(caller) or status_after(
        renameat(old.directory.path_descriptor, old.text, new.directory.path_descriptor, new.text)
    )
