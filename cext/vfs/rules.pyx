"""An export's rules, and the one search for the rule that applies to a client."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

cimport wire
from fusionpy._native.identity.answers cimport Answer, AnswerTable, find_answer, release_answer, value_in
from fusionpy._native.support.table cimport Table

cdef enum:
    ADDRESS_BYTES = 16

cdef bytes IPV4_PREFIX = bytes(10) + b"\xff\xff"
cdef const char* ipv4_prefix = IPV4_PREFIX
cdef size_t ipv4_prefix_length = len(IPV4_PREFIX)

# By address: a wire.NAME_MATCH for each name, at its number.
MATCHES = AnswerTable()
cdef Table* matches = &(<AnswerTable>MATCHES).table
cdef dict numbers = {}


def number_of(str name not None):
    """It stays the same while the process lives, so that a table of matches serves every tree."""
    return numbers.setdefault(name, len(numbers) + 1)


def widened(bytes packed not None, bytes prefix not None=IPV4_PREFIX):
    """An address as native code holds it: 16 bytes, with IPv4 mapped."""
    return packed if len(packed) == ADDRESS_BYTES else prefix + packed


cdef fill_network(Rule* rule, source):
    cdef bytes network = widened(source.network_address.packed)
    cdef bytes mask = widened(source.netmask.packed, b"\xff" * ipv4_prefix_length)
    memcpy(rule.network, <char*>network, ADDRESS_BYTES)
    memcpy(rule.mask, <char*>mask, ADDRESS_BYTES)
    rule.is_ipv4 = source.version == 4


cdef fill_rule(Rule* rule, source):
    if len(source.options) > MAX_FLAVORS:
        raise ValueError("too many flavours")
    if isinstance(source.network, str):
        rule.name = number_of(source.network)
    else:
        fill_network(rule, source.network)
    for options in source.options:
        rule.options[rule.options_count] = ExportOptions(
            options.flavor, options.read_only, options.privileged_port, options.xprtsec, options.squashing
        )
        rule.options_count += 1


cdef Rules* new_rules(rules) except NULL:
    """From `fusionpy.vfs.rules.Rule`s. One `free` lets go of it all."""
    cdef Rules* block = <Rules*>calloc(1, sizeof(Rules) + len(rules) * sizeof(Rule))
    if block == NULL:
        raise MemoryError
    block.rules = <Rule*>(block + 1)
    try:
        for rule in rules:
            fill_rule(&block.rules[block.count], rule)
            block.count += 1
    except BaseException:
        free(block)
        raise
    return block


cdef inline int match_in(const Answer* answer, size_t name) noexcept nogil:
    if answer == NULL or name >= answer.length:
        return wire.NAME_MATCH_UNDECIDED
    return (<const uint8_t*>value_in(answer))[name]


cdef inline const Rule* try_name(const Rule* rule, const Answer* answer) noexcept nogil:
    cdef int match = match_in(answer, rule.name)
    if match == wire.NAME_MATCH_YES:
        return rule
    # A dead resolver must not lift a denial.
    if match == wire.NAME_MATCH_UNDECIDED or (match == wire.NAME_MATCH_UNRESOLVED and rule.options_count == 0):
        return &undecided
    return NULL


cdef const Rule* find_rule(const Rules* rules, const uint8_t* address) noexcept nogil:
    cdef uint64_t words[2]
    cdef const Rule* rule
    cdef const Rule* found = NULL
    cdef Answer* answer = NULL
    cdef size_t index = 0
    # As in `allow`, ::/0 does not hold the IPv4 clients.
    cdef bint is_ipv4 = memcmp(address, ipv4_prefix, ipv4_prefix_length) == 0
    memcpy(words, address, ADDRESS_BYTES)
    while found == NULL and index < rules.count:
        rule = &rules.rules[index]
        index += 1
        if rule.name:
            answer = find_answer(matches, address, ADDRESS_BYTES) if answer == NULL else answer
            found = try_name(rule, answer)
        elif (
            words[1] & rule.mask[1] == rule.network[1]
            and words[0] & rule.mask[0] == rule.network[0]
            and rule.is_ipv4 == is_ipv4
        ):
            found = rule
    if answer != NULL:
        release_answer(answer)
    return found


def match_of(str name not None, address):
    """As last published."""
    cdef bytes packed = widened(address.packed)
    cdef size_t number = number_of(name)
    cdef Answer* answer = find_answer(matches, <char*>packed, ADDRESS_BYTES)
    cdef int match = match_in(answer, number)
    release_answer(answer)
    return match


class Undecided(Exception):
    """The name service has not said which rule applies."""


def offer(rules, address, bint has_privileged_port, uint32_t xprtsec=wire.XPRTSEC_MTLS):
    """The rule that the server would apply to a client, or None, and those of its options that the client can use.

    Raises Undecided.
    """
    cdef bytes packed = widened(address.packed)
    cdef Rules* block = new_rules(rules)
    cdef const Rule* found = find_rule(block, <const uint8_t*>packed)
    try:
        if found == &undecided:
            raise Undecided
        if found == NULL:
            return None, []
        rule = rules[found - block.rules]
        return rule, [
            rule.options[index]
            for index in range(found.options_count)
            if is_usable(&found.options[index], has_privileged_port, xprtsec)
        ]
    finally:
        free(block)


cdef class RuleSet:
    """An export's rules, for asking about many addresses."""

    cdef Rules* rules

    def __cinit__(self, rules):
        self.rules = new_rules(rules)

    def __dealloc__(self):
        free(self.rules)

    def offers_to(self, bytes packed_address not None, uint32_t xprtsec):
        """Or may yet do so."""
        cdef bytes address = widened(packed_address)
        cdef const Rule* found = find_rule(self.rules, <const uint8_t*>address)
        return found == &undecided or is_visible(found, xprtsec)
