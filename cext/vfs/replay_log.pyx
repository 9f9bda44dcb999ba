"""An export's replay log, from which the next run of the server learns which changes of names this one has made.

A *pending* entry is stored just before a change, and a *done* one takes its place with the next write. They are an
extended attribute of a file on the same volume, so the volume's own log keeps them in order with the changes, and no
flush is added. XFS replaces an attribute that fits into the inode four times as fast as any other, so each file holds
one small *page*.

A page is its serial number, its entries and zeros. An entry has the change's id, a word of its kind and the type and
length of a kernel handle, and that handle. A done one has that of the file which it created, if any. A pending one has
that of a directory, and goes on with a trait and a name.
"""

import os

cimport cython
from libc cimport errno
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, memset, strlen
from posix.fcntl cimport O_CLOEXEC, O_CREAT, O_EXCL, O_RDONLY
from posix.stat cimport S_IFMT, S_ISREG, fchmod, struct_stat
from posix.unistd cimport close

from fusionpy._native.state.model cimport MAX_KERNEL_HANDLE
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport (
    Bytes, Cursor, cursor_over, get_opaque, get32, get64, padded, put_opaque, put_raw, put32, put64, remaining, take,
)
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    NAME_MAX, NANOSECONDS, O_NOFOLLOW, O_PATH, file_handle, monotonic_now, open_by_handle_at, openat,
    pthread_mutex_init, pthread_mutex_lock, pthread_mutex_unlock, stat_descriptor,
)
from fusionpy._native.support.table cimport Table, find, insert, open_table, remove
from fusionpy._native.vfs.credentials cimport NO_ID, act_as_server, act_with_privilege
from fusionpy._native.vfs.files cimport read_key
from fusionpy._native.vfs.replay_pages cimport read_attribute, write_attribute

cdef enum:
    # What fits into an XFS inode of 512 bytes, beside a security label.
    PAGE_BYTES = 208
    SERIAL_BYTES = 8
    ENTRY_HEAD = 12
    # They are made ahead, since a full volume takes no new file.
    FIRST_PAGES = 16
    MOST_PAGES = 4096
    PAGE_NAME_BYTES = 32
    # So that a thread can write while it acts as any caller. The directory keeps everybody out.
    PAGE_MODE = 0o666

# How much a load may write.
cdef enum Storing:
    NOTHING
    VERDICTS
    PAGES

cdef Table logs
open_table(&logs, 1 << 10)
cdef Table done_changes
open_table(&done_changes, 1 << 14)


cdef uint64_t trait_of(const FileKey* key) noexcept nogil:
    """It leaves out the device, whose number may change."""
    return xxhash(key.bytes, key.length)


cdef uint64_t trait_of_new(uint32_t format, uint32_t owner) noexcept nogil:
    """With NO_ID it may have any owner and size. Otherwise a regular file is empty."""
    return <uint64_t>format << 32 | owner


cdef void put_entry(Cursor* out, uint64_t id, Kind kind, const FileKey* key) noexcept nogil:
    put64(out, id)
    put32(out, <uint32_t>kind << 24 | (0 if key == NULL else (key.type & 0xFFFF) << 8 | key.length))
    if key != NULL:
        put_raw(out, key.bytes, key.length)


cdef Kind get_entry(Cursor* page, uint64_t* id, FileKey* key) noexcept nogil:
    id[0] = get64(page)
    cdef uint32_t word = get32(page)
    key.type, key.length = word >> 8 & 0xFFFF, min(word & 0xFF, <uint32_t>MAX_KERNEL_HANDLE)
    cdef const uint8_t* handle = take(page, key.length)
    if handle != NULL:
        memcpy(key.bytes, handle, key.length)
    return <Kind>(word >> 24)


cdef inline bint is_pending(Kind kind) noexcept nogil:
    return kind in (WILL_BE_NEW, WILL_BE_THE_FILE, WILL_NOT_BE_THE_FILE)


