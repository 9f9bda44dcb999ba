"""A snapshot shows nobody what they could not read then, or cannot reach now.

The kernel is asked about each directory above a file as it was then, and about the *counterparts* of all these in
the live tree: the same inode wherever it is now, and whatever has taken its name. A client caches what it may enter,
and shares its names among its users, so every file's check covers the whole way.
"""

from libc cimport errno
from libc.stdint cimport uint64_t
from libc.string cimport strrchr
from posix.fcntl cimport O_CLOEXEC
from posix.stat cimport S_IFDIR, S_IFMT, struct_stat
from posix.unistd cimport R_OK, X_OK, close

cimport wire
from fusionpy._native.support.linux cimport AT_SYMLINK_NOFOLLOW, O_PATH, PATH_MAX, fstatat, openat, stat_descriptor
from fusionpy._native.vfs.credentials cimport act_as, act_with_privilege
from fusionpy._native.vfs.descriptors cimport ask_modes, open_child, read_path
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.exports cimport Export, find_export
from fusionpy._native.vfs.junctions cimport find_nested
from fusionpy._native.vfs.snapshots.records cimport Handle, Record, open_handle, record_of, view_in
from fusionpy._native.vfs.snapshots.store cimport MOST_LEVELS, Snapshot, open_snapshot, open_version

cdef struct Check:
    Snapshot snapshot
    const Credential* caller

# A live file, with a descriptor of -1 if there is none.
cdef struct Counterpart:
    int descriptor
    struct_stat stat


cdef inline void drop(Counterpart* live) noexcept nogil:
    if live.descriptor >= 0:
        close(live.descriptor)
    live.descriptor = -1


cdef int examine(Counterpart* live) noexcept nogil:
    """A removed file that is still open counts as none."""
    if stat_descriptor(live.descriptor, &live.stat):
        return last_status()
    if live.stat.st_nlink == 0:
        drop(live)
    return wire.STATUS_OK


cdef int find_itself(const Check* check, const Handle* origin, Counterpart* live) noexcept nogil:
    live.descriptor = open_handle(check.snapshot.export.mount_descriptor, origin)
    if live.descriptor < 0:
        return wire.STATUS_OK if errno.errno == errno.ESTALE else last_status()
    return examine(live)


cdef int find_named(int directory, const char* name, Counterpart* live) noexcept nogil:
    """ACCESS if a mount has come to cover it."""
    cdef int status = wire.STATUS_NOENT if directory < 0 else open_child(directory, name, True, &live.descriptor)
    if status == wire.STATUS_NOENT:
        return wire.STATUS_OK
    return wire.STATUS_ACCESS if status == wire.STATUS_XDEV else status or examine(live)


cdef int narrow(const Check* check, int descriptor, int* modes) noexcept nogil:
    cdef int allowed = 0
    cdef int status = act_as(check.caller) or ask_modes(descriptor, modes[0], &allowed) or act_with_privilege()
    modes[0] = allowed
    return status or (wire.STATUS_OK if allowed else wire.STATUS_ACCESS)


cdef int narrow_to_live(const Check* check, const Counterpart* live, int* modes) noexcept nogil:
    """An owner could change the mode, and may need the snapshot after just that mistake."""
    if find_nested(check.snapshot.export, live.stat.st_ino) != NULL:
        return wire.STATUS_ACCESS
    return wire.STATUS_OK if live.stat.st_uid == check.caller.uid else narrow(check, live.descriptor, modes)


cdef int require_way_to(const Check* check, int directory) noexcept nogil:
    """From the export's root into a live directory, whose descriptor this takes over."""
    cdef const File* root = check.snapshot.export.root
    cdef Counterpart here
    cdef uint64_t below = 0
    cdef int modes = X_OK
    cdef int status = wire.STATUS_OK
    here.descriptor = directory
    while status == wire.STATUS_OK:
        if here.descriptor < 0 or stat_descriptor(here.descriptor, &here.stat):
            status = wire.STATUS_ACCESS
        elif here.stat.st_ino == below or here.stat.st_dev != root.key.device:
            status = wire.STATUS_ACCESS
        else:
            status = narrow_to_live(check, &here, &modes)
        if status or here.stat.st_ino == root.inode:
            break
        below, directory = here.stat.st_ino, openat(here.descriptor, b"..", O_PATH | O_CLOEXEC)
        drop(&here)
        here.descriptor = directory
    drop(&here)
    return status


