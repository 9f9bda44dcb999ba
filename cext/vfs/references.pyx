"""The front end's reference to a file or a pseudo directory.

Methods marked as waiting belong on a pool thread; the others never touch the disk.
"""

import os

from fusionpy.xdr.status import NfsError

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t, uint8_t
from posix.fcntl cimport O_RDONLY
from posix.stat cimport S_IFDIR
from posix.unistd cimport R_OK, W_OK

cimport wire
from fusionpy._native.state.conflicts cimport Conditions, present_conditions
from fusionpy._native.state.files cimport begin_unlink, end_unlink
from fusionpy._native.state.model cimport READING, WRITE_LEASE, WRITING, Direction, FileKey, release_file
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, get_opaque
from fusionpy._native.support.linux cimport NANOSECONDS, monotonic_now, pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.vfs.access cimport Attempt, begin_io, end_io, require_data_access, require_mode
from fusionpy._native.vfs.change_attribute cimport change_of
from fusionpy._native.vfs.credentials cimport Caller, act_as_server
from fusionpy._native.vfs.durability cimport sync_attributes, sync_or_force_log
from fusionpy._native.vfs.exports cimport Export, is_absent, owner_of, root_of
from fusionpy._native.vfs.files cimport FileStatus, note_contention, read_file_status, read_status, reopen_beside_lease
from fusionpy._native.vfs.handles cimport put_file_handle
from fusionpy._native.vfs.names cimport check_name, file_of, is_hidden, look_up
from fusionpy._native.vfs.permissions cimport require_change
from fusionpy._native.vfs.snapshots.browsing cimport enter_snapshots, look_up_in_snapshot
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot


cdef int raise_unless_ok(int status) except -1:
    """A step that is `blocked` where no upcall can follow has the client try again."""
    if status:
        raise NfsError(status if status > 0 else wire.STATUS_DELAY)
    return 0


cdef FileRef wrap_filehandle(Filehandle owned):
    cdef FileRef wrapper = FileRef.__new__(FileRef)
    wrapper.target, wrapper.tree = owned, owner_of(owned.export, owned.node)
    return wrapper


cdef File* file_in(FileRef wrapper) except NULL:
    if wrapper.target.file == NULL:
        raise NfsError(wire.STATUS_STALE if wrapper.target.node == NULL else wire.STATUS_ROFS)
    return wrapper.target.file


cdef const Export* export_in(FileRef wrapper) except NULL:
    """A state's file has none once its export has been removed."""
    if file_in(wrapper) and wrapper.target.export == NULL:
        raise NfsError(wire.STATUS_STALE)
    return wrapper.target.export


