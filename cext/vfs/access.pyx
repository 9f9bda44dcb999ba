"""Asks the kernel what a caller may do, remembers its answers, and lends out descriptors for I/O."""

from libc cimport errno
from libc.stdint cimport int64_t
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, O_RDWR
from posix.unistd cimport R_OK, W_OK, X_OK, close

cimport wire
from fusionpy._native.state.conflicts cimport Conditions, Intent, check, intent_for_io, present_conditions
from fusionpy._native.state.model cimport READ_LEASE, READING, WRITING
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cache cimport Cache, CacheKey, cache_get, cache_put, open_cache
from fusionpy._native.support.linux cimport NANOSECONDS, dup3, monotonic_now, pthread_mutex_lock, pthread_mutex_unlock
from fusionpy._native.vfs.credentials cimport act_as, act_with_privilege
from fusionpy._native.vfs.descriptors cimport ask_modes
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.eviction cimport make_room
cimport fusionpy._native.vfs.files as files
from fusionpy._native.vfs.files cimport cache_key, close_counted, has_settled, reopen
from fusionpy._native.vfs.snapshots.reach cimport narrow_to_reach
from fusionpy._native.vfs.snapshots.records cimport is_in_snapshot
from fusionpy._native.vfs.volumes cimport is_read_only


cdef extern from "<linux/fs.h>" nogil:
    const unsigned long FS_IOC_GETFLAGS
    enum:
        FS_APPEND_FL

cdef extern from "<sys/ioctl.h>" nogil:
    int ioctl(int, unsigned long, ...)

cdef extern from "<unistd.h>" nogil:
    ssize_t copy_file_range(int, int64_t*, int, int64_t*, size_t, unsigned int)

# What the kernel answered for one credential, as R_OK, W_OK and X_OK bits.
cdef struct AccessEntry:
    int asked
    int allowed
    int64_t expiry

cdef Cache access_cache
open_cache(&access_cache, 1 << 16, sizeof(AccessEntry))

# Covers what moves no ctime, such as a remount.
cdef int64_t ENTRY_LIFETIME = 30 * <int64_t>NANOSECONDS


cdef int ask_kernel(const Attempt* attempt, int modes, int* allowed) noexcept nogil:
    cdef int found = 0
    cdef int status = act_as(attempt.credential) or ask_modes(attempt.file.path_descriptor, modes, &found)
    if status == wire.STATUS_OK and is_in_snapshot(attempt.file):
        status = narrow_to_reach(attempt.file, attempt.credential, &found)
    allowed[0] |= found
    return status


cdef int allowed_modes(const Attempt* attempt, int modes, int* allowed) noexcept nogil:
    """Find which of the R_OK, W_OK and X_OK bits in `modes` the caller has."""
    allowed[0] = 0
    if not has_settled(attempt.status):
        return ask_kernel(attempt, modes, allowed)

    cdef CacheKey key = cache_key(attempt.status, attempt.credential.fingerprint)
    cdef int64_t now = monotonic_now()
    cdef int64_t lifetime = ENTRY_LIFETIME
    cdef AccessEntry entry
    if is_in_snapshot(attempt.file):
        # There the answer depends on live files too, and differs between the names of one file.
        key.inode, lifetime = attempt.file.entry.hash, NANOSECONDS
    if not cache_get(&access_cache, key, &entry) or now > entry.expiry:
        entry = AccessEntry(0, 0, now + lifetime)
    cdef int unknown = modes & ~entry.asked
    cdef int status = ask_kernel(attempt, unknown, &entry.allowed) if unknown else wire.STATUS_OK
    if status:
        return status
    if unknown:
        if unknown & ~entry.allowed & W_OK and is_read_only(attempt.file.path_descriptor):
            # So that writers go on soon after a repair.
            entry.expiry = min(entry.expiry, now + NANOSECONDS)
        entry.asked |= unknown
        cache_put(&access_cache, key, &entry)
    allowed[0] = modes & entry.allowed
    return wire.STATUS_OK


cdef int require_mode(const Attempt* attempt, int mode) noexcept nogil:
    cdef int allowed
    return allowed_modes(attempt, mode, &allowed) or (wire.STATUS_OK if allowed else wire.STATUS_ACCESS)


cdef int confirm_write_refusal(const Attempt* attempt) noexcept nogil:
    """The cache's refusal may date from before the volume was made writable again."""
    cdef int allowed = 0
    if is_read_only(attempt.file.path_descriptor):
        return wire.STATUS_ROFS
    return ask_kernel(attempt, W_OK, &allowed) or (wire.STATUS_OK if allowed else wire.STATUS_ACCESS)


cdef int require_data_access(const Attempt* attempt, Direction direction, bint owner_overrides) noexcept nogil:
    """The kernel's answer, with NFS's two exceptions.

    An owner goes on using a file that it has open, as after creating it read-only. And a client must read
    a program in order to run it (RFC 8881 section 6.2.1.3.1).
    """
    if owner_overrides and attempt.status.stat.st_uid == attempt.credential.uid:
        return wire.STATUS_OK
    cdef int status = require_mode(attempt, R_OK if direction == READING else W_OK)
    if status == wire.STATUS_ACCESS and direction == READING:
        return require_mode(attempt, X_OK)
    return confirm_write_refusal(attempt) if status == wire.STATUS_ACCESS else status


cdef int require_share(const Attempt* attempt, uint32_t share, bint owner_overrides) noexcept nogil:
    cdef int status = require_data_access(attempt, WRITING, owner_overrides) if share & wire.SHARE_WRITE else 0
    return status or (require_data_access(attempt, READING, owner_overrides) if share & wire.SHARE_READ else 0)


