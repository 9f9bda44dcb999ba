"""READDIR. A cookie is the file system's own offset, so it holds across changes and restarts."""

from libc.stdint cimport INT64_MAX, uint8_t, uint32_t, uint64_t
from libc.stdio cimport SEEK_SET
from libc.string cimport strcmp, strlen
from posix.fcntl cimport O_DIRECTORY, O_RDONLY
from posix.stat cimport S_IFDIR, struct_stat
from posix.unistd cimport R_OK, X_OK, close, lseek

cimport wire
from fusionpy._native.nfs4.arguments cimport ReaddirArguments, arguments_of, decode_readdir
from fusionpy._native.nfs4.attributes cimport (
    AttributeSource, addresses_for, describe_node, put_attributes, put_read_error, read_space, require_addresses,
)
from fusionpy._native.nfs4.context cimport examine_current, format_of, native_operation
from fusionpy._native.nfs4.failed_volumes cimport has_shut_down
from fusionpy._native.nfs4.homes cimport make_home_on_visit
from fusionpy._native.nfs4.implied cimport imply, own_delegation, prepare_to_imply
from fusionpy._native.nfs4.masks cimport MASK_WORDS, Mask, has, leave_out, mask_of, narrow_mask, overlaps, support_in
from fusionpy._native.nfs4.owners cimport Naming, ask_for_names, naming_for
from fusionpy._native.nfs4.policy cimport options_for
from fusionpy._native.nfs4.visibility cimport EXPORT_ROOT, PSEUDO_DIRECTORY, Sight, ask_about_mount, sight_of
from fusionpy._native.observe.audit.known_names cimport note_name
from fusionpy._native.rpc.model cimport MEDIUM_IO, Request
from fusionpy._native.rpc.requests cimport reserve_reply
from fusionpy._native.state.model cimport File, FileKey, State, release_file
from fusionpy._native.state.stateids cimport release_state
from fusionpy._native.support.cache cimport (
    CACHE_VALUE_BYTES, Cache, CacheKey, cache_expect, cache_get, cache_put, open_cache,
)
from fusionpy._native.support.cursor cimport Bytes, Cursor, put_opaque, put32, put64, remaining, rewind
from fusionpy._native.support.jobs cimport METADATA_POOL, Worker
from fusionpy._native.support.linux cimport (
    AT_SYMLINK_NOFOLLOW, CLOCK_REALTIME_COARSE, DT_DIR, DT_REG, DT_UNKNOWN, DTTOIF, NAME_MAX, dirent64, fstatat,
    getdents64, read_clock, struct_statvfs,
)
from fusionpy._native.support.outcomes cimport MOVE_TO_METADATA_POOL
from fusionpy._native.vfs.access cimport Attempt, require_mode
from fusionpy._native.vfs.credentials cimport act_as
from fusionpy._native.vfs.descriptors cimport open_child
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.exports cimport Export, Filehandle, Junction, Node, end_of
from fusionpy._native.vfs.files cimport (
    FileStatus, cache_key, has_settled, read_file_status, read_key, read_status, reopen,
)
from fusionpy._native.vfs.junctions cimport find_mount, find_nested
from fusionpy._native.vfs.names cimport Name, find_name, is_hidden, make_name
from fusionpy._native.vfs.snapshots.browsing cimport examine_in_snapshot
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot

cdef enum:
    # Cookies 1 and 2 are reserved (RFC 8881 section 18.23.3).
    FIRST_COOKIE = 3
    VERIFIER_BYTES = 8
    # The end of the list, and whether the directory ends there too.
    TRAILER_BYTES = 8
    # Not a status: the reply has no room for the entry.
    FULL = -100
    # What a cache has room for, after the length and the type. XFS needs 12 and ext4 8.
    LONGEST_KNOWN_HANDLE = CACHE_VALUE_BYTES - 8

cdef struct Listing:
    Cursor* out
    Mask mask
    bint needs_status
    size_t entries
    AttributeSource source
    Naming naming
    FileStatus status
    FileKey key
    struct_statvfs space
    # The client's delegation of the directory, while it implies those of the subdirectories listed. A reference.
    State* delegation

# The kernel's handles of files that were listed.
cdef Cache known_handles
open_cache(&known_handles, 1 << 16, CACHE_VALUE_BYTES)

cdef Mask no_attributes = mask_of([])
# What a directory entry tells by itself.
cdef Mask needing_status = mask_of(set(range(32 * MASK_WORDS)) - {
    wire.ATTRIBUTE_TYPE, wire.ATTRIBUTE_RDATTR_ERROR, wire.ATTRIBUTE_FILEID, wire.ATTRIBUTE_MOUNTED_ON_FILEID,
})


