from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.state.model cimport File, FileKey
from fusionpy._native.support.linux cimport pthread_mutex_t
from fusionpy._native.support.table cimport Entry
from fusionpy._native.vfs.exports cimport Export
from fusionpy._native.vfs.names cimport Name

cdef enum:
    # Also for a page that has only one entry, with the longest name and handle.
    LARGEST_PAGE = 512

# Of an entry. The numbers are stored.
cdef enum Kind:
    END = 0
    DONE = 1
    # A creation that was found done after a crash, perhaps without all its attributes.
    UNFINISHED = 2
    # The others are pending, and say what will be true of a name once they are done.
    WILL_BE_NEW = 3
    WILL_BE_THE_FILE = 4
    WILL_NOT_BE_THE_FILE = 5

cdef struct PendingChange:
    uint64_t id
    Kind kind
    const Name* name
    # `trait_of` the file that it names or unnames, or `trait_of_new`.
    uint64_t trait

# A change that an earlier run of the server has made.
cdef struct DoneChange:
    Entry entry
    uint64_t id
    # On the monotonic clock.
    int64_t kept_until
    int64_t is_unfinished
    # With no length, it created nothing.
    FileKey created
    DoneChange* next

cdef struct Page:
    # The log's, and one for each hold.
    int64_t references
    FileKey key
    # Of its last write.
    uint64_t serial
    int64_t inherited_until
    bint has_reserved_copy

# Keeps the page of a change from being used again, for as long as its call may be sent again.
cdef struct Hold:
    Hold* next
    Page* page

cdef struct ReplayLog:
    Entry entry
    uint32_t export_id
    # The errno with which a change last went without its entry.
    int64_t failure
    # Guards the rest. It is held from a pending entry to its outcome, so only the last one can be in doubt.
    pthread_mutex_t lock
    FileKey directory
    Page** pages
    size_t page_count
    size_t current
    uint64_t serial
    # The current page's, while a batch of changes lasts.
    int descriptor
    uint8_t text[LARGEST_PAGE]
    # Without a pending entry.
    size_t length
    bint is_stale_on_disk
    int pending_failure

cdef uint64_t trait_of(const FileKey* key) noexcept nogil
cdef uint64_t trait_of_new(uint32_t format, uint32_t owner) noexcept nogil
cdef ReplayLog* begin_entry(const Export* export, const PendingChange* change, bint can_succeed) noexcept nogil
cdef void end_done_entry(ReplayLog* log, uint64_t id, const File* created, Hold** holds) noexcept nogil
cdef void end_failed_entry(ReplayLog* log) noexcept nogil
cdef void store_entries(ReplayLog* log) noexcept nogil
cdef void release_holds(Hold** holds) noexcept nogil
cdef bint has_done_changes() noexcept nogil
cdef DoneChange* find_done(uint64_t id) noexcept nogil