cdef inline Cursor after_entries(ReplayLog* log) noexcept nogil:
    return Cursor(&log.text[0], log.length, sizeof(log.text), False)


cdef int write_page(ReplayLog* log, Page* page, int descriptor, uint8_t* text, size_t length) noexcept nogil:
    """Return an errno, as most functions here do."""
    cdef Cursor head = cursor_over(text, SERIAL_BYTES)
    log.serial += 1
    page.serial = log.serial
    put64(&head, page.serial)
    # ext4 would give up the block of a shorter one, and on a full volume not get it back.
    if length < PAGE_BYTES:
        memset(text + length, 0, PAGE_BYTES - length)
    return write_attribute(descriptor, Bytes(text, max(length, <size_t>PAGE_BYTES)), &page.has_reserved_copy)


cdef int write_current(ReplayLog* log, size_t length) noexcept nogil:
    cdef int error = write_page(log, log.pages[log.current], log.descriptor, log.text, length)
    log.is_stale_on_disk = error != 0 or length != log.length
    return error


cdef int close_current(ReplayLog* log) noexcept nogil:
    if log.descriptor < 0:
        return 0
    cdef int error = write_current(log, log.length) if log.is_stale_on_disk else 0
    close(log.descriptor)
    log.descriptor = -1
    return error


cdef void release_page(Page* page) noexcept nogil:
    if atomic_add(&page.references, -1) == 0:
        free(page)


cdef int add_page(ReplayLog* log, int directory, Storing storing, int* descriptor) noexcept nogil:
    """As the server. After a success the descriptor is the caller's to close."""
    cdef char name[PAGE_NAME_BYTES]
    cdef bint is_new = storing == PAGES
    snprintf(name, sizeof(name), "%u.%zu", log.export_id, log.page_count)
    cdef Page** pages = <Page**>realloc(log.pages, (log.page_count + 1) * sizeof(Page*))
    if pages == NULL:
        return errno.ENOMEM
    log.pages = pages
    descriptor[0] = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC | (O_CREAT | O_EXCL if is_new else 0), 0)
    if descriptor[0] < 0:
        return errno.errno
    cdef Page* page = <Page*>calloc(1, sizeof(Page))
    cdef struct_stat stat
    cdef int error = 0
    # A crash may have come between the creation and the mode.
    if page == NULL or stat_descriptor(descriptor[0], &stat) or read_key(descriptor[0], 0, &page.key) or (
        storing != NOTHING and stat.st_mode & PAGE_MODE != PAGE_MODE and fchmod(descriptor[0], PAGE_MODE)
    ):
        error = errno.errno
        free(page)
        close(descriptor[0])
        return error
    page.references = 1
    log.pages[log.page_count] = page
    log.page_count += 1
    return 0


cdef int add_pages(ReplayLog* log, int directory, size_t count) noexcept nogil:
    cdef uint8_t text[PAGE_BYTES]
    cdef int descriptor, error = 0
    while log.page_count < count and not error:
        error = add_page(log, directory, PAGES, &descriptor)
        if not error:
            error = write_page(log, log.pages[log.page_count - 1], descriptor, text, SERIAL_BYTES)
            close(descriptor)
    return error


cdef inline int open_handle(int mount_descriptor, const FileKey* key, int flags) noexcept nogil:
    return open_by_handle_at(mount_descriptor, <file_handle*>&key.length, flags | O_CLOEXEC)


cdef bint grow(ReplayLog* log, const Export* export) noexcept nogil:
    if log.page_count >= MOST_PAGES or act_as_server():
        return False
    cdef int directory = open_handle(export.mount_descriptor, &log.directory, O_PATH)
    if directory < 0:
        return False
    cdef int error = add_pages(log, directory, log.page_count + 1)
    close(directory)
    return error == 0


cdef inline bint is_needed(const Page* page, int64_t now) noexcept nogil:
    return atomic_get(&page.references) > 1 or now < page.inherited_until


