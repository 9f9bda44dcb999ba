"""`.snapshot` in any directory: it has an entry for each snapshot, which is that directory as it was then."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset, strcmp, strcpy, strrchr
from posix.fcntl cimport O_CLOEXEC
from posix.stat cimport S_IFDIR, S_IFMT
from posix.unistd cimport X_OK, close

cimport wire
from fusionpy._native.support.linux cimport O_PATH, PATH_MAX, openat
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.access cimport require_mode
from fusionpy._native.vfs.credentials cimport act_with_privilege
from fusionpy._native.vfs.descriptors cimport read_path
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.exports cimport find_export, owner_of
from fusionpy._native.vfs.files cimport read_status
from fusionpy._native.vfs.names cimport Name, archive_name, file_of, file_with_key, make_name
from fusionpy._native.vfs.snapshots.records cimport (
    VIEW_TYPE, Handle, Record, View, apply_record, is_same_handle, open_handle, read_handle, read_record, record_of,
    view_in,
)
from fusionpy._native.vfs.snapshots.store cimport (
    MOST_LEVELS, Snapshot, find_snapshot, id_in, is_text, open_list, open_snapshot, open_store, open_version,
    read_entry,
)

# Something in the store, open, and how the client sees it.
cdef struct Found:
    int descriptor
    View view
    Record record

cdef const char* directory_name = b".snapshot"


cdef bint is_snapshot_directory(Bytes name) noexcept nogil:
    return is_text(name, directory_name)


cdef int make_key(const Export* export, Found* found, FileKey* key) noexcept nogil:
    cdef int status = read_handle(found.descriptor, &found.view.stored)
    key.device, key.type, key.length = export.root.key.device, VIEW_TYPE, sizeof(View)
    memcpy(key.bytes, &found.view, sizeof(View))
    return status


cdef int adopt(const Export* export, Found* found, File** file) noexcept nogil:
    cdef FileKey key
    cdef int status = make_key(export, found, &key)
    if status:
        close(found.descriptor)
    return status or file_with_key(found.descriptor, &key, True, file)


cdef int adopt_list(const Export* export, const Handle* visited, File** file) noexcept nogil:
    cdef Found found
    cdef int store
    cdef int status = open_store(export, &store)
    if status:
        return status
    status = open_list(store, &found.descriptor)
    close(store)
    memset(&found.view, 0, sizeof(View))
    found.view.visited, found.view.export_id = visited[0], export.id
    return status or adopt(export, &found, file)


cdef int enter_snapshots(const Filehandle* directory, bint may_wait, File** child) noexcept nogil:
    """NOENT in an export that has never had a snapshot."""
    cdef Handle visited
    if not directory.export.has_ordered_log:
        return wire.STATUS_NOENT
    return (
        (wire.STATUS_OK if may_wait else MOVE_TO_METADATA_POOL)
        or act_with_privilege()
        or read_handle(directory.file.path_descriptor, &visited)
        or adopt_list(directory.export, &visited, child)
    )


cdef int open_stored(const Snapshot* snapshot, int version, const char* name, Found* found) noexcept nogil:
    """A subdirectory's entry only names its origin, so that a change inside it leaves this directory as it is."""
    cdef int status = read_entry(version, name, &found.descriptor, &found.record)
    if status or found.record.mode & S_IFMT != S_IFDIR:
        return status
    close(found.descriptor)
    cdef Handle origin = found.record.origin
    return open_version(snapshot, &origin, &found.descriptor, &found.record)


cdef int read_name(int directory, char* name) noexcept nogil:
    cdef char path[PATH_MAX]
    if not read_path(directory, path) or strrchr(path, c"/") == NULL:
        return wire.STATUS_NOENT
    cdef const char* last = strrchr(path, c"/") + 1
    cdef size_t length = 0
    while last[length] and length < NAME_MAX:
        length += 1
    memcpy(name, last, length)
    name[length] = 0
    return wire.STATUS_OK


cdef int open_past(const Snapshot* snapshot, int live, int level, Found* found) noexcept nogil:
    """Closes the live directory. If the snapshot does not have that very one, this is what had its name."""
    cdef char name[NAME_MAX + 1]
    cdef Handle origin, root
    cdef int parent = -1
    cdef int status = read_handle(live, &origin) or read_handle(snapshot.export.mount_descriptor, &root)
    status = status or open_version(snapshot, &origin, &found.descriptor, &found.record)
    if status == wire.STATUS_NOENT and level < MOST_LEVELS and not is_same_handle(&origin, &root):
        parent = -1 if read_name(live, name) else openat(live, b"..", O_PATH | O_CLOEXEC)
    close(live)
    if parent < 0:
        return status
    status = open_past(snapshot, parent, level + 1, found)
    if status:
        return status
    parent = found.descriptor
    status = open_stored(snapshot, parent, name, found)
    close(parent)
    if status == wire.STATUS_OK and found.record.mode & S_IFMT != S_IFDIR:
        close(found.descriptor)
        return wire.STATUS_NOENT
    return status