cdef int put_entry(Listing* listing, uint64_t cookie, const char* name, int read_error) noexcept nogil:
    cdef size_t entry_at = listing.out.at
    if read_error and not has(&listing.mask, wire.ATTRIBUTE_RDATTR_ERROR):
        return read_error
    put32(listing.out, True)
    put64(listing.out, cookie)
    put_opaque(listing.out, name, strlen(name))
    if read_error:
        put_read_error(listing.out, read_error)
    else:
        put_attributes(listing.out, &listing.mask, &listing.source)
    if listing.out.failed:
        rewind(listing.out, entry_at)
        return FULL
    listing.entries += 1
    return wire.STATUS_OK


cdef int put_node(Listing* listing, uint64_t cookie, const Node* node, const Export* export) noexcept nogil:
    """The export's root or, if that is NULL, the pseudo directory."""
    cdef AttributeSource usual = listing.source
    cdef struct_statvfs space
    cdef int status = read_space(&listing.mask, export, NULL, 0, True, &space)
    listing.source.export, listing.source.space = export, &space
    listing.source.node = node if export == NULL else export.node
    listing.source.mounted_on = listing.source.node.id
    if export == NULL:
        describe_node(node, &listing.status)
    else:
        listing.key = export.root.key
        status = status or read_file_status(export.root, &listing.status)
        status = wire.STATUS_DELAY if status and has_shut_down(export) else status
    status = put_entry(listing, cookie, node.name, status)
    listing.source = usual
    return status


cdef int put_name_alone(Listing* listing, uint64_t cookie, const Node* node) noexcept nogil:
    """For an export that needs another flavour. READDIR itself may not fail so (RFC 8881 section 18.29.4)."""
    if has(&listing.mask, wire.ATTRIBUTE_RDATTR_ERROR):
        return put_entry(listing, cookie, node.name, wire.STATUS_WRONGSEC)
    cdef Mask asked = listing.mask
    listing.mask = no_attributes
    cdef int status = put_entry(listing, cookie, node.name, wire.STATUS_OK)
    listing.mask = asked
    return status


cdef int put_referral(Listing* listing, uint64_t cookie, const Node* node) noexcept nogil:
    """Linux takes the entry's inode number from the attributes that come with the error."""
    cdef Mask asked = listing.mask
    if not has(&asked, wire.ATTRIBUTE_FS_LOCATIONS):
        if not has(&asked, wire.ATTRIBUTE_RDATTR_ERROR):
            return wire.STATUS_MOVED
        listing.source.read_error = wire.STATUS_MOVED
    narrow_mask(&listing.mask, &support_in(listing.source.minor_version).when_absent)
    cdef int status = put_node(listing, cookie, node, NULL)
    listing.mask = asked
    listing.source.read_error = wire.STATUS_OK
    return status


cdef int put_seen(
    Listing* listing, const Request* request, uint64_t cookie, const Node* node, Sight sight
) noexcept nogil:
    if node.is_referral:
        return put_referral(listing, cookie, node)
    if sight == PSEUDO_DIRECTORY:
        return put_node(listing, cookie, node, NULL)
    if options_for(request, node.export) == NULL:
        return put_name_alone(listing, cookie, node)
    return put_node(listing, cookie, node, node.export)


cdef int list_pseudo_directory(Listing* listing, const Request* request, uint64_t after) noexcept nogil:
    """Cookies count only what the client sees, so that no gap tells of a hidden export."""
    cdef const Node* directory = request.compound.current.node
    cdef const Node* node = directory + 1
    cdef uint64_t cookie = FIRST_COOKIE - 1
    cdef int status = wire.STATUS_OK
    cdef Sight sight
    while status == wire.STATUS_OK and node != end_of(directory):
        sight = sight_of(request, node)
        if sight in (PSEUDO_DIRECTORY, EXPORT_ROOT):
            cookie += 1
            status = put_seen(listing, request, cookie, node, sight) if cookie > after else wire.STATUS_OK
        node = end_of(node)
    return status


cdef int put_junction(
    Listing* listing, const Request* request, int directory, const dirent64* entry, const Junction* junction
) noexcept nogil:
    cdef Sight sight = sight_of(request, junction.node)
    cdef Node node = junction.node[0]
    if sight not in (PSEUDO_DIRECTORY, EXPORT_ROOT):
        return wire.STATUS_OK
    # Like any other entry's, its attributes are only for those who may search the directory.
    if listing.needs_status and fstatat(directory, b".", &listing.status.stat, AT_SYMLINK_NOFOLLOW):
        return put_entry(listing, entry.d_off, entry.d_name, last_status())
    # A local program may have renamed it.
    node.name = <char*>&entry.d_name[0]
    return put_seen(listing, request, entry.d_off, &node, sight) or act_as(&request.credential)


