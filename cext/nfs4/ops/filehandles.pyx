"""The operations that set, save and examine the current file handle."""

from libc.stdint cimport uint32_t
from posix.stat cimport S_IFDIR
from posix.unistd cimport R_OK, W_OK, X_OK

cimport wire
from fusionpy._native.nfs4.arguments cimport arguments_of, decode_access, decode_handle, decode_name
from fusionpy._native.nfs4.context cimport (
    enter_filehandle, examine_current, format_of, native_operation, require_directory, require_in_export,
)
from fusionpy._native.nfs4.homes cimport make_home_on_visit, or_make_home
from fusionpy._native.nfs4.implied cimport mind_subdirectory, prepare_to_imply
from fusionpy._native.nfs4.machine_credential cimport admit_release
from fusionpy._native.nfs4.policy cimport require_flavor, require_flavor_after_put
from fusionpy._native.nfs4.visibility cimport (
    NOTHING, ask_about_mount, note_missing, note_mounting, reach_node, sight_of_export,
)
from fusionpy._native.observe.audit.known_names cimport note_name
from fusionpy._native.rpc.model cimport Compound
from fusionpy._native.state.model cimport release_file
from fusionpy._native.support.cursor cimport put32
from fusionpy._native.support.jobs cimport Worker, may_wait
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.access cimport Attempt, allowed_modes, require_mode
from fusionpy._native.vfs.exports cimport Junction, Node, copy_filehandle, current_tree, end_of, replace_filehandle
from fusionpy._native.vfs.handles cimport put_file_handle, put_node_handle, resolve_handle, resolve_key
from fusionpy._native.vfs.junctions cimport find_mount, find_nested, has_name
from fusionpy._native.vfs.names cimport check_name, is_hidden, look_up
from fusionpy._native.vfs.snapshots.browsing cimport (
    enter_snapshots, is_snapshot_directory, look_above_in_snapshot, look_up_in_snapshot,
)
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot
from fusionpy._native.vfs.subtree cimport look_up_parent

# The ACCESS bits that each permission gives.
cdef struct Meaning:
    uint32_t read, write, execute

cdef Meaning FOR_DIRECTORY = Meaning(
    wire.ACCESS_READ, wire.ACCESS_MODIFY | wire.ACCESS_EXTEND | wire.ACCESS_DELETE, wire.ACCESS_LOOKUP
)
cdef Meaning FOR_FILE = Meaning(wire.ACCESS_READ, wire.ACCESS_MODIFY | wire.ACCESS_EXTEND, wire.ACCESS_EXECUTE)
# Known from minor version 2 on. As on a local disk, listing them needs no permission.
cdef uint32_t FOR_XATTRS = wire.ACCESS_XATTR_READ | wire.ACCESS_XATTR_WRITE | wire.ACCESS_XATTR_LIST


cdef inline int put_filehandle(Request* request, Filehandle owned) noexcept nogil:
    cdef Compound* compound = &request.compound
    cdef int status = enter_filehandle(request, owned)
    if status == wire.STATUS_OK and compound.has_wrong_flavor:
        compound.has_wrong_flavor = not admit_release(request, compound.current.file)
    return status or require_flavor_after_put(request)


cdef int putfh(Request* request, Worker* worker) noexcept nogil:
    cdef Filehandle target
    return (
        resolve_handle(arguments_of(request).handle, may_wait(worker), &target)
        or require_in_export(request, target, may_wait(worker))
        or put_filehandle(request, target)
    )


cdef int putrootfh(Request* request, Worker* worker) noexcept nogil:
    cdef Filehandle root
    note_mounting(request)
    cdef int status = reach_node(request, &current_tree().nodes[0], &root) or put_filehandle(request, root)
    # Where / itself is an export, it cannot be hidden.
    return wire.STATUS_ACCESS if status in (wire.STATUS_NOENT, wire.STATUS_STALE) else status


cdef int getfh(Request* request, Worker* worker) noexcept nogil:
    cdef const Filehandle* target = &request.compound.current
    if target.file == NULL:
        put_node_handle(&request.reply, target.node.id)
    else:
        put_file_handle(&request.reply, target.export.id, &target.file.key)
    return wire.STATUS_OK


cdef int savefh(Request* request, Worker* worker) noexcept nogil:
    cdef Compound* compound = &request.compound
    replace_filehandle(&compound.saved, copy_filehandle(&compound.current))
    compound.saved_stateid = compound.current_stateid
    return wire.STATUS_OK


cdef int restorefh(Request* request, Worker* worker) noexcept nogil:
    cdef int status = put_filehandle(request, copy_filehandle(&request.compound.saved))
    if status == wire.STATUS_OK:
        request.compound.current_stateid = request.compound.saved_stateid
    return status


cdef int find_pseudo_child(Request* request, Bytes name, Filehandle* child) noexcept nogil:
    cdef Node* parent = request.compound.current.node
    cdef Node* node = parent + 1
    while node != end_of(parent):
        if has_name(node, name):
            return reach_node(request, node, child)
        node = end_of(node)
    note_missing(request, name)
    return wire.STATUS_NOENT


cdef int find_entry(
    Request* request, Attempt* directory, Bytes name, bint can_wait, int when_hidden, Filehandle* child
) noexcept nogil:
    if is_in_snapshot(directory.file):
        return look_up_in_snapshot(child.export, directory, name, can_wait, &child.file)
    cdef const Junction* junction = find_mount(child.export, directory.file, name)
    cdef int status
    if junction != NULL:
        status = (wire.STATUS_OK if can_wait else MOVE_TO_METADATA_POOL) or require_mode(directory, X_OK)
    else:
        status = look_up(directory, name, can_wait, &child.file)
        junction = NULL if status else find_nested(child.export, child.file.inode)
    # A real entry of that name comes first, so that none is lost from view.
    if status == wire.STATUS_NOENT and is_snapshot_directory(name):
        return enter_snapshots(&request.compound.current, can_wait, &child.file)
    if status == wire.STATUS_XDEV:
        status = ask_about_mount(request)
    elif status or junction == NULL:
        return status
    else:
        replace_filehandle(child, Filehandle(child.export, NULL, NULL))
        status = reach_node(request, junction.node, child)
    return when_hidden if status == wire.STATUS_NOENT else status


