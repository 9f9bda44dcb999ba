"""CREATE, and the creation that OPEN shares with it."""

from libc.stdint cimport uint32_t
from libc.string cimport memchr
from posix.stat cimport S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK

cimport wire
from fusionpy._native.nfs4.arguments cimport CreateArguments, arguments_of, decode_create
from fusionpy._native.nfs4.changes cimport (
    ENTRIES, clear_for_change, end_entry_change, move_to_change_pool, note_unsynced, put_change_info,
)
from fusionpy._native.nfs4.context cimport enter_filehandle, name_in, native_operation
from fusionpy._native.nfs4.implied cimport mind_subdirectory, prepare_to_imply
from fusionpy._native.nfs4.masks cimport put_mask
from fusionpy._native.nfs4.new_attributes cimport resolve_attributes
from fusionpy._native.nfs4.replays cimport begin_logged_if_absent, end_logged
from fusionpy._native.observe.audit.known_names cimport note_name
from fusionpy._native.rpc.model cimport Change, Compound
from fusionpy._native.state.conflicts cimport Conditions, Intent, present_conditions
from fusionpy._native.state.model cimport hold_file
from fusionpy._native.state.opens cimport reserve_open
from fusionpy._native.support.jobs cimport CHANGE_POOL, Worker
from fusionpy._native.support.linux cimport makedev
from fusionpy._native.support.outcomes cimport WAIT_FOR_SYNC
from fusionpy._native.vfs.change_attribute cimport note_own_change
from fusionpy._native.vfs.credentials cimport NO_ID
from fusionpy._native.vfs.directories cimport DirectoryChange, begin_directory_change
from fusionpy._native.vfs.eviction cimport make_room
from fusionpy._native.vfs.exports cimport Filehandle
from fusionpy._native.vfs.leases cimport end_own_change
from fusionpy._native.vfs.names cimport Name
from fusionpy._native.vfs.namespace cimport create_file
from fusionpy._native.vfs.permissions cimport require_creation
from fusionpy._native.vfs.replay_log cimport WILL_BE_NEW, trait_of_new
from fusionpy._native.vfs.setattr cimport NewAttributes, sets_more_than_mode

cdef enum:
    # Linux keeps 12 and 20 bits of a device's numbers.
    MAJORS = 1 << 12
    MINORS = 1 << 20

cdef uint32_t formats[wire.FILE_TYPE_NAMED_ATTRIBUTE + 1]
formats[wire.FILE_TYPE_DIRECTORY] = S_IFDIR
formats[wire.FILE_TYPE_BLOCK] = S_IFBLK
formats[wire.FILE_TYPE_CHARACTER] = S_IFCHR
formats[wire.FILE_TYPE_SYMLINK] = S_IFLNK
formats[wire.FILE_TYPE_SOCKET] = S_IFSOCK
formats[wire.FILE_TYPE_FIFO] = S_IFIFO


cdef void reserve_created(Compound* compound, const OpenArguments* arguments) noexcept nogil:
    """Others can find the file while it waits for its sync, and must find it open. A refusal comes again afterwards."""
    cdef Change* change = &compound.change
    cdef Conditions conditions = present_conditions()
    change.reserved_for = Intent(wire.ACTION_OPEN, arguments.access, arguments.deny, compound.client, 0, NULL)
    reserve_open(change.created, change.reserved_for, arguments.owner, False, &conditions, &change.reserved)


cdef void log_creation(Request* request, const Name* name, uint32_t format, const NewAttributes* new) noexcept nogil:
    cdef uint32_t owner = request.credential.uid if new.uid == NO_ID and new.size <= 0 else NO_ID
    begin_logged_if_absent(request, WILL_BE_NEW, name, trait_of_new(format, owner))


cdef int create_in_current(
    Request* request, Bytes text, const NewFile* kind, GivenAttributes* given, const OpenArguments* opening
) noexcept nogil:
    """Waits. It succeeds with WAIT_FOR_SYNC, and leaves the file in the compound's change. `opening` may be NULL."""
    cdef Change* change = &request.compound.change
    cdef DirectoryChange directory
    cdef Name name
    cdef int status = (
        name_in(&request.compound.current, text, &name)
        or resolve_attributes(request, given, kind.format, request.credential.uid)
        or (prepare_to_imply(request, name.directory, NULL) if kind.format == S_IFDIR else wire.STATUS_OK)
        or begin_directory_change(name.directory, &directory)
    )
    if status:
        return status
    # Making room may sync other files, which the export's other changes must not wait for behind its replay log.
    status = make_room(name.directory.key.device, True) or clear_for_change(request, name.directory, ENTRIES)
    if status:
        status = require_creation(&name, &request.credential) or status
    else:
        # An unchecked OPEN can simply be done again.
        if opening == NULL or opening.how != wire.CREATE_HOW_UNCHECKED:
            log_creation(request, &name, kind.format, &given.new)
        status = end_logged(request, create_file(&name, kind, &given.new, &request.credential, &change.created))
        end_own_change(name.directory)
    if status == wire.STATUS_OK and opening != NULL:
        reserve_created(&request.compound, opening)
    request.compound.has_file_status = False
    if end_entry_change(request, &directory, status):
        return status
    # Other kinds have no sync of their own, so the directory's is quicker where it covers all that was done.
    if kind.format in (S_IFREG, S_IFDIR) or sets_more_than_mode(&given.new):
        note_unsynced(change, change.created)
    note_own_change(change.created)
    mind_subdirectory(request, name.directory, change.created, True)
    note_name(&request.compound.current, text, &change.created.key)
    return WAIT_FOR_SYNC


cdef int describe_kind(const CreateArguments* arguments, NewFile* kind) noexcept nogil:
    kind[0] = NewFile(formats[arguments.type], 0, Bytes(NULL, 0), False)
    if kind.format == S_IFLNK:
        kind.link_text = arguments.link_text
        if not kind.link_text.length or memchr(kind.link_text.data, 0, kind.link_text.length):
            return wire.STATUS_INVAL
    elif kind.format in (S_IFBLK, S_IFCHR):
        if arguments.major >= MAJORS or arguments.minor >= MINORS:
            return wire.STATUS_INVAL
        kind.device = makedev(arguments.major, arguments.minor)
    return wire.STATUS_OK if kind.format else wire.STATUS_BADTYPE


cdef int run_create(Request* request, Worker* worker) noexcept nogil:
    cdef CreateArguments* arguments = &arguments_of(request).create
    cdef Compound* compound = &request.compound
    cdef NewFile kind
    if not compound.change.is_made:
        if worker.place != CHANGE_POOL:
            return move_to_change_pool(request, True)
        if not arguments.attributes.fault and arguments.attributes.new.size >= 0:
            arguments.attributes.fault = wire.STATUS_INVAL
        return describe_kind(arguments, &kind) or create_in_current(
            request, arguments.name, &kind, &arguments.attributes, NULL
        )
    put_change_info(&request.reply, &compound.change.directories[0])
    put_mask(&request.reply, &arguments.attributes.mask)
    return compound.change.status or enter_filehandle(
        request, Filehandle(compound.current.export, hold_file(compound.change.created), NULL)
    )


CREATE = native_operation(run_create, decode_create)
