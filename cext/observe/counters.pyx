"""What each thread has done, for the metrics, `top` and `usage`. Each thread writes only its own counters."""

from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fusionpy._native.observe.loads cimport LoadTable, Window, add_call, add_to_origin, new_load_table
from fusionpy._native.support.atomics cimport add_to_own, atomic_get, atomic_set
from fusionpy._native.support.jobs cimport OPCODE_LIMIT
from fusionpy._native.support.linux cimport (
    pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)

cdef enum:
    BOUNDS = 15
    # Statuses come in two runs, from 0 and from 10,000.
    STATUS_RUN = 128
    SECOND_RUN_START = 10000
    # Row 0 is shared by the exports that find all others taken.
    EXPORT_ROWS = 1024
    THREAD_ROWS = 2048

# The upper bounds of a histogram's buckets, in microseconds. One more bucket has none.
BUCKET_BOUNDS = (25, 100, 250, 500, 1000, 2500, 5000, 10000, 25000, 50000, 100000, 250000, 1000000, 5000000, 30000000)
cdef int64_t nanosecond_bounds[BOUNDS]
nanosecond_bounds[:] = [bound * 1000 for bound in BUCKET_BOUNDS]

cdef struct Histogram:
    int64_t nanoseconds
    int64_t calls[BOUNDS + 1]

# Nothing but 64-bit counters, so that they can be added up as an array.
cdef struct Totals:
    Histogram durations[OPCODE_LIMIT]
    int64_t failures[2 * STATUS_RUN]
    # By export's row, by whether over RDMA, and by direction.
    int64_t moved[EXPORT_ROWS][2][2]

cdef struct ThreadCounters:
    ThreadCounters* next
    # Guards both tables. The front end takes `loads` away for each refresh of `top`, and `usage` every few seconds.
    pthread_mutex_t lock
    LoadTable* loads
    LoadTable* usage
    Totals totals

cdef ThreadCounters* all_counters = NULL
cdef pthread_mutex_t list_lock
pthread_mutex_init(&list_lock, NULL)
cdef bint has_metrics = False
# The id of the export that has each row, or 0. A row is taken under `list_lock`, and kept until the server stops.
cdef int64_t row_owners[EXPORT_ROWS]


cdef ThreadCounters* open_counters() noexcept nogil:
    global all_counters
    cdef ThreadCounters* own = <ThreadCounters*>calloc(1, sizeof(ThreadCounters))
    if own != NULL:
        pthread_mutex_init(&own.lock, NULL)
        pthread_mutex_lock(&list_lock)
        own.next, all_counters = all_counters, own
        pthread_mutex_unlock(&list_lock)
    return own


cdef inline ThreadCounters* counters_of(Worker* worker) noexcept nogil:
    if worker.counters == NULL:
        worker.counters = open_counters()
    return <ThreadCounters*>worker.counters


cdef size_t row_of(uint32_t export_id) noexcept nogil:
    cdef size_t step, row
    for step in range(EXPORT_ROWS - 1 if export_id else 0):
        row = 1 + (export_id + step) % (EXPORT_ROWS - 1)
        if not atomic_get(&row_owners[row]):
            pthread_mutex_lock(&list_lock)
            if not atomic_get(&row_owners[row]):
                atomic_set(&row_owners[row], export_id)
            pthread_mutex_unlock(&list_lock)
        if atomic_get(&row_owners[row]) == export_id:
            return row
    return 0


cdef void count_moved(Worker* worker, uint32_t export_id, bint is_rdma, int direction, uint32_t amount) noexcept nogil:
    cdef ThreadCounters* own = counters_of(worker)
    if own != NULL:
        add_to_own(&own.totals.moved[row_of(export_id)][is_rdma != 0][direction], amount)


cdef void count_status(Worker* worker, int status) noexcept nogil:
    cdef ThreadCounters* own = counters_of(worker)
    cdef size_t run = STATUS_RUN if status >= SECOND_RUN_START else 0
    if own != NULL:
        add_to_own(&own.totals.failures[run + status % SECOND_RUN_START % STATUS_RUN], 1)


cdef void count_call(Worker* worker, uint32_t opcode, int64_t nanoseconds) noexcept nogil:
    cdef ThreadCounters* own = counters_of(worker)
    cdef size_t bucket = 0
    if own == NULL:
        return
    cdef Histogram* histogram = &own.totals.durations[opcode if opcode < OPCODE_LIMIT else 0]
    while bucket < BOUNDS and nanoseconds > nanosecond_bounds[bucket]:
        bucket += 1
    add_to_own(&histogram.calls[bucket], 1)
    add_to_own(&histogram.nanoseconds, nanoseconds)