cdef int find_child(Request* request, Bytes name, bint can_wait, bint may_create, Filehandle* child) noexcept nogil:
    """Only on success does `child` hold a reference. It may be in another export, or in none."""
    cdef const Filehandle* directory = &request.compound.current
    cdef Attempt attempt
    child[0] = Filehandle(directory.export, NULL, NULL)
    if directory.file == NULL:
        return check_name(name) or find_pseudo_child(request, name, child)
    if is_hidden(directory.file, directory.export, name):
        return wire.STATUS_NOENT
    return (
        require_directory(directory)
        or examine_current(request, &attempt)
        # A hidden junction's name is not free.
        or find_entry(request, &attempt, name, can_wait, wire.STATUS_ACCESS if may_create else wire.STATUS_NOENT, child)
    )


cdef int lookup(Request* request, Worker* worker) noexcept nogil:
    cdef const Filehandle* directory = &request.compound.current
    cdef Filehandle child
    cdef Bytes name = arguments_of(request).name
    cdef int status = find_child(request, name, may_wait(worker), False, &child)
    if status == wire.STATUS_NOENT and directory.file != NULL and request.compound.refused_by == NULL:
        status = or_make_home(request, name, status)
        if status == wire.STATUS_NOENT:
            note_missing(request, name)
    if status == wire.STATUS_OK and child.file != NULL and child.export == directory.export:
        note_name(directory, name, &child.file.key)
        status = prepare_to_imply(request, directory.file, child.file)
        status = status or mind_subdirectory(request, directory.file, child.file, may_wait(worker))
        if status:
            release_file(child.file)
    return status or enter_filehandle(request, child) or require_flavor(request)


cdef int find_above_node(Request* request, const Node* node, bint can_wait, Filehandle* parent) noexcept nogil:
    """The way down was through the outer export, unless the client is denied that."""
    cdef Junction* junction = <Junction*>node.junction
    if junction != NULL and sight_of_export(request, junction.outer) != NOTHING:
        return (
            resolve_key(junction.outer, &junction.parent, can_wait, parent)
            or require_in_export(request, parent[0], can_wait)
        )
    return wire.STATUS_NOENT if node.parent == NULL else reach_node(request, node.parent, parent)


cdef int find_parent(Request* request, bint can_wait, Filehandle* parent) noexcept nogil:
    """Only on success does `parent` hold a reference."""
    cdef const Filehandle* directory = &request.compound.current
    cdef Attempt attempt
    if directory.file == NULL:
        return find_above_node(request, directory.node, can_wait, parent)
    if directory.file == directory.export.root:
        return find_above_node(request, directory.export.node, can_wait, parent)
    parent[0] = Filehandle(directory.export, NULL, NULL)
    cdef int status = (
        require_flavor(request)
        or require_directory(directory)
        or (wire.STATUS_OK if can_wait else MOVE_TO_METADATA_POOL)
        or examine_current(request, &attempt)
    )
    if is_in_snapshot(directory.file):
        return status or look_above_in_snapshot(directory.export, &attempt, &parent.file)
    return status or look_up_parent(&attempt, directory.export, &parent.file)


cdef int lookupp(Request* request, Worker* worker) noexcept nogil:
    cdef Filehandle parent
    return find_parent(request, may_wait(worker), &parent) or enter_filehandle(request, parent)


cdef int access(Request* request, Worker* worker) noexcept nogil:
    cdef const Filehandle* target = &request.compound.current
    cdef bint is_directory = format_of(target) == S_IFDIR
    cdef Meaning meaning = FOR_DIRECTORY if is_directory else FOR_FILE
    cdef uint32_t known = meaning.read | meaning.write | meaning.execute
    known |= FOR_XATTRS if request.compound.minor_version >= 2 else 0
    cdef uint32_t asked = arguments_of(request).access & known
    cdef int modes = R_OK | X_OK
    cdef int allowed = modes
    cdef Attempt attempt
    if target.file != NULL:
        if asked & (meaning.write | wire.ACCESS_XATTR_WRITE) and request.compound.is_writable:
            modes |= W_OK
        status = (
            make_home_on_visit(request)
            or examine_current(request, &attempt)
            or allowed_modes(&attempt, modes, &allowed)
        )
        if status:
            return status
    if is_directory and not allowed & X_OK:
        meaning.write = 0
    put32(&request.reply, asked)
    put32(&request.reply, asked & (
        wire.ACCESS_XATTR_LIST
        | (meaning.read | wire.ACCESS_XATTR_READ if allowed & R_OK else 0)
        | (meaning.write | wire.ACCESS_XATTR_WRITE if allowed & W_OK else 0)
        | (meaning.execute if allowed & X_OK else 0)
    ))
    return wire.STATUS_OK


ACCESS = native_operation(access, decode_access)
GETFH = native_operation(getfh, NULL)
LOOKUP = native_operation(lookup, decode_name)
LOOKUPP = native_operation(lookupp, NULL)
PUTFH = native_operation(putfh, decode_handle)
PUTROOTFH = native_operation(putrootfh, NULL)
RESTOREFH = native_operation(restorefh, NULL)
SAVEFH = native_operation(savefh, NULL)