cdef bint recall_entry(Listing* listing, int directory, const dirent64* entry) noexcept nogil:
    """One system call instead of four. Not for directories, where a stat could hang in another file system."""
    cdef struct_stat* stat = &listing.status.stat
    cdef uint64_t device = listing.source.export.root.key.device
    cache_expect(&known_handles, CacheKey(device, entry.d_ino, 0, 0))
    if entry.d_type != DT_REG or fstatat(directory, entry.d_name, stat, AT_SYMLINK_NOFOLLOW):
        return False
    if stat.st_ino != entry.d_ino or stat.st_dev != device:
        return False
    if not has(&listing.mask, wire.ATTRIBUTE_FILEHANDLE):
        return True
    return cache_get(&known_handles, cache_key(&listing.status, 0), &listing.key.length)


cdef int examine_entry(Listing* listing, int directory, const dirent64* entry) noexcept nogil:
    """Through a descriptor, so that the handle and the attributes are one file's even under a rename."""
    cdef int descriptor
    if not listing.needs_status and entry.d_type != DT_UNKNOWN:
        listing.status.stat.st_mode = DTTOIF(entry.d_type)
        listing.status.stat.st_ino = entry.d_ino
        return wire.STATUS_OK
    listing.status.taken_at = read_clock(CLOCK_REALTIME_COARSE)
    if recall_entry(listing, directory, entry):
        return wire.STATUS_OK
    cdef int status = open_child(directory, entry.d_name, True, &descriptor)
    if status:
        return status
    status = read_status(descriptor, &listing.status)
    if status == wire.STATUS_OK and has(&listing.mask, wire.ATTRIBUTE_FILEHANDLE):
        status = read_key(descriptor, 0, &listing.key)
        if status == wire.STATUS_OK and listing.key.length <= LONGEST_KNOWN_HANDLE and has_settled(&listing.status):
            cache_put(&known_handles, cache_key(&listing.status, 0), &listing.key.length)
    close(descriptor)
    return status


cdef int imply_for_entry(Listing* listing, Request* request, Bytes text) noexcept nogil:
    cdef File* entry
    cdef Name name
    if make_name(request.compound.current.file, text, &name) or find_name(&name, True, &entry):
        return wire.STATUS_OK
    cdef int status = prepare_to_imply(request, request.compound.current.file, entry)
    if status == wire.STATUS_OK and entry.format == S_IFDIR and not imply(request, listing.delegation, entry):
        release_state(listing.delegation)
        listing.delegation = NULL
    release_file(entry)
    return status or act_as(&request.credential)


cdef int list_in_snapshot(Listing* listing, Request* request, const dirent64* entry) noexcept nogil:
    cdef const Filehandle* listed = &request.compound.current
    cdef Attempt attempt = Attempt(listed.file, &request.file_status, &request.credential)
    cdef char name[NAME_MAX + 1]
    cdef int status = examine_in_snapshot(listed, entry.d_name, name, &listing.key, &listing.status)
    if status:
        return wire.STATUS_OK if status == wire.STATUS_NOENT else status
    status = require_mode(&attempt, X_OK) if listing.needs_status else wire.STATUS_OK
    if status == wire.STATUS_OK and has(&listing.mask, wire.ATTRIBUTE_FILEHANDLE):
        note_name(listed, Bytes(<uint8_t*>&name[0], strlen(name)), &listing.key)
    listing.source.mounted_on = listing.status.stat.st_ino
    return put_entry(listing, entry.d_off, name, status)


cdef int list_entry(
    Listing* listing, Request* request, const Filehandle* listed, int directory, const dirent64* entry
) noexcept nogil:
    cdef Bytes name = Bytes(<uint8_t*>&entry.d_name[0], strlen(entry.d_name))
    cdef const Junction* junction = find_mount(listed.export, listed.file, name)
    cdef int status = wire.STATUS_OK
    if strcmp(entry.d_name, ".") == 0 or strcmp(entry.d_name, "..") == 0 or is_hidden(listed.file, listed.export, name):
        return wire.STATUS_OK
    if is_in_snapshot(listed.file):
        return list_in_snapshot(listing, request, entry)
    junction = find_nested(listed.export, entry.d_ino) if junction == NULL else junction
    if junction != NULL:
        return put_junction(listing, request, directory, entry, junction)
    if listing.delegation != NULL and entry.d_type in (DT_DIR, DT_UNKNOWN):
        status = imply_for_entry(listing, request, name)
        if status:
            return status
    status = examine_entry(listing, directory, entry)
    status = ask_about_mount(request) if status == wire.STATUS_XDEV else status
    if status == wire.STATUS_NOENT or status < 0:
        return min(status, <int>wire.STATUS_OK)
    if status == wire.STATUS_OK and has(&listing.mask, wire.ATTRIBUTE_FILEHANDLE):
        note_name(listed, name, &listing.key)
    listing.source.mounted_on = listing.status.stat.st_ino
    return put_entry(listing, entry.d_off, entry.d_name, status)


