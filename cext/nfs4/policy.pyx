"""What the exports' rules offer a request, and which operation reports a flavour that they do not take."""

from libc.stdint cimport uint32_t
from libc.string cimport memcmp

cimport wire
from fusionpy._native.nfs4.arguments cimport Arguments, decode_open, has_name
from fusionpy._native.observe.refusals cimport note_refused
from fusionpy._native.rpc.model cimport Compound
from fusionpy._native.support.cursor cimport Bytes, Cursor, get32
from fusionpy._native.vfs.exports cimport Node, Tree, current_tree, end_of
from fusionpy._native.vfs.rules cimport Rule, find_rule, is_usable, is_visible, undecided

cdef enum:
    FIRST_UNPRIVILEGED_PORT = 1024


cdef inline bint has_privileged_port(const Peer* peer) noexcept nogil:
    # No client's RDMA port is privileged, so that transport is let off, as by the Linux server.
    return peer.is_rdma or peer.port < FIRST_UNPRIVILEGED_PORT


cdef const ExportOptions* next_options(const Peer* peer, const Rule* rule, size_t* index) noexcept nogil:
    """Step through the options that the peer can use, in the order of preference."""
    while rule != NULL and index[0] < rule.options_count:
        index[0] += 1
        if is_usable(&rule.options[index[0] - 1], has_privileged_port(peer), peer.xprtsec):
            return &rule.options[index[0] - 1]
    return NULL


cdef const ExportOptions* find_options(const Peer* peer, uint32_t flavor, const Rule* rule) noexcept nogil:
    cdef size_t index = 0
    cdef const ExportOptions* options = next_options(peer, rule, &index)
    while options != NULL and options.flavor != flavor:
        options = next_options(peer, rule, &index)
    return options


cdef const ExportOptions* options_for(const Request* request, const Export* export) noexcept nogil:
    """NULL unless the export takes this flavour from this connection. Copy what is needed: keep no pointer."""
    cdef const Peer* peer = &request.connection.peer
    return find_options(peer, request.flavor, find_rule(export.rules, peer.address))


cdef bint has_options_of(const Request* request, const Peer* other) noexcept nogil:
    """Whether each export that serves the call from the other peer does so from this one, and as the same user."""
    cdef const Tree* tree = current_tree()
    cdef const ExportOptions* theirs
    cdef const ExportOptions* ours
    cdef const Rule* their_rule
    cdef size_t index
    for index in range(tree.export_count):
        their_rule = find_rule(tree.exports[index].rules, other.address)
        if their_rule == &undecided and memcmp(other.address, request.connection.peer.address, sizeof(other.address)):
            return False
        theirs = find_options(other, request.flavor, their_rule)
        ours = options_for(request, tree.exports[index])
        if theirs != NULL and (ours == NULL or not squash_alike(ours, theirs)):
            return False
    return True


cdef bint needs_more_tls(const Request* request, const Export* export) noexcept nogil:
    """Whether that alone keeps the export, if there is one, from serving the call."""
    cdef Peer certified = request.connection.peer
    certified.xprtsec = wire.XPRTSEC_MTLS
    return (
        export != NULL
        and options_for(request, export) == NULL
        and find_options(&certified, request.flavor, find_rule(export.rules, certified.address)) != NULL
    )


cdef bint squash_alike(const ExportOptions* one, const ExportOptions* other) noexcept nogil:
    return memcmp(&one.squashing, &other.squashing, sizeof(one.squashing)) == 0


cdef bint has_usable_flavor(const Peer* peer, const Rule* rule) noexcept nogil:
    cdef size_t index = 0
    return next_options(peer, rule, &index) != NULL


cdef void note_about(const Request* request, uint32_t cause, const Export* export) noexcept nogil:
    cdef const Peer* peer = &request.connection.peer
    cdef uint32_t detail = request.flavor if cause == wire.REFUSAL_CAUSE_FLAVOR else peer.xprtsec
    note_refused(peer.address, cause, export.node.id, detail, Bytes(NULL, 0))


cdef int choose_options(Request* request, const Export* export, const ExportOptions** options) noexcept nogil:
    """Passes if some flavour would serve this connection, and gives NULL if the call's does not.

    PERM is the Linux server's answer to a wrong port.
    """
    cdef const Peer* peer = &request.connection.peer
    cdef const Rule* rule = find_rule(export.rules, peer.address)
    options[0] = find_options(peer, request.flavor, rule)
    if options[0] != NULL or has_usable_flavor(peer, rule):
        return wire.STATUS_OK
    if rule == &undecided:
        note_about(request, wire.REFUSAL_CAUSE_UNDECIDED, export)
        return wire.STATUS_DELAY
    request.compound.refused_by = export
    if not is_visible(rule, peer.xprtsec):
        note_about(request, wire.REFUSAL_CAUSE_HIDDEN, export)
        return wire.STATUS_STALE
    note_about(request, wire.REFUSAL_CAUSE_PORT, export)
    return wire.STATUS_PERM