cdef int reopen_checked(const Attempt* attempt, int flags, int* descriptor) noexcept nogil:
    cdef int status = act_as(attempt.credential)
    if status:
        return status
    descriptor[0] = reopen(attempt.file, flags)
    # Access was checked, so a refusal here is one of the two exceptions, or for reading what may only be written.
    if descriptor[0] < 0 and errno.errno == errno.EACCES and act_with_privilege() == wire.STATUS_OK:
        descriptor[0] = reopen(attempt.file, flags)
    return last_status() if descriptor[0] < 0 else wire.STATUS_OK


cdef int replace_path_descriptor(File* file, int reader) noexcept nogil:
    """Other threads may be using the number. It is replaced only once, since a second time would drop its lease."""
    pthread_mutex_lock(&file.lease_lock)
    cdef bint has_failed = not atomic_get(&file.is_readable) and dup3(reader, file.path_descriptor, O_CLOEXEC) < 0
    cdef int status = last_status() if has_failed else wire.STATUS_OK
    atomic_set(&file.is_readable, not has_failed)
    pthread_mutex_unlock(&file.lease_lock)
    return status


cdef int make_readable(const Attempt* attempt) noexcept nogil:
    """Call once the caller's access has been checked."""
    cdef File* file = attempt.file
    cdef int reader
    if atomic_get(&file.is_readable):
        return wire.STATUS_OK
    cdef int status = reopen_checked(attempt, O_RDONLY, &reader)
    if status:
        return status
    status = replace_path_descriptor(file, reader)
    close(reader)
    return status


cdef int adopt_writer(File* file, int* place, int descriptor) noexcept nogil:
    """Take over the descriptor, and return the one in the file's `place`, which is another if a thread was quicker."""
    atomic_add(&files.descriptors_open, 1)
    pthread_mutex_lock(&file.lock)
    if place[0] < 0:
        place[0] = descriptor
    cdef int shared = place[0]
    pthread_mutex_unlock(&file.lock)
    if shared != descriptor:
        close_counted(descriptor)
    return shared


cdef int open_writer(const Attempt* attempt, bint may_wait, int* shared) noexcept nogil:
    cdef File* file = attempt.file
    cdef int descriptor
    # Readable too, because under a write lease it is the only one.
    cdef int status = make_room(file.key.device, may_wait) or reopen_checked(attempt, O_RDWR, &descriptor)
    if status == wire.STATUS_OK:
        shared[0] = adopt_writer(file, &file.writer, descriptor)
    return status


cdef int begin_io(
    const Attempt* attempt, Direction direction, bint has_open, bint may_wait, int* descriptor
) noexcept nogil:
    """Check the caller and count the I/O as in flight. On success `descriptor` is good until `end_io`."""
    return (
        require_data_access(attempt, direction, has_open)
        or begin_checked_io(attempt, direction, has_open, may_wait, descriptor)
    )


cdef int count_io(File* file, Direction direction, bint has_open, int* descriptor) noexcept nogil:
    cdef int status = wire.STATUS_OK
    cdef Conditions conditions
    cdef Intent intent
    descriptor[0] = file.path_descriptor
    if direction == READING and has_open:
        atomic_add(&file.in_flight[<int>READING], 1)
        return status
    pthread_mutex_lock(&file.lock)
    if not has_open:
        conditions, intent = present_conditions(), intent_for_io(direction)
        status = check(file, &intent, &conditions)
    if status == wire.STATUS_OK:
        atomic_add(&file.in_flight[<int>direction], 1)
    if direction == WRITING:
        descriptor[0] = file.writer
    pthread_mutex_unlock(&file.lock)
    return status


cdef int begin_checked_io(
    const Attempt* attempt, Direction direction, bint has_open, bint may_wait, int* descriptor
) noexcept nogil:
    """For a caller who has passed `require_data_access`. The attempt needs no status."""
    cdef File* file = attempt.file
    cdef int status = count_io(file, direction, has_open, descriptor)
    if status:
        return status
    if direction == READING:
        status = make_readable(attempt)
    elif descriptor[0] < 0:
        status = open_writer(attempt, may_wait, descriptor)
    if status:
        end_io(file, direction)
    return status


cdef void end_io(File* file, Direction direction) noexcept nogil:
    atomic_add(&file.in_flight[<int>direction], -1)


cdef int open_for_writing(const Attempt* attempt) noexcept nogil:
    """Waits. Fails where open(2) or the first write would: a client reports a failed WRITE only at close, if at all.

    The descriptor stays with the file. One that is still delegated for reading gets none, which would break the lease.
    """
    cdef File* file = attempt.file
    cdef int flags = 0
    cdef int writer
    cdef int64_t start = 0
    cdef int status = make_readable(attempt)
    if status:
        return status
    # A descriptor that is left from before chattr +a would let anything be overwritten.
    if ioctl(file.path_descriptor, FS_IOC_GETFLAGS, &flags) == 0 and flags & FS_APPEND_FL:
        return wire.STATUS_PERM
    if atomic_get(&file.lease) == READ_LEASE:
        return wire.STATUS_OK
    status = begin_checked_io(attempt, WRITING, True, True, &writer)
    if status:
        return status
    # A swap file can be opened. An empty copy is refused as a write is, and changes nothing.
    if copy_file_range(file.path_descriptor, &start, writer, &start, 0, 0) < 0:
        status = last_status()
    end_io(file, WRITING)
    return status