cdef int open_directory_of(const Counterpart* live) noexcept nogil:
    """-1 for a file whose name the kernel has forgotten. It learns that again at the next look-up."""
    cdef char path[PATH_MAX]
    cdef struct_stat named
    if live.stat.st_mode & S_IFMT == S_IFDIR:
        return openat(live.descriptor, b"..", O_PATH | O_CLOEXEC)
    cdef char* slash = strrchr(path, c"/") if read_path(live.descriptor, path) else NULL
    if slash == NULL:
        return -1
    slash[0] = 0
    cdef int directory = openat(live.descriptor, &path[0] if path[0] else <char*>b"/", O_PATH | O_CLOEXEC)
    if directory >= 0 and (
        fstatat(directory, slash + 1, &named, AT_SYMLINK_NOFOLLOW) or named.st_ino != live.stat.st_ino
    ):
        close(directory)
        return -1
    return directory


cdef bint needs_new_way(const Check* check, const Record* then, const Counterpart* itself) noexcept nogil:
    """For one that no longer has its name. A file that had other names has only lost this one."""
    return then.mode & S_IFMT == S_IFDIR or (then.links == 1 and itself.stat.st_uid != check.caller.uid)


cdef int check_now(const Check* check, const Record* then, int directory, int* modes, Counterpart* live) noexcept nogil:
    """`directory` is the counterpart of its parent, or -1. `live` becomes its own, and is the caller's to drop."""
    cdef Counterpart named
    named.descriptor = -1
    cdef int status = find_itself(check, &then.origin, live) or find_named(directory, then.name, &named)
    cdef bint is_in_place = (
        live.descriptor >= 0 and named.descriptor >= 0 and live.stat.st_ino == named.stat.st_ino
    ) or not then.parent.type
    if status == wire.STATUS_OK and live.descriptor >= 0:
        status = narrow_to_live(check, live, modes)
        if not is_in_place and needs_new_way(check, then, live):
            status = status or require_way_to(check, open_directory_of(live))
    if status or is_in_place or named.descriptor < 0 or (named.stat.st_mode ^ then.mode) & S_IFMT:
        drop(&named)
        return status
    # Nobody loses their own old file to another who takes its name.
    if then.uid != check.caller.uid:
        status = narrow_to_live(check, &named, modes)
        if status == wire.STATUS_OK and live.descriptor < 0:
            live[0], named.descriptor = named, -1
    drop(&named)
    return status


cdef int check_way(const Check* check, const Record* then, int level, int* modes, Counterpart* live) noexcept nogil:
    """All but the entry's own permissions of then. `live` is the caller's to drop."""
    cdef Record parent
    cdef Counterpart above
    cdef int version
    cdef int searching = X_OK
    cdef int status = wire.STATUS_ACCESS if level == MOST_LEVELS else wire.STATUS_OK
    above.descriptor = live.descriptor = -1
    if status == wire.STATUS_OK and then.parent.type:
        status = open_version(&check.snapshot, &then.parent, &version, &parent)
        if status == wire.STATUS_OK:
            status = narrow(check, version, &searching)
            close(version)
        status = status or check_way(check, &parent, level + 1, &searching, &above)
    status = status or check_now(check, then, above.descriptor, modes, live)
    drop(&above)
    return status


cdef int check_entry(Check* check, const Export* export, const File* file, int* modes) noexcept nogil:
    cdef Record listed
    cdef Counterpart live
    cdef int status = open_snapshot(export, view_in(&file.key).snapshot, &check.snapshot, &listed)
    if status:
        return status
    status = check_way(check, record_of(file), 0, modes, &live)
    drop(&live)
    close(check.snapshot.store)
    # It is being deleted.
    return wire.STATUS_STALE if status == wire.STATUS_NOENT else status


cdef int narrow_to_reach(const File* file, const Credential* caller, int* allowed) noexcept nogil:
    """Waits, and leaves the thread as the caller. `allowed` has what the stored file's own permissions give."""
    cdef const Export* export = find_export(view_in(&file.key).export_id)
    cdef Check check = Check(Snapshot(export, 0, -1), caller)
    cdef int status = wire.STATUS_STALE if export == NULL else act_with_privilege()
    allowed[0] &= R_OK | X_OK
    if status or not allowed[0]:
        return status or act_as(caller)
    if view_in(&file.key).snapshot:
        status = check_entry(&check, export, file, allowed)
    else:
        status = require_way_to(&check, open_handle(export.mount_descriptor, &view_in(&file.key).visited))
    if status == wire.STATUS_ACCESS:
        allowed[0], status = 0, wire.STATUS_OK
    return status or act_as(caller)