cdef int refuse_flavor(Request* request, const Export* export) noexcept nogil:
    """Also for a flavour that needs another port or TLS, since the client can go on with another as it is."""
    cdef const Rule* rule = find_rule(export.rules, request.connection.peer.address)
    cdef uint32_t cause = wire.REFUSAL_CAUSE_FLAVOR
    cdef bint is_for_port
    cdef size_t index
    for index in range(0 if rule == NULL else rule.options_count):
        if rule.options[index].flavor == request.flavor:
            is_for_port = request.connection.peer.xprtsec >= rule.options[index].xprtsec
            cause = wire.REFUSAL_CAUSE_PORT if is_for_port else wire.REFUSAL_CAUSE_XPRTSEC
    note_about(request, cause, export)
    request.compound.refused_by = export
    return wire.STATUS_WRONGSEC


cdef bint is_port_trusted(const Peer* peer) noexcept nogil:
    """Whether the ids that come from it count outside any export: it is privileged, or the rules waive that.

    A rule that asks for the client's certificate takes that in the port's place.
    """
    cdef const Tree* tree = current_tree()
    cdef const Rule* rule
    cdef const ExportOptions* options
    cdef bint is_needed = False, is_waived = False
    cdef size_t export, index
    if has_privileged_port(peer):
        return True
    for export in range(tree.export_count):
        rule = find_rule(tree.exports[export].rules, peer.address)
        for index in range(0 if rule == NULL else rule.options_count):
            options = &rule.options[index]
            if options.xprtsec > peer.xprtsec:
                continue
            if options.xprtsec == wire.XPRTSEC_MTLS:
                return True
            is_needed |= options.needs_privileged_port
            is_waived |= options.flavor in (wire.FLAVOR_SYS, wire.FLAVOR_NONE)
    return is_waived and not is_needed


cdef bint is_shut_out(const Peer* peer) noexcept nogil:
    """Whether no export serves the connection under any flavour."""
    cdef const Tree* tree = current_tree()
    cdef size_t index
    for index in range(tree.export_count):
        if has_usable_flavor(peer, find_rule(tree.exports[index].rules, peer.address)):
            return False
    return True


cdef add_flavors(list flavors, const Peer* peer, const Export* export):
    cdef const Rule* rule = find_rule(export.rules, peer.address)
    cdef size_t index = 0
    cdef const ExportOptions* options = next_options(peer, rule, &index)
    while options != NULL:
        if options.flavor not in flavors:
            flavors.append(options.flavor)
        options = next_options(peer, rule, &index)


cdef list offered_flavors(const Request* request, const Filehandle* target):
    """An export's flavours or, for a pseudo directory, those of the exports below it."""
    cdef const Node* node = target.node
    flavors = []
    if target.export != NULL:
        add_flavors(flavors, &request.connection.peer, target.export)
        return flavors
    while node != end_of(target.node):
        if node.export != NULL:
            add_flavors(flavors, &request.connection.peer, node.export)
        node += 1
    return flavors


cdef int require_like_exports(const Request* request) noexcept nogil:
    """The caller is who the current export makes it, so the saved file's must take its flavour and agree.

    XDEV stands in for WRONGSEC (RFC 8881 section 2.6.3.1.2), and Linux then copies by itself.
    """
    cdef const Compound* compound = &request.compound
    if compound.saved.export == NULL or compound.saved.export == compound.current.export:
        return wire.STATUS_OK
    cdef const ExportOptions* saved = options_for(request, compound.saved.export)
    cdef const ExportOptions* current = options_for(request, compound.current.export)
    if saved == NULL or current == NULL or not squash_alike(saved, current):
        return wire.STATUS_XDEV
    return wire.STATUS_OK


cdef int require_flavor(Request* request) noexcept nogil:
    if not request.compound.has_wrong_flavor:
        return wire.STATUS_OK
    return refuse_flavor(request, request.compound.current.export)


cdef inline bint takes_any_flavor(uint32_t opcode) noexcept nogil:
    """These tell nothing of the current file, and LOOKUPP may lead out of its export."""
    return opcode in (
        wire.OP_PUTFH, wire.OP_PUTROOTFH, wire.OP_PUTPUBFH, wire.OP_RESTOREFH, wire.OP_SAVEFH, wire.OP_SECINFO,
        wire.OP_SECINFO_NO_NAME, wire.OP_LOOKUPP,
    )


cdef int require_flavor_for_operation(Request* request) noexcept nogil:
    """Stops every other operation, though only LOOKUP and OPEN by name get this far."""
    return wire.STATUS_OK if takes_any_flavor(request.compound.opcode) else require_flavor(request)


cdef int require_flavor_after_put(Request* request) noexcept nogil:
    """What follows an operation that puts a handle decides whether it may refuse (RFC 8881 section 2.6.3.1.1)."""
    cdef Cursor following = request.call
    cdef uint32_t left = request.compound.operation_count - request.compound.operations_done - 1
    cdef uint32_t opcode = wire.OP_SAVEFH
    cdef Arguments ahead
    if not request.compound.has_wrong_flavor:
        return wire.STATUS_OK
    while left and opcode == wire.OP_SAVEFH:
        opcode = get32(&following)
        left -= 1
    if takes_any_flavor(opcode) or opcode == wire.OP_LOOKUP:
        return wire.STATUS_OK
    if opcode == wire.OP_OPEN:
        decode_open(&following, request.compound.minor_version, &ahead)
        if has_name(&ahead.open):
            return wire.STATUS_OK
    return require_flavor(request)