cdef size_t choose_page(ReplayLog* log, const Export* export) noexcept nogil:
    """One that nobody needs, or else a new one, or else the oldest."""
    cdef int64_t now = monotonic_now()
    cdef size_t step, index, oldest = log.current
    for step in range(1, log.page_count + 1):
        index = (log.current + step) % log.page_count
        if not is_needed(log.pages[index], now):
            return index
        if log.pages[index].serial < log.pages[oldest].serial:
            oldest = index
    return log.page_count - 1 if grow(log, export) else oldest


cdef int open_with_room(ReplayLog* log, const Export* export, size_t room) noexcept nogil:
    cdef int error
    if log.page_count == 0:
        return errno.ENOENT
    if log.length > SERIAL_BYTES and log.length + room > PAGE_BYTES:
        error = close_current(log)
        if error:
            atomic_set(&log.failure, error)
        log.current, log.length = choose_page(log, export), SERIAL_BYTES
        log.pages[log.current].inherited_until = 0
    if log.descriptor < 0:
        if act_with_privilege():
            return errno.EPERM
        log.descriptor = open_handle(export.mount_descriptor, &log.pages[log.current].key, O_RDONLY)
    return errno.errno if log.descriptor < 0 else 0


cdef ReplayLog* begin_entry(const Export* export, const PendingChange* change, bint can_succeed) noexcept nogil:
    """Waits, and may leave the thread as the server. Unless it returns NULL, one of the two ends is due.

    A log that cannot be written stops no change, or a full volume could never be cleared.
    """
    cdef ReplayLog* log = <ReplayLog*>find(&logs, &export.id, sizeof(export.id))
    if log == NULL:
        return NULL
    cdef const FileKey* directory = &change.name.directory.key
    cdef size_t name_length = strlen(change.name.text)
    pthread_mutex_lock(&log.lock)
    log.pending_failure = open_with_room(log, export, ENTRY_HEAD + directory.length + 12 + padded(name_length))
    cdef Cursor out = after_entries(log)
    if can_succeed and not log.pending_failure:
        put_entry(&out, change.id, change.kind, directory)
        put64(&out, change.trait)
        put_opaque(&out, change.name.text, name_length)
        log.pending_failure = write_current(log, out.at)
    return log


cdef void end_done_entry(ReplayLog* log, uint64_t id, const File* created, Hold** holds) noexcept nogil:
    """`store_entries` is due before the change's sync."""
    cdef Cursor out = after_entries(log)
    cdef Hold* hold = NULL
    if log.pending_failure:
        atomic_set(&log.failure, log.pending_failure)
    if log.descriptor >= 0:
        put_entry(&out, id, DONE, NULL if created == NULL else &created.key)
        log.length, log.is_stale_on_disk = out.at, True
        hold = <Hold*>malloc(sizeof(Hold))
    if hold != NULL:
        hold[0] = Hold(holds[0], log.pages[log.current])
        atomic_add(&hold.page.references, 1)
        holds[0] = hold
    pthread_mutex_unlock(&log.lock)


cdef void end_failed_entry(ReplayLog* log) noexcept nogil:
    """The pending entry goes at once, before another change can make it look done."""
    close_current(log)
    pthread_mutex_unlock(&log.lock)


cdef void store_entries(ReplayLog* log) noexcept nogil:
    """Waits. From now on nothing that local programs do can put the last change in doubt."""
    pthread_mutex_lock(&log.lock)
    cdef int error = close_current(log)
    pthread_mutex_unlock(&log.lock)
    if error:
        atomic_set(&log.failure, error)


cdef void release_holds(Hold** holds) noexcept nogil:
    cdef Hold* hold
    while holds[0] != NULL:
        hold, holds[0] = holds[0], holds[0].next
        release_page(hold.page)
        free(hold)


cdef bint has_done_changes() noexcept nogil:
    return atomic_get(&done_changes.size) > 0