cdef int open_top(const Export* export, uint64_t id, char* name, Found* found) noexcept nogil:
    """`.snapshot/NAME`, with its name."""
    cdef Snapshot snapshot
    cdef int status = open_snapshot(export, id, &snapshot, &found.record)
    if status:
        return wire.STATUS_NOENT if status == wire.STATUS_STALE else status
    strcpy(name, found.record.name)
    cdef int live = open_handle(export.mount_descriptor, &found.view.visited)
    status = last_status() if live < 0 else open_past(&snapshot, live, 0, found)
    close(snapshot.store)
    found.view.snapshot, found.view.top = id, found.record.origin
    return status


cdef int open_below(const Export* export, const File* directory, const char* name, Found* found) noexcept nogil:
    cdef Snapshot snapshot
    if not record_of(directory).parent.type and strcmp(name, archive_name) == 0:
        return wire.STATUS_NOENT
    cdef int status = open_snapshot(export, found.view.snapshot, &snapshot, &found.record)
    if status == wire.STATUS_OK:
        status = open_stored(&snapshot, directory.path_descriptor, name, found)
        close(snapshot.store)
    return status


cdef int look_up_in_snapshot(
    const Export* export, const Attempt* directory, Bytes text, bint may_wait, File** child
) noexcept nogil:
    cdef Found found
    cdef Name name
    cdef uint64_t id
    cdef int status = (
        make_name(directory.file, text, &name)
        or (wire.STATUS_OK if may_wait else MOVE_TO_METADATA_POOL)
        or require_mode(directory, X_OK)
        or act_with_privilege()
    )
    found.view = view_in(&directory.file.key)[0]
    if status == wire.STATUS_OK and found.view.snapshot:
        status = open_below(export, directory.file, name.text, &found)
    elif status == wire.STATUS_OK:
        status = find_snapshot(directory.file.path_descriptor, text, &id) or open_top(export, id, name.text, &found)
    return status or adopt(export, &found, child)


cdef int look_above_in_snapshot(const Export* export, const Attempt* directory, File** parent) noexcept nogil:
    """Waits."""
    cdef const Record* record = record_of(directory.file)
    cdef Snapshot snapshot
    cdef Found found
    cdef int live
    cdef int status = require_mode(directory, X_OK) or act_with_privilege()
    found.view = view_in(&directory.file.key)[0]
    if status:
        return status
    if not found.view.snapshot:
        live = open_handle(export.mount_descriptor, &found.view.visited)
        return last_status() if live < 0 else file_of(live, export.root, True, parent)
    if is_same_handle(&record.origin, &found.view.top):
        return adopt_list(export, &found.view.visited, parent)
    status = open_snapshot(export, found.view.snapshot, &snapshot, &found.record)
    if status == wire.STATUS_OK:
        status = open_version(&snapshot, &record.parent, &found.descriptor, &found.record)
        close(snapshot.store)
    return status or adopt(export, &found, parent)


cdef int examine_in_snapshot(
    const Filehandle* directory, const char* stored_name, char[NAME_MAX + 1] name, FileKey* key, FileStatus* status
) noexcept nogil:
    """Waits. What a listing tells of an entry. NOENT for one that the client is not to see."""
    cdef Found found
    cdef int failure = act_with_privilege()
    found.view = view_in(&directory.file.key)[0]
    strcpy(name, stored_name)
    if failure == wire.STATUS_OK and found.view.snapshot:
        failure = open_below(directory.export, directory.file, stored_name, &found)
    elif failure == wire.STATUS_OK:
        failure = open_top(directory.export, id_in(stored_name), name, &found)
    if failure:
        return failure
    failure = make_key(directory.export, &found, key) or read_status(found.descriptor, status)
    close(found.descriptor)
    if not failure:
        apply_record(&found.record, key, &status.stat)
    return failure


cdef list names_up_from(const Snapshot* snapshot, Record* record):
    names = []
    cdef Handle parent
    cdef int status
    while record.parent.type:
        names.append(<bytes>record.name)
        parent = record.parent
        with nogil:
            status = open_version(snapshot, &parent, NULL, record)
        if status or len(names) > MOST_LEVELS:
            return None
    return names


def is_view_handle(bytes handle not None):
    """For a kernel handle with its type, as the audit log's events have it."""
    return len(handle) == sizeof(uint32_t) + sizeof(View) and (<const uint32_t*><char*>handle)[0] == VIEW_TYPE


def path_in_export(bytes handle not None):
    """Waits. DIRECTORY/.snapshot/NAME, and then a file's own name. None for `.snapshot`, or once it is deleted."""
    cdef View view
    cdef Snapshot snapshot
    cdef Record listed, record
    cdef int stored, status
    if not is_view_handle(handle):
        raise ValueError("not the handle of anything in a snapshot")
    memcpy(&view, <char*>handle + sizeof(uint32_t), sizeof(View))
    cdef const Export* export = find_export(view.export_id)
    tree = owner_of(export, NULL)
    with nogil:
        status = export == NULL or open_snapshot(export, view.snapshot, &snapshot, &listed)
    if status:
        return None
    try:
        with nogil:
            stored = open_handle(export.mount_descriptor, &view.stored)
            status = stored < 0 or read_record(stored, &record)
        place = 0 if status or record.mode & S_IFMT == S_IFDIR else 1
        names = None if status else names_up_from(&snapshot, &record)
    finally:
        close(stored)
        close(snapshot.store)
        del tree
    if names is None:
        return None
    names[place:place] = [<bytes>listed.name, <bytes>directory_name]
    return b"/".join(reversed(names))