cdef void count_usage(Worker* worker, const Origin* origin, const Load* load) noexcept nogil:
    cdef ThreadCounters* own = counters_of(worker)
    if own == NULL:
        return
    pthread_mutex_lock(&own.lock)
    if own.usage == NULL:
        own.usage = new_load_table(THREAD_ROWS, 0)
    if own.usage != NULL:
        add_to_origin(own.usage, origin, load)
    pthread_mutex_unlock(&own.lock)


cdef void count_load(Worker* worker, const Origin* origin, Bytes handle, const Load* load) noexcept nogil:
    cdef ThreadCounters* own = counters_of(worker)
    if own == NULL:
        return
    pthread_mutex_lock(&own.lock)
    # Asked again under the lock, so that nothing is left behind after the last collection.
    if own.loads == NULL and atomic_get(&is_watched):
        own.loads = new_load_table(THREAD_ROWS, THREAD_ROWS)
    if own.loads != NULL:
        add_call(own.loads, origin, handle, load)
    pthread_mutex_unlock(&own.lock)


cdef ThreadCounters* first_counters() noexcept nogil:
    """Threads are added only in front, so the list from here on needs no lock."""
    pthread_mutex_lock(&list_lock)
    cdef ThreadCounters* first = all_counters
    pthread_mutex_unlock(&list_lock)
    return first


def start(bint with_metrics):
    global has_metrics
    has_metrics = with_metrics
    set_watched(False)


def stop():
    """Call after the threads have stopped."""
    global all_counters
    cdef ThreadCounters* own
    while all_counters != NULL:
        own, all_counters = all_counters, all_counters.next
        free(own.loads)
        free(own.usage)
        free(own)
    front_end.counters = NULL
    memset(row_owners, 0, sizeof(row_owners))


def set_watched(bint watched):
    atomic_set(&is_watched, watched)
    atomic_set(&is_kept, watched or has_metrics)


cdef void hand_over(ThreadCounters* own, LoadTable** table, windows):
    cdef LoadTable* taken
    cdef Window window
    pthread_mutex_lock(&own.lock)
    taken, table[0] = table[0], NULL
    pthread_mutex_unlock(&own.lock)
    if taken != NULL:
        for window in windows:
            window.add(taken)
        free(taken)


def collect(windows):
    """Add to each window what the threads have counted for `top` since the last call."""
    cdef ThreadCounters* own = first_counters()
    while own != NULL:
        hand_over(own, &own.loads, windows)
        own = own.next


def collect_usage():
    """A window of what the threads have counted for `usage` since the last call."""
    cdef ThreadCounters* own = first_counters()
    window = Window()
    while own != NULL:
        hand_over(own, &own.usage, (window,))
        own = own.next
    return window


cdef void add_up(Totals* sums) noexcept nogil:
    cdef ThreadCounters* own = first_counters()
    cdef size_t index
    while own != NULL:
        for index in range(<size_t>(sizeof(Totals) // sizeof(int64_t))):
            (<int64_t*>sums)[index] += atomic_get(<int64_t*>&own.totals + index)
        own = own.next


cdef class Summary:
    """All threads' counters, added up."""

    cdef Totals sums

    def __cinit__(self):
        add_up(&self.sums)

    def durations(self, uint32_t opcode):
        """The calls in each bucket, and their nanoseconds in all. Calls with no known operation have opcode 0."""
        if opcode >= OPCODE_LIMIT:
            raise ValueError(f"opcode {opcode} is out of range")
        return self.sums.durations[opcode].calls, self.sums.durations[opcode].nanoseconds

    def failures(self):
        """By status."""
        return {
            index if index < STATUS_RUN else index - STATUS_RUN + SECOND_RUN_START: self.sums.failures[index]
            for index in range(2 * STATUS_RUN)
        }

    def moved(self, uint32_t export_id, bint over_rdma):
        """The bytes read and written, or None for an export that has no counters of its own."""
        cdef size_t row = row_of(export_id)
        return self.sums.moved[row][over_rdma] if row or not export_id else None


def counters():
    cdef ThreadCounters* own = first_counters()
    cdef int tables = 0
    while own != NULL:
        pthread_mutex_lock(&own.lock)
        tables += <int>(own.loads != NULL)
        pthread_mutex_unlock(&own.lock)
        own = own.next
    return {"load_tables": tables, "is_watched": atomic_get(&is_watched)}
