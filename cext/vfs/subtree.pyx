"""Whether a directory still lies below its export's root, in no export that is nested there and in no retired home.

A local program may move it, or one above it, at any time.
A directory has one parent, which the kernel keeps in memory while the directory is open, so ".." tells. No other
kind of file can be checked: its handle names no parent, and it may have several, or be open with none.
"""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport strcmp
from posix.fcntl cimport O_CLOEXEC, O_DIRECTORY, O_RDONLY
from posix.stat cimport S_IFDIR, struct_stat
from posix.unistd cimport X_OK, close

cimport wire
from fusionpy._native.state.model cimport release_file
from fusionpy._native.support.atomics cimport atomic_get, atomic_note
from fusionpy._native.support.linux cimport dirent64, dup3, getdents64, openat, stat_descriptor
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.access cimport require_mode
from fusionpy._native.vfs.credentials cimport act_as_server, act_with_privilege
from fusionpy._native.vfs.descriptors cimport open_child
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.handles cimport open_by_key
from fusionpy._native.vfs.junctions cimport find_nested
from fusionpy._native.vfs.names cimport archive_name, file_of
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot

cdef enum:
    # Bounds a protocol thread's work. Deeper directories are checked in the pool.
    MOST_LEVELS_AT_ONCE = 256

# Each tail of it is the path that goes up so many levels.
cdef bytes UPWARDS = b"../" * MOST_LEVELS_AT_ONCE
cdef const char* upwards = UPWARDS


cdef bint is_file_system_root(int directory) noexcept nogil:
    """Waits. Only there does the stored ".." entry name the directory itself, even at the top of a bind mount."""
    cdef uint64_t storage[128]
    cdef struct_stat stat
    cdef const dirent64* entry
    cdef ssize_t at = 0
    cdef int reader = openat(directory, b".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)
    if reader < 0:
        return False
    cdef ssize_t length = getdents64(reader, storage, sizeof(storage))
    close(reader)
    while at < length:
        entry = <const dirent64*>(<char*>storage + at)
        if strcmp(entry.d_name, b"..") == 0:
            return stat_descriptor(directory, &stat) == 0 and entry.d_ino == stat.st_ino
        at += entry.d_reclen
    return False


cdef bint needs_subtree_check(const Filehandle* target) noexcept nogil:
    return (
        target.file != NULL
        and target.file.format == S_IFDIR
        and target.file != target.export.root
        and (target.export.has_nested_exports or target.export.makes_homes or not target.export.is_whole_file_system)
        and not is_in_snapshot(target.file)
    )


cdef int open_ancestor(int directory, int64_t levels, bint may_wait, int* ancestor, uint64_t* inode) noexcept nogil:
    """On the same mount, so the inode number identifies it."""
    cdef struct_stat stat
    cdef int status = open_child(directory, upwards + 3 * (MOST_LEVELS_AT_ONCE - levels), may_wait, ancestor)
    if status:
        return status
    if stat_descriptor(ancestor[0], &stat):
        status = last_status()
        close(ancestor[0])
        return status
    inode[0] = stat.st_ino
    return wire.STATUS_OK


cdef bint is_at_known_depth(const Filehandle* directory) noexcept nogil:
    """Never waits."""
    cdef int64_t depth = atomic_get(&directory.file.depth)
    cdef int ancestor
    cdef uint64_t inode = 0
    if not 0 < depth <= MOST_LEVELS_AT_ONCE:
        return False
    if open_ancestor(directory.file.path_descriptor, depth, False, &ancestor, &inode):
        return False
    close(ancestor)
    return inode == directory.export.root.inode


cdef int require_unretired(const Export* export, uint64_t top, bint may_wait) noexcept nogil:
    """For an entry of the root. A directory that is moved there lies one level deeper, and so gets this far."""
    cdef struct_stat stat
    cdef int archive
    cdef int status = open_child(export.root.path_descriptor, archive_name, may_wait, &archive)
    if status:
        return wire.STATUS_OK if status in (wire.STATUS_NOENT, wire.STATUS_XDEV) else status
    status = last_status() if stat_descriptor(archive, &stat) else wire.STATUS_OK
    close(archive)
    return status or (wire.STATUS_STALE if stat.st_ino == top else wire.STATUS_OK)


cdef int climb(const Filehandle* directory, int descriptor, bint may_wait) noexcept nogil:
    """To the export's root, level by level."""
    cdef int current = descriptor
    cdef int above
    cdef int status = wire.STATUS_OK
    cdef uint64_t inode = directory.file.inode
    cdef uint64_t below = 0
    cdef int64_t depth = 0
    while status == wire.STATUS_OK and inode != directory.export.root.inode:
        if inode == below or find_nested(directory.export, inode) != NULL:
            status = wire.STATUS_STALE
        elif depth == MOST_LEVELS_AT_ONCE and not may_wait:
            status = MOVE_TO_METADATA_POOL
        else:
            below = inode
            status = open_ancestor(current, 1, may_wait, &above, &inode)
        if status == wire.STATUS_OK:
            if current != descriptor:
                close(current)
            current, depth = above, depth + 1
    if current != descriptor:
        close(current)
    if status == wire.STATUS_OK and directory.export.makes_homes:
        status = require_unretired(directory.export, below, may_wait)
    if status == wire.STATUS_OK:
        atomic_note(&directory.file.depth, depth)
    # The top of the mount, or a directory that has left a bind mount's part of the file system.
    return wire.STATUS_STALE if status in (wire.STATUS_XDEV, wire.STATUS_ACCESS, wire.STATUS_NOENT) else status


cdef bint is_surely_inside(const Filehandle* directory) noexcept nogil:
    """Never waits."""
    if directory.export.has_nested_exports:
        return climb(directory, directory.file.path_descriptor, False) == wire.STATUS_OK
    return is_at_known_depth(directory)


cdef int check_subtree(const Filehandle* directory, bint may_wait) noexcept nogil:
    """STALE if it is outside. Only for a target that `needs_subtree_check`."""
    cdef int descriptor
    if is_surely_inside(directory):
        return wire.STATUS_OK
    if not may_wait:
        return MOVE_TO_METADATA_POOL
    # As the protocol threads are, so that the kernel caches each ACL that their check will need.
    cdef int status = act_as_server() or open_by_key(directory.export, &directory.file.key, &descriptor)
    if status:
        return status
    status = climb(directory, descriptor, True)
    # The entry's own descriptor may be from the bind mount of an export that the directory has left.
    if status == wire.STATUS_OK and dup3(descriptor, directory.file.path_descriptor, O_CLOEXEC) < 0:
        status = last_status()
    close(descriptor)
    return status


cdef int look_up_parent(const Attempt* directory, Export* export, File** parent) noexcept nogil:
    """Waits. The directory is not the export's root, and may have been moved since its own check."""
    cdef Filehandle found = Filehandle(export, NULL, NULL)
    cdef int descriptor
    cdef int status = (
        require_mode(directory, X_OK)
        or act_with_privilege()
        or open_child(directory.file.path_descriptor, b"..", True, &descriptor)
        or file_of(descriptor, directory.file, True, &found.file)
    )
    if status == wire.STATUS_OK and needs_subtree_check(&found):
        status = check_subtree(&found, True)
    if status:
        release_file(found.file)
    else:
        parent[0] = found.file
    return status
