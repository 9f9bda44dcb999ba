"""Running totals of what is too frequent for a record each time: bytes moved, and repeats of a failure.

An aggregate belongs to a file, a caller and a client, and never to a stateid, so no choice of stateid hides anyone.
Each thread remembers the aggregates that it used last, and adds to those without a lock.
"""

from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from fusionpy._native.observe.audit.backlog cimport is_half_full
from fusionpy._native.observe.audit.events cimport TRANSFER, AuditedFile, Occasion, Who, submit, wall_clock
from fusionpy._native.observe.audit.known_names cimport are_equal, handle_in
from fusionpy._native.state.model cimport FileKey
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, put_raw
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)


cdef extern from * nogil:
    """
    #define atomic_take(place) __atomic_exchange_n(place, 0, __ATOMIC_SEQ_CST)
    """
    # Returns the value, and leaves 0.
    int64_t atomic_take(int64_t* place)

# Beyond a bound no aggregate is begun, so each use gets a record of its own.
cdef enum:
    MOST_TRANSFERS = 1 << 18
    MOST_FAILURES = 1 << 14
    MOST_IN_BUCKET = 512
    BUCKETS = 1 << 15
    RECENT = 2048
    # A sweep pauses after about this many aggregates, since replies wait while the writer describes them.
    SWEEP_STEP = 256

# Followed by the bytes of the event's principal, certificate and arguments.
cdef struct Aggregate:
    Aggregate* next
    int64_t references
    int64_t amounts[2]
    int64_t since
    # If not 0, it stands for this open, and lasts until that ends. Under its bucket's lock.
    uint64_t open_serial
    int64_t is_retired
    Event event
    FileKey current_key
    FileKey source_key

cdef struct Bucket:
    pthread_mutex_t lock
    Aggregate* first
    int64_t length

# One thread's. Each holds a reference.
cdef struct Recent:
    Recent* next
    Aggregate* aggregates[RECENT]

# Aggregates that were picked under a bucket's lock, to be reported outside it.
cdef struct Picked:
    Aggregate* aggregates[MOST_IN_BUCKET]
    size_t count

cdef Bucket* buckets = NULL
cdef int64_t transfer_count = 0
cdef int64_t failure_count = 0
cdef Recent* all_recent = NULL
cdef pthread_mutex_t recent_lock
pthread_mutex_init(&recent_lock, NULL)


cdef inline bint is_same_file(const AuditedFile* one, const AuditedFile* other) noexcept nogil:
    if one.key == NULL or other.key == NULL:
        return one.key == other.key
    return one.export_id == other.export_id and are_equal(handle_in(one.key), handle_in(other.key))


cdef inline bint is_same(const Event* one, const Event* other) noexcept nogil:
    return (
        memcmp(&one.who, &other.who, sizeof(Who)) == 0
        and one.opcode == other.opcode
        and one.status == other.status
        and one.digest == other.digest
        and is_same_file(&one.current, &other.current)
        and is_same_file(&one.source, &other.source)
        and are_equal(one.principal, other.principal)
        and are_equal(one.certificate, other.certificate)
    )


cdef inline uint64_t mix(uint64_t hash, uint64_t value) noexcept nogil:
    cdef uint64_t product = (hash ^ value) * <uint64_t>0x9E3779B97F4A7C15
    return product ^ product >> 32


cdef inline uint64_t hash_of(const Event* event) noexcept nogil:
    """The same for all of a client's transfers of one file, so that CLOSE finds them together."""
    cdef Bytes handle = handle_in(event.current.key)
    return mix(xxhash(handle.data, handle.length) ^ event.digest, event.who.client_id)


cdef inline int64_t* count_for(const Event* event) noexcept nogil:
    return &transfer_count if event.opcode == TRANSFER else &failure_count


cdef inline Aggregate* hold(Aggregate* aggregate) noexcept nogil:
    atomic_add(&aggregate.references, 1)
    return aggregate


cdef inline void release(Aggregate* aggregate) noexcept nogil:
    if aggregate != NULL and atomic_add(&aggregate.references, -1) == 0:
        free(aggregate)


cdef Aggregate* search(const Bucket* bucket, const Event* event) noexcept nogil:
    cdef Aggregate* aggregate = bucket.first
    while aggregate != NULL and not is_same(&aggregate.event, event):
        aggregate = aggregate.next
    return aggregate


cdef Aggregate* find(uint64_t hash, const Event* event) noexcept nogil:
    cdef Bucket* bucket = &buckets[hash % BUCKETS]
    pthread_mutex_lock(&bucket.lock)
    cdef Aggregate* aggregate = search(bucket, event)
    if aggregate != NULL:
        hold(aggregate)
    pthread_mutex_unlock(&bucket.lock)
    return aggregate