cdef DoneChange* find_done(uint64_t id) noexcept nogil:
    """It lasts until the server stops."""
    return <DoneChange*>find(&done_changes, &id, sizeof(id))


cdef bint is_as_new(const struct_stat* stat, uint64_t trait) noexcept nogil:
    cdef uint32_t format = stat.st_mode & S_IFMT
    if trait == trait_of_new(format, NO_ID):
        return True
    return trait == trait_of_new(format, stat.st_uid) and not (S_ISREG(stat.st_mode) and stat.st_size)


cdef int examine_name(int mount_descriptor, Bytes text, FileKey* key, struct_stat* stat) noexcept nogil:
    """`key` is the directory's, and after a success the file's."""
    cdef char name[NAME_MAX + 1]
    memcpy(name, text.data, text.length)
    name[text.length] = 0
    cdef int directory = open_handle(mount_descriptor, key, O_PATH)
    if directory < 0:
        return errno.ENOENT if errno.errno in (errno.ESTALE, errno.EINVAL) else errno.errno
    cdef int file = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)
    cdef int error = errno.errno if file < 0 or stat_descriptor(file, stat) or read_key(file, 0, key) else 0
    close(directory)
    if file >= 0:
        close(file)
    return error


cdef int settle(int mount_descriptor, Cursor* page, uint64_t id, Kind kind, FileKey* key, Cursor* out) noexcept nogil:
    """Put a done entry for a pending one, if its name shows that. No client has changed the name since."""
    cdef struct_stat stat
    cdef uint64_t trait = get64(page)
    cdef Bytes name = get_opaque(page, NAME_MAX)
    cdef int error = examine_name(mount_descriptor, name, key, &stat)
    if page.failed or error not in (0, errno.ENOENT):
        return 0 if page.failed else error
    cdef bint is_the_file = not error and trait_of(key) == trait
    if kind == WILL_BE_NEW and not error and is_as_new(&stat, trait):
        put_entry(out, id, UNFINISHED, key)
    elif kind == (WILL_BE_THE_FILE if is_the_file else WILL_NOT_BE_THE_FILE):
        put_entry(out, id, DONE, NULL)
    return 0


cdef int inherit_entries(Cursor page, int64_t until, DoneChange** owned) noexcept nogil:
    cdef DoneChange* done
    while remaining(&page):
        done = <DoneChange*>calloc(1, sizeof(DoneChange))
        if done == NULL:
            return errno.ENOMEM
        done.is_unfinished = get_entry(&page, &done.id, &done.created) == UNFINISHED
        done.kept_until = until
        if insert(&done_changes, &done.entry, &done.id, sizeof(done.id)) == &done.entry:
            done.next, owned[0] = owned[0], done
        else:
            free(done)
    return 0


cdef int inherit_page(ReplayLog* log, int descriptor, int64_t until, bint stores, DoneChange** owned) noexcept nogil:
    """Of the one added last. A verdict is stored at once, since after another crash the name could mislead."""
    cdef Page* page = log.pages[log.page_count - 1]
    cdef uint8_t text[LARGEST_PAGE]
    cdef uint8_t settled[LARGEST_PAGE]
    cdef Cursor found = cursor_over(text, sizeof(text))
    cdef Cursor out = Cursor(&settled[0], SERIAL_BYTES, sizeof(settled), False)
    cdef uint64_t id
    cdef FileKey key
    cdef Kind kind = DONE
    cdef int error = read_attribute(descriptor, &found, &page.has_reserved_copy)
    page.serial = get64(&found)
    log.serial = max(log.serial, page.serial)
    while remaining(&found) and not (error or found.failed) and kind in (DONE, UNFINISHED):
        kind = get_entry(&found, &id, &key)
        if is_pending(kind):
            error = settle(descriptor, &found, id, kind, &key, &out)
        elif kind in (DONE, UNFINISHED) and not found.failed:
            put_entry(&out, id, kind, &key)
    if error:
        return error
    # On a read-only volume this fails, but nothing can change there.
    if stores and is_pending(kind):
        write_page(log, page, descriptor, settled, out.at)
    if out.at > SERIAL_BYTES:
        page.inherited_until = until
    return inherit_entries(Cursor(&settled[0], SERIAL_BYTES, out.at, False), until, owned)


