"""Steps from a directory to one of its entries, never through a symlink or a mount."""

from libc.string cimport memchr, memcmp, memcpy, strlen
from posix.stat cimport S_IFDIR
from posix.unistd cimport X_OK, close

cimport wire
from fusionpy._native.support.atomics cimport atomic_get, atomic_note
from fusionpy._native.vfs.access cimport require_mode
from fusionpy._native.vfs.credentials cimport act_with_privilege, is_acting_as
from fusionpy._native.vfs.descriptors cimport open_child
from fusionpy._native.vfs.eviction cimport make_room
from fusionpy._native.vfs.exports cimport Tree
from fusionpy._native.vfs.files cimport adopt_file, find_file, read_key
from fusionpy._native.vfs.snapshots.store cimport is_text, store_name

# Names at an export's root that start like this are the server's own.
cdef const char* prefix_text = b".fusionpy-removed-"
cdef Bytes hidden_prefix = Bytes(<const unsigned char*>prefix_text, strlen(prefix_text))
HIDDEN_PREFIX = <bytes>prefix_text
# A replay log's name has the prefix, 16 digits of a server's id, and this.
cdef const char* log_suffix = b"-replay-log"
LOG_SUFFIX = <bytes>log_suffix
# Where an export of homes keeps the retired ones.
archive_name = b".fusionpy-retired"
ARCHIVE_NAME = <bytes>archive_name


cdef inline bint is_own_name(Bytes name) noexcept nogil:
    if name.length >= hidden_prefix.length and memcmp(name.data, hidden_prefix.data, hidden_prefix.length) == 0:
        return True
    return is_text(name, archive_name) or is_text(name, store_name)


cdef inline bint is_replay_log(Bytes name) noexcept nogil:
    """Of one of the server's own names. It is at the top of a mount, which for a bind mount can be anywhere."""
    cdef size_t at = hidden_prefix.length + 16
    return name.length > at and is_text(Bytes(name.data + at, name.length - at), log_suffix)


cdef bint is_hidden(const File* directory, const Export* export, Bytes name) noexcept nogil:
    """One export may hold the root of another that is served through a bind mount."""
    cdef const Tree* tree = export.node.tree
    if not name.length or name.data[0] != c"." or not is_own_name(name):
        return False
    if is_replay_log(name):
        return True
    for index in range(tree.export_count):
        if directory == tree.exports[index].root:
            return True
    return False


cdef int check_name(Bytes name) noexcept nogil:
    """Names are bytes: whatever a local directory could hold."""
    if name.length == 0:
        return wire.STATUS_INVAL
    if name.length > NAME_MAX:
        return wire.STATUS_NAMETOOLONG
    if name.length <= 2 and memcmp(name.data, b"..", name.length) == 0:
        return wire.STATUS_BADNAME
    if memchr(name.data, c"/", name.length) or memchr(name.data, 0, name.length):
        return wire.STATUS_BADNAME
    return wire.STATUS_OK


cdef int file_with_key(int path_descriptor, const FileKey* key, bint may_wait, File** file) noexcept nogil:
    """Take over an O_PATH descriptor."""
    cdef int status = wire.STATUS_OK
    file[0] = find_file(key)
    if file[0] == NULL:
        status = make_room(key.device, may_wait)
        if status == wire.STATUS_OK:
            return adopt_file(path_descriptor, key, file)
    close(path_descriptor)
    return status


cdef int file_of(int path_descriptor, const File* neighbour, bint may_wait, File** file) noexcept nogil:
    """Take over an O_PATH descriptor on the same file system as `neighbour`."""
    cdef FileKey key
    cdef int status = read_key(path_descriptor, neighbour.key.device, &key)
    if status == wire.STATUS_OK:
        return file_with_key(path_descriptor, &key, may_wait, file)
    file[0] = NULL
    close(path_descriptor)
    return status


cdef int prepare_search(const Attempt* directory) noexcept nogil:
    """A thread that is the caller already is checked by the look-up itself; any other uses the access cache."""
    if is_acting_as(directory.credential):
        return wire.STATUS_OK
    cdef int status = require_mode(directory, X_OK)
    return status if status or is_acting_as(directory.credential) else act_with_privilege()


cdef int make_name(File* directory, Bytes text, Name* name) noexcept nogil:
    cdef int status = check_name(text)
    if status == wire.STATUS_OK:
        name.directory = directory
        memcpy(name.text, text.data, text.length)
        name.text[text.length] = 0
    return status


cdef int open_name(const Name* name, bint may_wait, File** child) noexcept nogil:
    cdef int descriptor
    cdef int status = (
        open_child(name.directory.path_descriptor, name.text, may_wait, &descriptor)
        or file_of(descriptor, name.directory, may_wait, child)
    )
    if status == wire.STATUS_OK and child[0].format == S_IFDIR:
        # Saves the first subtree check a trip to the pool.
        atomic_note(&child[0].depth, atomic_get(&name.directory.depth) + 1)
    return status


cdef int find_name(const Name* name, bint may_wait, File** child) noexcept nogil:
    """As whoever the thread acts as. Only on success does `child` hold a reference."""
    cdef int status = open_name(name, may_wait, child)
    # After XDEV, mv would copy a mount point and then empty it.
    return wire.STATUS_ACCESS if status == wire.STATUS_XDEV else status


cdef int look_up(const Attempt* directory, Bytes text, bint may_wait, File** child) noexcept nogil:
    """XDEV if something is mounted there."""
    cdef Name name
    return make_name(directory.file, text, &name) or prepare_search(directory) or open_name(&name, may_wait, child)