@cython.final
@cython.freelist(64)
@cython.no_gc
cdef class FileRef:
    def __dealloc__(self):
        release_file(self.target.file)

    def __hash__(self):
        return self.identity

    def __eq__(self, other):
        return isinstance(other, FileRef) and self.identity == other.identity

    @property
    def identity(self):
        """Equal for two references exactly when they are one file, while either is held."""
        return <size_t>self.target.file or <size_t>self.target.node

    @property
    def key(self):
        """Names the file whichever export reaches it, even after nothing holds it."""
        cdef const FileKey* key = &file_in(self).key
        return key.device, key.bytes[:key.length]

    @property
    def volume(self):
        """Its device number."""
        return file_in(self).key.device

    @property
    def inode(self):
        return file_in(self).inode

    @property
    def handle(self):
        cdef uint8_t storage[4 + wire.NFS_MAX_HANDLE]
        cdef Cursor out = cursor_over(storage, sizeof(storage))
        put_file_handle(&out, export_in(self).id, &file_in(self).key)
        out = cursor_over(storage, out.at)
        cdef Bytes handle = get_opaque(&out, wire.NFS_MAX_HANDLE)
        return handle.data[:handle.length]

    @property
    def export_root(self):
        return wrap_filehandle(root_of(export_in(self)))

    @property
    def format(self):
        return S_IFDIR if self.target.file == NULL else self.target.file.format

    @property
    def export_id(self):
        return 0 if self.target.export == NULL else self.target.export.id

    @property
    def is_absent(self):
        return is_absent(&self.target)

    @property
    def is_in_snapshot(self):
        return is_in_snapshot(self.target.file)

    @property
    def descriptor(self):
        return file_in(self).path_descriptor

    @property
    def path(self):
        """Names this very file, even a symlink, for system calls that refuse an O_PATH descriptor."""
        return f"/proc/self/fd/{file_in(self).path_descriptor}"

    @property
    def is_open(self):
        """Whether a client has it open, or delegated."""
        return atomic_get(&file_in(self).is_open) != 0

    def check_name(self, bytes name not None):
        """Raise unless a client may use the name in this directory."""
        cdef Bytes text = Bytes(<const unsigned char*>name, len(name))
        raise_unless_ok(check_name(text))
        if self.target.file != NULL and is_hidden(self.target.file, self.target.export, text):
            raise NfsError(wire.STATUS_ACCESS)

    def change(self):
        cdef FileStatus status
        raise_unless_ok(read_status(file_in(self).path_descriptor, &status))
        return change_of(&status)

    def ownership(self):
        """Its uid, gid and mode, as clients see them."""
        cdef FileStatus status
        raise_unless_ok(read_file_status(file_in(self), &status))
        return status.stat.st_uid, status.stat.st_gid, status.stat.st_mode

    def note_contention(self, int seconds, bint among_readers):
        """It is not delegated for so long: for writing, or at all."""
        note_contention(file_in(self), monotonic_now() + seconds * <int64_t>NANOSECONDS, among_readers)

    def share_leased(self):
        """A new descriptor of the description that has the file's write lease, or None if it has no such lease."""
        cdef File* file = file_in(self)
        with nogil:
            pthread_mutex_lock(&file.lease_lock)
        try:
            return os.dup(file.writer) if file.lease == WRITE_LEASE else None
        finally:
            pthread_mutex_unlock(&file.lease_lock)

    def reopen(self):
        """Waits. A new descriptor for reading, which breaks no lease of the server's own."""
        cdef File* file = file_in(self)
        with nogil:
            descriptor = reopen_beside_lease(file, O_RDONLY)
        if descriptor < 0:
            PyErr_SetFromErrno(OSError)
        return descriptor

    def count_unrecorded_losses(self, int growth):
        atomic_add(&file_in(self).unrecorded_losses, growth)

    def begin_unlink(self):
        """Waits. Return whether a client may have it open. Until `end_unlink` none removes or newly opens it."""
        cdef File* file = file_in(self)
        cdef Conditions conditions
        with nogil:
            pthread_mutex_lock(&file.change_lock)
            conditions = present_conditions()
            is_wanted = begin_unlink(file, &conditions)
        return is_wanted

    def end_unlink(self):
        cdef File* file = file_in(self)
        cdef FileStatus status
        # This notes whether it has a name left.
        read_file_status(file, &status)
        end_unlink(file)
        pthread_mutex_unlock(&file.change_lock)

    def set_hidden_links(self, int count):
        """Links that the server made for itself, which clients' link counts leave out."""
        atomic_set(&file_in(self).hidden_links, count)

    def look_up(self, bytes name not None, Caller caller not None):
        """Waits."""
        cdef FileStatus status
        cdef Attempt attempt = Attempt(file_in(self), &status, &caller.credential)
        cdef Bytes text = Bytes(<const unsigned char*>name, len(name))
        cdef File* child
        with nogil:
            outcome = read_file_status(attempt.file, &status)
            if is_in_snapshot(attempt.file):
                outcome = outcome or look_up_in_snapshot(self.target.export, &attempt, text, True, &child)
            else:
                outcome = outcome or look_up(&attempt, text, True, &child)
            act_as_server()
        raise_unless_ok(outcome)
        return wrap_filehandle(Filehandle(self.target.export, child, NULL))

    def snapshots(self):
        """Waits. This directory's `.snapshot`."""
        cdef Filehandle directory = Filehandle(self.target.export, file_in(self), NULL)
        cdef File* child
        with nogil:
            outcome = enter_snapshots(&directory, True, &child)
            act_as_server()
        raise_unless_ok(outcome)
        return wrap_filehandle(Filehandle(directory.export, child, NULL))

    def adopt_neighbour(self, int descriptor):
        """Waits. The reference for an open file of the same export. The descriptor stays open."""
        cdef File* neighbour = file_in(self)
        cdef int path_descriptor = os.open(f"/proc/self/fd/{descriptor}", os.O_PATH)
        cdef File* file
        with nogil:
            outcome = file_of(path_descriptor, neighbour, True, &file)
            act_as_server()
        raise_unless_ok(outcome)
        return wrap_filehandle(Filehandle(self.target.export, file, NULL))

    def require_read(self, Caller caller not None):
        """Waits."""
        cdef FileStatus status
        cdef Attempt attempt = Attempt(file_in(self), &status, &caller.credential)
        with nogil:
            outcome = read_file_status(attempt.file, &status) or require_mode(&attempt, R_OK)
            act_as_server()
        raise_unless_ok(outcome)

    def require_write(self, Caller caller not None):
        """Waits. Foresees the kernel's refusal of a change."""
        cdef FileStatus status
        cdef Attempt attempt = Attempt(file_in(self), &status, &caller.credential)
        with nogil:
            outcome = read_file_status(attempt.file, &status) or require_change(&attempt, W_OK)
            act_as_server()
        raise_unless_ok(outcome)

    def require_io(self, Caller caller not None, bint writing, bint has_open):
        """Waits. The permission check of READ or WRITE."""
        cdef FileStatus status
        cdef Attempt attempt = Attempt(file_in(self), &status, &caller.credential)
        cdef Direction direction = WRITING if writing else READING
        with nogil:
            outcome = read_file_status(attempt.file, &status) or require_data_access(&attempt, direction, has_open)
            act_as_server()
        raise_unless_ok(outcome)

    def begin_io(self, bint writing, bint has_open, Caller caller not None):
        """Waits. Checks the caller as READ or WRITE would, and lends a descriptor until `end_io`."""
        cdef FileStatus status
        cdef Attempt attempt = Attempt(file_in(self), &status, &caller.credential)
        cdef Direction direction = WRITING if writing else READING
        cdef int descriptor = -1
        with nogil:
            outcome = read_file_status(attempt.file, &status)
            outcome = outcome or begin_io(&attempt, direction, has_open, True, &descriptor)
            act_as_server()
        raise_unless_ok(outcome)
        return descriptor

    def end_io(self, bint writing):
        end_io(file_in(self), WRITING if writing else READING)

    @property
    def failed_syncs(self):
        return atomic_get(&file_in(self).syncs_failed)

    def sync(self, int64_t failed_before):
        """Waits."""
        cdef File* file = file_in(self)
        cdef int mount_descriptor = export_in(self).mount_descriptor
        with nogil:
            outcome = sync_or_force_log(file, mount_descriptor, failed_before)
            act_as_server()
        raise_unless_ok(outcome)

    def sync_attributes(self, int64_t failed_before):
        """Waits, but not for much of the file's data."""
        cdef File* file = file_in(self)
        cdef const Export* export = export_in(self)
        cdef FileStatus status
        with nogil:
            outcome = read_status(file.path_descriptor, &status)
            outcome = outcome or sync_attributes(export, file, &status, failed_before)
            act_as_server()
        raise_unless_ok(outcome)