cdef int list_entries(Listing* listing, Request* request, int directory) noexcept nogil:
    cdef uint64_t storage[1024]
    cdef const dirent64* entry
    cdef ssize_t at, length
    cdef int status
    while True:
        length = getdents64(directory, storage, sizeof(storage))
        if length <= 0:
            return last_status() if length else wire.STATUS_OK
        at = 0
        while at < length:
            entry = <dirent64*>(<uint8_t*>storage + at)
            at += entry.d_reclen
            status = list_entry(listing, request, &request.compound.current, directory, entry)
            if status:
                return status


cdef int list_directory(Listing* listing, Request* request, uint64_t cookie) noexcept nogil:
    cdef Attempt attempt
    cdef const Export* export = request.compound.current.export
    cdef bint has_handles = has(&listing.mask, wire.ATTRIBUTE_FILEHANDLE)
    cdef int status = (
        examine_current(request, &attempt)
        # Anywhere else the kernel's own check is the whole of it.
        or (require_mode(&attempt, R_OK) if is_in_snapshot(attempt.file) else wire.STATUS_OK)
        or read_space(&listing.mask, export, attempt.file, request.credential.uid, True, &listing.space)
        or act_as(&request.credential)
    )
    if status:
        return status
    cdef int directory = reopen(attempt.file, O_RDONLY | O_DIRECTORY)
    if directory < 0:
        return last_status()
    listing.source.export = export
    listing.source.node = export.node
    if lseek(directory, cookie, SEEK_SET) < 0:
        status = wire.STATUS_BAD_COOKIE
    else:
        # Only an entry with a handle becomes a name in the client's cache.
        listing.delegation = own_delegation(request, attempt.file) if has_handles else NULL
        status = list_entries(listing, request, directory)
        release_state(listing.delegation)
    close(directory)
    return status


cdef int readdir(Request* request, Worker* worker) noexcept nogil:
    cdef Listing listing
    cdef Cursor* out = &request.reply
    cdef const ReaddirArguments* arguments = &arguments_of(request).readdir
    cdef uint64_t cookie = arguments.cookie
    cdef size_t room = min(arguments.most_bytes, <uint32_t>MEDIUM_IO)
    listing.mask = arguments.mask
    if overlaps(&listing.mask, &support_in(request.compound.minor_version).write_only):
        return wire.STATUS_INVAL
    if format_of(&request.compound.current) != S_IFDIR:
        return wire.STATUS_NOTDIR
    if 0 < cookie < FIRST_COOKIE or cookie > <uint64_t>INT64_MAX:
        return wire.STATUS_BAD_COOKIE
    cdef int status = (
        make_home_on_visit(request) or require_addresses(request, &listing.mask) or reserve_reply(request, worker, room)
    )
    if status or worker.place != METADATA_POOL:
        return status or MOVE_TO_METADATA_POOL
    room = min(room, remaining(out))
    if room < VERIFIER_BYTES + TRAILER_BYTES:
        return wire.STATUS_TOOSMALL

    # Only the front end can encode it.
    leave_out(&listing.mask, wire.ATTRIBUTE_ACL)
    listing.out = out
    listing.needs_status = overlaps(&listing.mask, &needing_status)
    listing.entries = 0
    listing.status.change_must_not_repeat = False
    listing.naming = naming_for(request)
    listing.source = AttributeSource(
        &listing.status, NULL, &listing.key, &listing.space, 0, request.compound.minor_version, Bytes(NULL, 0),
        &listing.naming, NULL, wire.STATUS_OK, addresses_for(request),
    )
    out.end = out.at + room - TRAILER_BYTES
    put64(out, 0)
    if request.compound.current.file == NULL:
        status = list_pseudo_directory(&listing, request, cookie)
    else:
        status = list_directory(&listing, request, cookie)
    if listing.naming.must_ask:
        return ask_for_names(request)
    if status not in (wire.STATUS_OK, FULL):
        return status
    if status == FULL and listing.entries == 0:
        return wire.STATUS_TOOSMALL
    out.end += TRAILER_BYTES
    put32(out, False)
    put32(out, status != FULL)
    return wire.STATUS_OK


READDIR = native_operation(readdir, decode_readdir)