cdef Recent* recent_of(Worker* worker) noexcept nogil:
    global all_recent
    cdef Recent* recent = <Recent*>worker.recent_aggregates
    if recent == NULL:
        worker.recent_aggregates = recent = <Recent*>calloc(1, sizeof(Recent))
        if recent != NULL:
            pthread_mutex_lock(&recent_lock)
            recent.next, all_recent = all_recent, recent
            pthread_mutex_unlock(&recent_lock)
    return recent


cdef void report(Aggregate* aggregate, Occasion occasion, bint ends_open) noexcept nogil:
    """Submit what has been counted since the last report."""
    cdef Event event = aggregate.event
    event.occasion, event.ends_open = occasion, ends_open
    event.amounts[0], event.amounts[1] = atomic_take(&aggregate.amounts[0]), atomic_take(&aggregate.amounts[1])
    event.since = atomic_get(&aggregate.since)
    atomic_set(&aggregate.since, wall_clock())
    if ends_open or event.amounts[0] or event.amounts[1]:
        submit(&event)


cdef void peek(Aggregate* aggregate) noexcept nogil:
    """Submit the same, but go on counting. The next report has the same `since`, and so shows what it replaces."""
    cdef Event event = aggregate.event
    event.occasion, event.since = Occasion.CHECKPOINT, atomic_get(&aggregate.since)
    event.amounts[0], event.amounts[1] = atomic_get(&aggregate.amounts[0]), atomic_get(&aggregate.amounts[1])
    if event.amounts[0] or event.amounts[1]:
        submit(&event)


cdef bint add_to_aggregate(Worker* worker, const Event* event, int which, int64_t amount) noexcept nogil:
    """Return whether the event has an aggregate."""
    cdef uint64_t hash = hash_of(event)
    cdef Recent* recent = recent_of(worker)
    if recent == NULL:
        return False
    cdef Aggregate** place = &recent.aggregates[mix(hash, event.who.claimed_uid) % RECENT]
    cdef Aggregate* aggregate = place[0]
    if aggregate == NULL or atomic_get(&aggregate.is_retired) or not is_same(&aggregate.event, event):
        aggregate = find(hash, event)
        if aggregate == NULL:
            return False
        release(place[0])
        place[0] = aggregate
    atomic_add(&aggregate.amounts[which], amount)
    # Its last report may have come just before the addition.
    if atomic_get(&aggregate.is_retired):
        report(aggregate, Occasion.OPERATION, False)
    return True


cdef Bytes copy_to(Cursor* storage, Bytes text) noexcept nogil:
    put_raw(storage, text.data, text.length)
    return Bytes(storage.data + storage.at - text.length, text.length)


cdef Aggregate* new_aggregate(const Event* event) noexcept nogil:
    cdef int64_t bound = MOST_TRANSFERS if event.opcode == TRANSFER else MOST_FAILURES
    if atomic_get(count_for(event)) >= bound:
        return NULL
    cdef size_t size = event.principal.length + event.certificate.length + event.arguments.length
    cdef Aggregate* aggregate = <Aggregate*>calloc(1, sizeof(Aggregate) + size)
    if aggregate == NULL:
        return NULL
    aggregate.references, aggregate.since, aggregate.event = 1, wall_clock(), event[0]
    cdef Cursor storage = cursor_over(aggregate + 1, size)
    aggregate.event.principal = copy_to(&storage, event.principal)
    aggregate.event.certificate = copy_to(&storage, event.certificate)
    aggregate.event.arguments = copy_to(&storage, event.arguments)
    aggregate.current_key = event.current.key[0]
    aggregate.event.current.key = &aggregate.current_key
    if event.source.key != NULL:
        aggregate.source_key = event.source.key[0]
        aggregate.event.source.key = &aggregate.source_key
    return aggregate


cdef void begin_aggregate(const Event* event) noexcept nogil:
    """From now on, count events like this one."""
    cdef Aggregate* new = new_aggregate(event)
    cdef Bucket* bucket = &buckets[hash_of(event) % BUCKETS]
    pthread_mutex_lock(&bucket.lock)
    cdef Aggregate* aggregate = search(bucket, event)
    if aggregate == NULL and new != NULL and bucket.length < MOST_IN_BUCKET:
        aggregate, new = new, NULL
        aggregate.next, bucket.first = bucket.first, aggregate
        atomic_add(&bucket.length, 1)
        atomic_add(count_for(event), 1)
    if aggregate != NULL and event.open_serial:
        aggregate.open_serial = event.open_serial
    pthread_mutex_unlock(&bucket.lock)
    free(new)


cdef enum Verdict:
    LEAVE
    REPORT
    RETIRE

ctypedef Verdict (*Judge)(const Aggregate* aggregate, const Event* model) noexcept nogil