cdef void drop_pages(ReplayLog* log) noexcept nogil:
    close_current(log)
    for index in range(log.page_count):
        release_page(log.pages[index])
    log.page_count = log.current = 0


cdef int load_pages(ReplayLog* log, int directory, int64_t until, Storing storing, DoneChange** owned) noexcept nogil:
    cdef int descriptor
    cdef int error = errno.errno if read_key(directory, 0, &log.directory) else 0
    drop_pages(log)
    while not error:
        error = add_page(log, directory, NOTHING if storing == NOTHING else VERDICTS, &descriptor)
        if not error:
            error = inherit_page(log, descriptor, until, storing != NOTHING, owned)
            close(descriptor)
    # As if full, so that the first change chooses a page.
    log.length, log.is_stale_on_disk = PAGE_BYTES, False
    if error != errno.ENOENT or storing == NOTHING:
        drop_pages(log)
        return 0 if error == errno.ENOENT else error
    return add_pages(log, directory, FIRST_PAGES) if storing == PAGES else 0


@cython.final
cdef class ExportLog:
    """The changes of this export wait from its creation until `open`, and are then entered until `close`."""

    cdef ReplayLog log
    cdef DoneChange* inherited
    # Until then the thread that made it has the lock.
    cdef bint is_open

    def __cinit__(self, uint32_t export_id):
        self.log.export_id, self.log.descriptor = export_id, -1
        # ext4 would let equal pages of two exports share a block.
        self.log.serial = export_id
        pthread_mutex_init(&self.log.lock, NULL)
        pthread_mutex_lock(&self.log.lock)
        insert(&logs, &self.log.entry, &self.log.export_id, sizeof(export_id))

    cdef take_up(self, int directory, int64_t seconds_kept, Storing storing):
        cdef int64_t until = monotonic_now() + seconds_kept * NANOSECONDS
        cdef int error
        with nogil:
            if self.is_open:
                pthread_mutex_lock(&self.log.lock)
            error = load_pages(&self.log, directory, until, storing, &self.inherited)
            if self.is_open:
                pthread_mutex_unlock(&self.log.lock)
        if error:
            raise OSError(error, os.strerror(error))

    def read(self, int directory, int64_t seconds_kept):
        """Waits, but not for a frozen volume. Learn which changes were made. `load` is due."""
        self.take_up(directory, seconds_kept, NOTHING)

    def load(self, int directory, int64_t seconds_kept, bint will_write):
        """Waits. Take up the pages in a directory that is the server's alone, in place of any others."""
        self.take_up(directory, seconds_kept, PAGES if will_write else VERDICTS)

    def open(self, loading):
        """A done callback for the future of `load`. Call it on the thread that made the log."""
        if not self.is_open:
            self.is_open = True
            pthread_mutex_unlock(&self.log.lock)

    def take_failure(self):
        """The errno with which a change has gone without its entry since the last time, or 0."""
        cdef int64_t failure = atomic_get(&self.log.failure)
        atomic_set(&self.log.failure, 0)
        return failure

    def close(self):
        """Call once, after the threads have stopped. Return whether a call may yet be sent again."""
        cdef DoneChange* done
        cdef bint has_needed = False
        remove(&logs, &self.log.entry)
        for index in range(self.log.page_count):
            has_needed |= is_needed(self.log.pages[index], monotonic_now())
        drop_pages(&self.log)
        free(self.log.pages)
        while self.inherited != NULL:
            done, self.inherited = self.inherited, self.inherited.next
            remove(&done_changes, &done.entry)
            free(done)
        return has_needed
