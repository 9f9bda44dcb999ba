"""Finds snapshots and their directories in an export's store, which fusionpy.snapshots.store describes.

Everything here waits, and needs privilege. Descriptors are O_PATH ones, and the caller's to close after OK.
"""

from libc.stdint cimport uint8_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtoull
from libc.string cimport memcmp, strlen
from posix.fcntl cimport O_CLOEXEC, O_DIRECTORY, O_RDONLY
from posix.stat cimport S_IFDIR, S_IRWXG, S_IRWXO, struct_stat
from posix.unistd cimport close, geteuid

cimport wire
from fusionpy._native.support.linux cimport (
    DT_DIR, O_NOATIME, O_NOFOLLOW, O_PATH, dirent64, getdents64, openat, stat_descriptor,
)
from fusionpy._native.vfs.errors cimport last_status
from fusionpy._native.vfs.snapshots.records cimport read_record

cdef enum:
    LONGEST_PATH = 64

ctypedef void (*Visitor)(int directory, const dirent64* entry, void* context) noexcept nogil

cdef struct NameSearch:
    Bytes name
    uint64_t id

cdef struct VersionSearch:
    uint64_t snapshot
    uint64_t latest
    bint is_directory

store_name = b".fusionpy-snapshots"
STORE_NAME = <bytes>store_name


cdef bint is_text(Bytes name, const char* text) noexcept nogil:
    return name.length == strlen(text) and memcmp(name.data, text, name.length) == 0


cdef int open_path(int directory, const char* path, int* descriptor) noexcept nogil:
    descriptor[0] = openat(directory, path, O_PATH | O_NOFOLLOW | O_CLOEXEC)
    return last_status() if descriptor[0] < 0 else wire.STATUS_OK


cdef int open_store(const Export* export, int* store) noexcept nogil:
    """NOENT also for one that a user of the server's host has made."""
    cdef struct_stat stat
    cdef int status = open_path(export.mount_descriptor, store_name, store)
    if status:
        return status
    if stat_descriptor(store[0], &stat) == 0 and stat.st_uid == geteuid() and stat.st_dev == export.root.key.device:
        if stat.st_mode & S_IFDIR and not stat.st_mode & (S_IRWXG | S_IRWXO):
            return wire.STATUS_OK
    close(store[0])
    return wire.STATUS_NOENT


cdef int open_list(int store, int* descriptor) noexcept nogil:
    return open_path(store, b"snapshots", descriptor)


cdef uint64_t id_in(const char* name) noexcept nogil:
    """0 for the dots."""
    return strtoull(name, NULL, 10)


cdef int read_entry(int directory, const char* name, int* descriptor, Record* record) noexcept nogil:
    """With no `descriptor`, only the record."""
    cdef int entry
    cdef int status = open_path(directory, name, &entry)
    if status:
        return status
    status = read_record(entry, record)
    if status or descriptor == NULL:
        close(entry)
    else:
        descriptor[0] = entry
    return status


cdef int open_snapshot(const Export* export, uint64_t id, Snapshot* snapshot, Record* record) noexcept nogil:
    """The record has its name and the origin of its root. STALE once it is deleted."""
    cdef char path[LONGEST_PATH]
    snapshot.export, snapshot.id = export, id
    snprintf(path, sizeof(path), "snapshots/%llu", <unsigned long long>id)
    cdef int status = open_store(export, &snapshot.store)
    if status == wire.STATUS_OK:
        status = read_entry(snapshot.store, path, NULL, record)
        if status:
            close(snapshot.store)
    return wire.STATUS_STALE if status == wire.STATUS_NOENT else status


cdef int visit_entries(int directory, const char* path, Visitor visit, void* context) noexcept nogil:
    cdef uint64_t storage[512]
    cdef const dirent64* entry
    cdef ssize_t at, length = 1
    cdef int reader = openat(directory, path, O_RDONLY | O_DIRECTORY | O_NOATIME | O_CLOEXEC)
    if reader < 0:
        return last_status()
    while length > 0:
        at, length = 0, getdents64(reader, storage, sizeof(storage))
        while at < length:
            entry = <const dirent64*>(<uint8_t*>storage + at)
            at += entry.d_reclen
            visit(reader, entry, context)
    cdef int status = last_status() if length else wire.STATUS_OK
    close(reader)
    return status


cdef void match_name(int directory, const dirent64* entry, void* context) noexcept nogil:
    cdef NameSearch* search = <NameSearch*>context
    cdef Record record
    if not search.id and id_in(entry.d_name) and read_entry(directory, entry.d_name, NULL, &record) == wire.STATUS_OK:
        search.id = id_in(entry.d_name) if is_text(search.name, record.name) else 0


cdef int find_snapshot(int listed, Bytes name, uint64_t* id) noexcept nogil:
    cdef NameSearch search = NameSearch(name, 0)
    cdef int status = visit_entries(listed, b".", match_name, &search)
    id[0] = search.id
    return status or (wire.STATUS_OK if search.id else wire.STATUS_NOENT)


cdef void match_version(int directory, const dirent64* entry, void* context) noexcept nogil:
    cdef VersionSearch* search = <VersionSearch*>context
    if search.latest < id_in(entry.d_name) <= search.snapshot:
        search.latest, search.is_directory = id_in(entry.d_name), entry.d_type == DT_DIR


cdef int open_version(const Snapshot* snapshot, const Handle* origin, int* descriptor, Record* record) noexcept nogil:
    """A directory as the snapshot has it, or NOENT."""
    cdef VersionSearch search = VersionSearch(snapshot.id, 0, False)
    cdef char path[2 * LONGEST_PATH]
    cdef size_t index
    cdef int length = snprintf(path, sizeof(path), "directories/")
    for index in range(sizeof(Handle)):
        length += snprintf(path + length, sizeof(path) - length, "%02x", (<const uint8_t*>origin)[index])
    cdef int status = visit_entries(snapshot.store, path, match_version, &search)
    if status or not search.is_directory:
        return status or wire.STATUS_NOENT
    snprintf(path + length, sizeof(path) - length, "/%llu", <unsigned long long>search.latest)
    return read_entry(snapshot.store, path, descriptor, record)