cdef void pick(Bucket* bucket, Judge judge, const Event* model, Picked* picked) noexcept nogil:
    cdef Aggregate** link = &bucket.first
    cdef Aggregate* aggregate
    cdef Verdict verdict
    picked.count = 0
    pthread_mutex_lock(&bucket.lock)
    while link[0] != NULL:
        aggregate = link[0]
        verdict = judge(aggregate, model)
        if verdict != LEAVE:
            picked.aggregates[picked.count] = aggregate if verdict == RETIRE else hold(aggregate)
            picked.count += 1
        if verdict == RETIRE:
            link[0] = aggregate.next
            atomic_set(&aggregate.is_retired, True)
            atomic_add(&bucket.length, -1)
            atomic_add(count_for(&aggregate.event), -1)
        else:
            link = &aggregate.next
    pthread_mutex_unlock(&bucket.lock)


cdef bint settle(Bucket* bucket, Judge judge, const Event* model) noexcept nogil:
    """Report the aggregates that the judge picks, on the model's occasion. Return whether an open has ended."""
    cdef Picked picked
    cdef Aggregate* aggregate
    cdef bint ends_open
    cdef bint has_ended_open = False
    pick(bucket, judge, model, &picked)
    for index in range(picked.count):
        aggregate = picked.aggregates[index]
        if model.occasion == Occasion.CHECKPOINT:
            peek(aggregate)
        else:
            ends_open = model.occasion != Occasion.INTERVAL and aggregate.open_serial != 0
            has_ended_open |= ends_open
            report(aggregate, model.occasion, ends_open)
        release(aggregate)
    return has_ended_open


cdef Verdict at_close(const Aggregate* aggregate, const Event* closing) noexcept nogil:
    """The opener need not be who closes: Linux may do that as the machine.

    Other users of the client keep their own opens. Those with none may have borrowed the one that ends.
    """
    cdef const Event* event = &aggregate.event
    if event.opcode != TRANSFER or event.who.client_id != closing.who.client_id:
        return LEAVE
    if not is_same_file(&event.current, &closing.current):
        return LEAVE
    if event.who.claimed_uid == closing.who.claimed_uid and are_equal(event.principal, closing.principal):
        return RETIRE
    return RETIRE if aggregate.open_serial in (0, closing.open_serial) else LEAVE


cdef Verdict in_sweep(const Aggregate* aggregate, const Event* model) noexcept nogil:
    if model.occasion in (Occasion.INTERVAL, Occasion.CHECKPOINT):
        if atomic_get(&aggregate.amounts[0]) or atomic_get(&aggregate.amounts[1]):
            return REPORT
        return LEAVE if aggregate.open_serial or model.occasion == Occasion.CHECKPOINT else RETIRE
    cdef bint is_own = aggregate.event.who.client_id == model.who.client_id
    return RETIRE if model.occasion == Occasion.SHUTDOWN or is_own else LEAVE


cdef bint end_aggregates_at_close(const Event* closing) noexcept nogil:
    """Return whether one stood for the open."""
    return settle(&buckets[hash_of(closing) % BUCKETS], at_close, closing)


def sweep(Occasion occasion, uint64_t client_id, size_t position):
    """Report some aggregates that the occasion concerns, from `position` on, while the backlog has plenty of room.

    Return the position at which to go on, or None at the end.
    """
    cdef Event model
    cdef int64_t length, seen = 0
    model.occasion, model.who.client_id = occasion, client_id
    with nogil:
        while position < BUCKETS and seen < SWEEP_STEP and not is_half_full():
            length = atomic_get(&buckets[position].length)
            if length:
                seen += length
                settle(&buckets[position], in_sweep, &model)
            position += 1
    return position if position < BUCKETS else None


def start():
    global buckets
    buckets = <Bucket*>calloc(BUCKETS, sizeof(Bucket))
    if buckets == NULL:
        raise MemoryError
    for index in range(BUCKETS):
        pthread_mutex_init(&buckets[index].lock, NULL)


def stop():
    """Call after the threads have stopped."""
    global all_recent, buckets, transfer_count, failure_count
    cdef Recent* recent
    cdef Aggregate* aggregate
    while all_recent != NULL:
        recent, all_recent = all_recent, all_recent.next
        for index in range(RECENT):
            release(recent.aggregates[index])
        free(recent)
    for index in range(BUCKETS):
        while buckets[index].first != NULL:
            aggregate = buckets[index].first
            buckets[index].first = aggregate.next
            release(aggregate)
    free(buckets)
    buckets = NULL
    transfer_count = failure_count = 0


def counters():
    return {"audit_transfers": atomic_get(&transfer_count), "audit_failures": atomic_get(&failure_count)}
