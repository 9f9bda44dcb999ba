"""Load by origin and by file, in tables of a fixed size. What finds no room counts only towards the total."""

from libc.stdint cimport INT64_MAX
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

from fusionpy._native.support.hashing cimport xxhash

cdef enum:
    WINDOW_ROWS = 8192
    # Longer runs are not searched, so that keys chosen to collide cost little.
    MOST_PROBES = 32


cdef uint8_t* carve_table(RowTable* table, uint8_t* memory, size_t capacity) noexcept nogil:
    table.capacity = capacity
    table.places = <uint32_t*>memory
    table.rows = <Row*>(table.places + 2 * capacity)
    return <uint8_t*>(table.rows + capacity)


cdef LoadTable* new_load_table(size_t origins, size_t files) noexcept nogil:
    """Each is a number of rows: a power of two or, if only `add_to_origin` is used, no files."""
    cdef size_t size = sizeof(LoadTable) + (origins + files) * (2 * sizeof(uint32_t) + sizeof(Row))
    cdef LoadTable* loads = <LoadTable*>calloc(1, size)
    if loads != NULL:
        carve_table(&loads.by_file, carve_table(&loads.by_origin, <uint8_t*>(loads + 1), origins), files)
    return loads


cdef inline void add_load(Load* sum, const Load* load) noexcept nogil:
    sum.calls += load.calls
    sum.bytes_read += load.bytes_read
    sum.bytes_written += load.bytes_written
    sum.nanoseconds += load.nanoseconds
    # Clones move no data, so a client can make this as large as it likes.
    sum.bytes_copied += min(load.bytes_copied, INT64_MAX - sum.bytes_copied)


cdef inline bint is_row_for(const Row* row, const Origin* origin, Bytes handle) noexcept nogil:
    return (
        memcmp(&row.origin, origin, sizeof(Origin)) == 0
        and row.handle_length == handle.length
        and memcmp(row.handle, handle.data, handle.length) == 0
    )


cdef void add_to_row(RowTable* table, const Origin* origin, Bytes handle, const Load* load) noexcept nogil:
    cdef uint64_t hash = xxhash(origin, sizeof(Origin)) ^ xxhash(handle.data, handle.length)
    cdef uint32_t* place
    cdef Row* row
    cdef size_t probe
    for probe in range(MOST_PROBES):
        place = &table.places[(hash + probe) & (2 * table.capacity - 1)]
        if place[0] == 0:
            if table.length == table.capacity:
                return
            row = &table.rows[table.length]
            row.origin, row.handle_length = origin[0], handle.length
            memcpy(row.handle, handle.data, handle.length)
            table.length += 1
            place[0] = table.length
        row = &table.rows[place[0] - 1]
        if is_row_for(row, origin, handle):
            add_load(&row.load, load)
            table.last = row
            return


cdef void add_to_origin(LoadTable* loads, const Origin* origin, const Load* load) noexcept nogil:
    cdef Row* last = loads.by_origin.last
    add_load(&loads.total, load)
    if last != NULL and memcmp(&last.origin, origin, sizeof(Origin)) == 0:
        add_load(&last.load, load)
    else:
        add_to_row(&loads.by_origin, origin, Bytes(<const uint8_t*>b"", 0), load)


cdef void add_call(LoadTable* loads, const Origin* origin, Bytes handle, const Load* load) noexcept nogil:
    """`handle` is the kernel's, and has no bytes if the call used no file. A file has a row for each user."""
    cdef Origin user
    add_to_origin(loads, origin, load)
    if handle.length:
        memset(&user, 0, sizeof(user))
        user.uid, user.export_id = origin.uid, origin.export_id
        add_to_row(&loads.by_file, &user, handle, load)


cdef void add_rows(RowTable* table, const RowTable* more) noexcept nogil:
    cdef const Row* row
    for index in range(more.length):
        row = &more.rows[index]
        add_to_row(table, &row.origin, Bytes(&row.handle[0], row.handle_length), &row.load)


cdef tuple figures_of(const Load* load):
    return load.calls, load.bytes_read, load.bytes_written, load.nanoseconds, load.bytes_copied


cdef tuple describe_origin(const Row* row):
    cdef bytes address = row.origin.address[:sizeof(row.origin.address)]
    return row.origin.client_id, address, row.origin.uid, row.origin.export_id, figures_of(&row.load)


cdef tuple describe_file(const Row* row):
    return row.origin.export_id, row.handle[:row.handle_length], row.origin.uid, figures_of(&row.load)


cdef class Window:
    """The load of all threads over some time. Figures are those of a `Load`, in its order."""

    def __cinit__(self):
        self.loads = new_load_table(WINDOW_ROWS, WINDOW_ROWS)
        if self.loads == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.loads)

    cdef void add(self, const LoadTable* more) noexcept:
        add_load(&self.loads.total, &more.total)
        add_rows(&self.loads.by_origin, &more.by_origin)
        add_rows(&self.loads.by_file, &more.by_file)

    def total(self):
        return figures_of(&self.loads.total)

    def by_origin(self):
        """The client's id, its address as 16 bytes, the uid, the export's id or 0, and the figures."""
        return [describe_origin(&self.loads.by_origin.rows[index]) for index in range(self.loads.by_origin.length)]

    def by_file(self):
        """The export's id, the kernel's handle, the uid and the figures."""
        return [describe_file(&self.loads.by_file.rows[index]) for index in range(self.loads.by_file.length)]
