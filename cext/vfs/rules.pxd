from libc.stdint cimport uint8_t, uint32_t, uint64_t

from fusionpy._native.vfs.credentials cimport Squashing

cdef enum:
    MAX_FLAVORS = 5

# What a network's clients get under one flavour.
cdef struct ExportOptions:
    uint32_t flavor
    bint read_only
    bint needs_privileged_port
    # The weakest wire.XPRTSEC that will do.
    uint32_t xprtsec
    Squashing squashing

# An address is two words in network order, with IPv4 mapped. A rule with no options shuts its network out.
cdef struct Rule:
    uint64_t network[2]
    uint64_t mask[2]
    bint is_ipv4
    # In place of a network: the number of a host name, wildcard or netgroup, counting from 1.
    size_t name
    size_t options_count
    ExportOptions options[MAX_FLAVORS]

# One allocation, never changed. The first rule that holds an address applies.
cdef struct Rules:
    size_t count
    Rule* rules

# What applies while the name service cannot tell which rule does. It has no options.
cdef Rule undecided

cdef Rules* new_rules(rules) except NULL
cdef const Rule* find_rule(const Rules* rules, const uint8_t* address) noexcept nogil


cdef inline bint is_usable(const ExportOptions* options, bint has_privileged_port, uint32_t xprtsec) noexcept nogil:
    return (has_privileged_port or not options.needs_privileged_port) and xprtsec >= options.xprtsec


cdef inline bint is_visible(const Rule* rule, uint32_t xprtsec) noexcept nogil:
    """Whether a connection with this transport security may know of the export. The rule may be NULL."""
    for index in range(0 if rule == NULL else rule.options_count):
        if xprtsec >= rule.options[index].xprtsec:
            return True
    return False
