"""The limits' rules, and a meter for each user, client and export that they apply to.

A meter holds the time at which all that was charged to it will have been paid for (the generic cell rate algorithm).
A group has no meter: its rule gives the rates of its members' meters.
"""

from types import SimpleNamespace

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

from fusionpy._native.identity.answers cimport Answer, AnswerTable, find_answer, release_answer, value_in
from fusionpy._native.support.atomics cimport atomic_add, atomic_get, atomic_set
from fusionpy._native.support.cursor cimport Cursor, cursor_over, put64
from fusionpy._native.support.hashing cimport xxhash
from fusionpy._native.support.linux cimport (
    NANOSECONDS, pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)
from fusionpy._native.support.table cimport Table
from fusionpy._native.vfs.credentials cimport NO_ID, Credential
from fusionpy._native.vfs.rules cimport Rules, find_rule, new_rules

cpdef enum Scope:
    USER
    CLIENT
    EXPORT

cdef enum:
    SCOPES = 3
    ID_BYTES = 16
    METER_SETS = 4096
    METER_WAYS = 4
    # Nanoseconds of unused allowance that a meter saves up. It covers the timers' coarseness.
    BURST = 50000000
    MOST_CALLERS = 4096

# A uid, an address or the id of an export's place in the tree, most significant byte first.
cdef struct Subject:
    uint32_t scope
    uint8_t id[ID_BYTES]

cdef struct Rule:
    Subject subject
    bint is_for_each
    # For clients, this takes the place of the subject's id: one network, which holds whom an export's rule would.
    Rules* network
    # For a second, or 0 for no limit.
    double rates[<int>RESOURCES]

cdef struct GroupRule:
    uint32_t gid
    double rates[<int>RESOURCES]

# What a meter knows of the groups of a user who has no rule of their own.
cdef struct Membership:
    bint matters
    # Those of a user in no limited group.
    double other_rates[<int>RESOURCES]
    # The rates hold for a credential with these groups, until the name service's change or the time comes.
    uint64_t groups_hash
    int64_t version
    int64_t review_at

cdef struct Meter:
    Subject subject
    int64_t generation
    double rates[<int>RESOURCES]
    int64_t paid_until[<int>RESOURCES]
    Membership membership

cdef struct MeterSet:
    pthread_mutex_t lock
    Meter meters[METER_WAYS]

# Guards both kinds of rule and `callers`. Taken inside a meter set's lock, and only to choose a meter's rates.
cdef pthread_mutex_t rules_lock
cdef Rule* rules = NULL
cdef size_t rule_count = 0
# In the order of their gids.
cdef GroupRule* group_rules = NULL
cdef size_t group_rule_count = 0
# The uids whose groups the front end is to look up. One that finds no room comes again in a second.
cdef uint32_t callers[MOST_CALLERS]
cdef size_t caller_count = 0
# The gids that the name service gives each uid.
GROUPS_BY_UID = AnswerTable()
cdef Table* groups_by_uid = &(<AnswerTable>GROUPS_BY_UID).table
cdef int64_t groups_version = 0
# A bit for each scope that some rule names.
cdef int64_t limited_scopes = 0
cdef MeterSet meter_sets[METER_SETS]

pthread_mutex_init(&rules_lock, NULL)
for set_index in range(METER_SETS):
    pthread_mutex_init(&meter_sets[set_index].lock, NULL)


cdef bint matches(const Rule* rule, const Subject* subject) noexcept nogil:
    if rule.subject.scope != subject.scope:
        return False
    if rule.is_for_each:
        return True
    if rule.network != NULL:
        return find_rule(rule.network, subject.id) != NULL
    return memcmp(rule.subject.id, subject.id, ID_BYTES) == 0


cdef void start_meter(Meter* meter, const Subject* subject) noexcept nogil:
    memset(meter, 0, sizeof(Meter))
    meter.subject = subject[0]
    pthread_mutex_lock(&rules_lock)
    meter.generation = generation
    meter.membership.matters = subject.scope == USER and group_rule_count > 0
    for index in range(rule_count):
        if matches(&rules[index], subject):
            meter.rates = rules[index].rates
            meter.membership.other_rates = rules[index].rates
            meter.membership.matters &= rules[index].is_for_each
            break
    pthread_mutex_unlock(&rules_lock)


cdef const GroupRule* find_group_rule(uint32_t gid) noexcept nogil:
    cdef size_t low = 0, high = group_rule_count, middle
    while low < high:
        middle = (low + high) // 2
        if group_rules[middle].gid == gid:
            return &group_rules[middle]
        if group_rules[middle].gid < gid:
            low = middle + 1
        else:
            high = middle
    return NULL


cdef bint lower_to_groups(double* rates, const uint32_t* gids, size_t count) noexcept nogil:
    """Return whether any of them has a rule."""
    cdef const GroupRule* rule
    cdef bint has_rule = False
    cdef size_t index
    for index in range(count):
        rule = find_group_rule(gids[index])
        if rule == NULL:
            continue
        has_rule = True
        for resource in range(<int>RESOURCES):
            if rule.rates[resource] and not 0 < rates[resource] < rule.rates[resource]:
                rates[resource] = rule.rates[resource]
    return has_rule


cdef void follow_groups(Meter* meter, const Credential* claimed, int64_t now) noexcept nogil:
    """The groups in the call count, and so do the name service's, for which no call waits."""
    global caller_count
    cdef Membership* membership = &meter.membership
    cdef uint64_t groups_hash = xxhash(claimed.groups, claimed.group_count * sizeof(uint32_t)) ^ claimed.gid
    cdef int64_t version = atomic_get(&groups_version)
    cdef bint is_due = now >= membership.review_at
    if not is_due and membership.groups_hash == groups_hash and membership.version == version:
        return
    membership.groups_hash, membership.version = groups_hash, version
    cdef Answer* known = find_answer(groups_by_uid, &claimed.uid, sizeof(uint32_t))
    memset(meter.rates, 0, sizeof(meter.rates))
    pthread_mutex_lock(&rules_lock)
    cdef bint is_member = lower_to_groups(meter.rates, &claimed.gid, 1)
    is_member |= lower_to_groups(meter.rates, claimed.groups, claimed.group_count)
    if known != NULL:
        is_member |= lower_to_groups(meter.rates, <const uint32_t*>value_in(known), known.length // sizeof(uint32_t))
    if is_due:
        membership.review_at = now + NANOSECONDS
        if caller_count < MOST_CALLERS:
            callers[caller_count] = claimed.uid
            caller_count += 1
    pthread_mutex_unlock(&rules_lock)
    release_answer(known)
    if not is_member:
        meter.rates = membership.other_rates


cdef inline int64_t debt_of(const Meter* meter) noexcept nogil:
    return max(meter.paid_until[<int>BYTES], meter.paid_until[<int>OPERATIONS])


cdef Meter* find_meter(MeterSet* among, const Subject* subject) noexcept nogil:
    """Call with the set locked. A new meter replaces the one that owes least."""
    cdef Meter* spare = &among.meters[0]
    cdef Meter* meter
    for index in range(<int>METER_WAYS):
        meter = &among.meters[index]
        if meter.generation != atomic_get(&generation):
            spare = meter
            break
        if memcmp(&meter.subject, subject, sizeof(Subject)) == 0:
            return meter
        if debt_of(meter) < debt_of(spare):
            spare = meter
    start_meter(spare, subject)
    return spare


cdef int64_t add_to_meter(
    const Subject* subject, const Credential* claimed, Resource resource, int64_t amount, int64_t now
) noexcept nogil:
    """Return when all that came before will have been paid for."""
    cdef MeterSet* among = &meter_sets[xxhash(subject, sizeof(Subject)) % METER_SETS]
    cdef int64_t turn = 0
    pthread_mutex_lock(&among.lock)
    cdef Meter* meter = find_meter(among, subject)
    if meter.membership.matters and claimed.uid != NO_ID:
        follow_groups(meter, claimed, now)
    if meter.rates[<int>resource]:
        turn = max(meter.paid_until[<int>resource], now - BURST)
        meter.paid_until[<int>resource] = turn + <int64_t>(amount * (NANOSECONDS / meter.rates[<int>resource]))
    pthread_mutex_unlock(&among.lock)
    return turn


cdef inline void set_number(Subject* subject, uint64_t number) noexcept nogil:
    cdef Cursor id = cursor_over(subject.id, ID_BYTES)
    put64(&id, number)


cdef int64_t charge(const Request* request, Resource resource, int64_t amount, int64_t now) noexcept nogil:
    """Return the time of the request's turn.

    Each meter is charged as of now, so that one user's wait does not use up the export's future.
    """
    cdef Subject subjects[SCOPES]
    cdef int64_t turn = 0
    cdef bint is_anonymous = request.security.context != NULL and request.claimed.uid == NO_ID
    cdef uint32_t scope
    memset(subjects, 0, sizeof(subjects))
    # Machines close and unlock for their users, so they must not all be one anonymous user.
    set_number(&subjects[<int>USER], request.security.fingerprint if is_anonymous else request.claimed.uid)
    memcpy(subjects[<int>CLIENT].id, request.connection.peer.address, ID_BYTES)
    set_number(&subjects[<int>EXPORT], request.compound.current.export.limit_id)
    for scope in range(SCOPES):
        if atomic_get(&limited_scopes) >> scope & 1:
            subjects[scope].scope = scope
            turn = max(turn, add_to_meter(&subjects[scope], &request.claimed, resource, amount, now))
    return turn


def take_callers():
    """The users who have called in the last second or so, and whose groups may decide their limit."""
    global caller_count
    cdef uint32_t taken[MOST_CALLERS]
    pthread_mutex_lock(&rules_lock)
    cdef size_t count = caller_count
    memcpy(taken, callers, count * sizeof(uint32_t))
    caller_count = 0
    pthread_mutex_unlock(&rules_lock)
    return {taken[index] for index in range(count)}


def note_changed_groups():
    """After a change to GROUPS_BY_UID."""
    atomic_add(&groups_version, 1)


cdef int64_t resources_of(bandwidth, operations):
    return (1 << BYTES if bandwidth else 0) | (1 << OPERATIONS if operations else 0)


def publish(list limits, dict groups):
    """Each is (scope, whom, bytes a second, operations a second). The first that matches applies.

    Whom is a number, a network, or None for each. `groups` has the two rates for each gid.
    """
    global rules, rule_count, group_rules, group_rule_count
    cdef Rule* table = <Rule*>calloc(len(limits) + 1, sizeof(Rule))
    cdef Rule* rule = table
    cdef GroupRule* group_table = <GroupRule*>calloc(len(groups) + 1, sizeof(GroupRule))
    cdef GroupRule* group_rule = group_table
    cdef int64_t scopes = 0, resources = 0
    if table == NULL or group_table == NULL:
        free(table)
        free(group_table)
        raise MemoryError
    for gid, (bandwidth, operations) in sorted(groups.items()):
        group_rule.gid = gid
        group_rule.rates[<int>BYTES], group_rule.rates[<int>OPERATIONS] = bandwidth, operations
        scopes |= 1 << <int>USER
        resources |= resources_of(bandwidth, operations)
        group_rule += 1
    for scope, whom, bandwidth, operations in limits:
        rule.subject.scope = scope
        if whom is None:
            rule.is_for_each = True
        elif scope == CLIENT:
            rule.network = new_rules([SimpleNamespace(network=whom, options=())])
        else:
            set_number(&rule.subject, whom)
        rule.rates[<int>BYTES], rule.rates[<int>OPERATIONS] = bandwidth, operations
        scopes |= 1 << rule.subject.scope
        resources |= resources_of(bandwidth, operations)
        rule += 1
    pthread_mutex_lock(&rules_lock)
    for index in range(rule_count):
        free(rules[index].network)
    free(rules)
    free(group_rules)
    rules, rule_count = table, rule - table
    group_rules, group_rule_count = group_table, group_rule - group_table
    atomic_add(&generation, 1)
    pthread_mutex_unlock(&rules_lock)
    atomic_set(&limited_scopes, scopes)
    atomic_set(&limited_resources, resources)
