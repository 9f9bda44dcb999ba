"""The front end's side of the hand-over: parked requests as Python objects, and their way back."""

from collections import namedtuple

from fusionpy._native.nfs4.accounting cimport count_copied
from fusionpy._native.nfs4.references import delegations_of

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

cimport wire
from fusionpy._native.nfs4.attributes cimport describe_current
from fusionpy._native.nfs4.auditing cimport is_audited, note_effects
from fusionpy._native.nfs4.changes cimport ATTRIBUTES, DATA, clear_for_change
from fusionpy._native.nfs4.compound cimport advance, resume_with_result
from fusionpy._native.nfs4.context cimport enter_filehandle, intent_of_caller, require_regular
from fusionpy._native.nfs4.masks cimport Mask, mask_of
from fusionpy._native.nfs4.openers cimport is_opener, require_opener
from fusionpy._native.nfs4.ops.filehandles cimport find_child, find_parent
from fusionpy._native.nfs4.owners cimport Naming, naming_for
from fusionpy._native.nfs4.policy cimport is_port_trusted, is_shut_out, offered_flavors
from fusionpy._native.nfs4.references cimport StateRef, wrap_state
from fusionpy._native.nfs4.sessions cimport slot_use_of
from fusionpy._native.nfs4.stateids cimport ANY_KIND, check_io_stateid, find_own_state, substitute_current
from fusionpy._native.rpc.model cimport NO_POOL, SMALL_BUFFER, Message, Request, Upcall
from fusionpy._native.rpc.requests cimport queue_reply
from fusionpy._native.rpc.upcalls cimport about_file, waive
from fusionpy._native.state.conflicts cimport Conditions, Intent, intent_for_io, is_in_the_way, present_conditions
from fusionpy._native.state.files cimport check_lock, foresee
from fusionpy._native.state.model cimport READING, WRITING, File, SlotUse, State, Stateid
from fusionpy._native.state.stateids cimport find_state, hold_state
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, put_raw, rewind, take
from fusionpy._native.support.jobs cimport Job, JobFunction, Queue, Worker, pop, push
cimport fusionpy._native.support.mailbox as mailbox
from fusionpy._native.support.outcomes cimport reason_of
from fusionpy._native.vfs.change_attribute cimport note_own_change
from fusionpy._native.vfs.credentials cimport Caller, act_as_server, copy_credential
from fusionpy._native.vfs.exports cimport Export, Filehandle, copy_filehandle, current_tree
from fusionpy._native.vfs.leases cimport end_own_change
from fusionpy._native.vfs.references cimport FileRef, file_in, raise_unless_ok, wrap_filehandle

cdef Queue answered

Obstacle = namedtuple("Obstacle", "file state action access deny is_reclaim text format owner")


class Blocked(Exception):
    """The call has an upcall, after which its operation runs again. It must have changed nothing."""


cdef Stateid value_of(stateid) except *:
    cdef Stateid value
    cdef bytes other = stateid.other
    if len(other) != sizeof(value.other):
        raise ValueError("wrong length of stateid")
    value.sequence = stateid.sequence
    memcpy(value.other, <char*>other, sizeof(value.other))
    return value


cdef int raise_unless_clear(Request* request, int verdict) except -1:
    if reason_of(verdict):
        request.compound.upcall.reason = reason_of(verdict)
        raise Blocked
    return raise_unless_ok(verdict)


cdef Bytes copy_of(bytes data) except *:
    cdef uint8_t* copy = <uint8_t*>malloc(len(data) + 1)
    if copy == NULL:
        raise MemoryError
    memcpy(copy, <char*>data, len(data))
    return Bytes(copy, len(data))


cdef void send_answer(Job* job, Worker* worker) noexcept nogil:
    queue_reply(<Request*>job)


@cython.final
@cython.freelist(64)
cdef class Call:
    """One operation of a parked COMPOUND. It ends with exactly one `finish`, `restart`, `resume` or `answer`."""

    cdef Request* parked

    cdef inline Request* request(self) except NULL:
        if self.parked == NULL:
            raise RuntimeError("the call has ended")
        return self.parked

    @property
    def opcode(self):
        return self.request().compound.opcode

    @property
    def minor_version(self):
        return self.request().compound.minor_version

    @property
    def is_first(self):
        return self.request().compound.operations_done == 0

    @property
    def is_last(self):
        return self.request().compound.operations_done + 1 == self.request().compound.operation_count

    @property
    def connection_id(self):
        return self.request().connection.id

    @property
    def client_id(self):
        return self.request().compound.client_id

    @property
    def slot(self):
        """The session's id, the sequence number and the slot's number. None outside a session."""
        cdef Request* request = self.request()
        if request.compound.slot == NULL:
            return None
        cdef SlotUse use = slot_use_of(request)
        return use.session_id[:sizeof(use.session_id)], use.sequence, use.slot

    @property
    def flavor(self):
        return self.request().flavor

    @property
    def principal(self):
        """The caller's Kerberos name, or no bytes."""
        cdef Bytes name = self.request().principal
        return name.data[:name.length] if name.length else b""

    @property
    def xprtsec(self):
        return self.request().connection.peer.xprtsec

    @property
    def certificate(self):
        """The client's, as the audit log's events have it, or no bytes."""
        cdef Bytes identity = self.request().connection.certificate
        return identity.data[:identity.length] if identity.length else b""

    @property
    def claimed_uid(self):
        return self.request().claimed.uid

    @property
    def is_port_trusted(self):
        return is_port_trusted(&self.request().connection.peer)

    @property
    def is_shut_out(self):
        return is_shut_out(&self.request().connection.peer)

    @property
    def caller(self):
        """Who the caller is to the current file's export."""
        cdef Caller caller = Caller.__new__(Caller)
        if self.request().compound.current.export == NULL:
            raise_unless_ok(wire.STATUS_ROFS)
        copy_credential(&caller.credential, &self.parked.credential)
        return caller

    @property
    def volume(self):
        """The current file's device number, or 0."""
        cdef const File* file = self.request().compound.current.file
        return 0 if file == NULL else file.key.device

    @property
    def is_read_only(self):
        """Whether the current file's export is so to this call."""
        return not self.request().compound.is_writable

    @property
    def is_among_homes(self):
        cdef const Export* export = self.request().compound.current.export
        return export != NULL and export.makes_homes

    def flavors_of(self, FileRef file not None):
        return offered_flavors(self.request(), &file.target)

    def arguments(self):
        """The rest of the call, good until the call ends."""
        cdef Request* request = self.request()
        cdef size_t start = request.compound.operation_at + 4
        return PyMemoryView_FromMemory(<char*>request.call.data + start, request.call.end - start, PyBUF_READ)

    @property
    def current(self):
        return wrap_filehandle(copy_filehandle(&self.request().compound.current))

    @property
    def saved(self):
        return wrap_filehandle(copy_filehandle(&self.request().compound.saved))

    def clear_current(self):
        enter_filehandle(self.request(), Filehandle(NULL, NULL, NULL))

    def set_current_stateid(self, stateid):
        self.request().compound.current_stateid = value_of(stateid)

    @property
    def has_replaced_export(self):
        """Whether a new tree has been published since it entered the current export."""
        return self.request().compound.current.export.node.tree != current_tree()

    @property
    def has_wrong_flavor(self):
        return self.request().compound.has_wrong_flavor

    @property
    def reason(self):
        """Of its upcall, or 0 if the operation is the front end's own."""
        return self.request().compound.upcall.reason

    @property
    def is_follow_up(self):
        return self.request().compound.upcall.is_following_up

    @property
    def obstacle(self):
        """What the upcall is about. Which fields count depends on its reason."""
        cdef Upcall* upcall = &self.request().compound.upcall
        return Obstacle(
            wrap_filehandle(copy_filehandle(&upcall.file)), wrap_state(hold_state(upcall.state)),
            upcall.intent.action, upcall.intent.access, upcall.intent.deny, upcall.is_reclaim,
            upcall.text.data[:upcall.text.length] if upcall.text.length else b"", upcall.format, upcall.owner,
        )

    @property
    def delegations_in_the_way(self):
        """Of the obstacle's intent."""
        cdef Upcall* upcall = &self.request().compound.upcall
        delegations = delegations_of(wrap_filehandle(copy_filehandle(&upcall.file)))
        return [each for each in delegations if is_in_the_way((<StateRef>each).state, &upcall.intent)]

    @property
    def has_large_buffer(self):
        return self.request().call_buffer.pool != NO_POOL or self.request().reply_buffer.pool != NO_POOL

    def supply_holders_word(self, bint is_modified, int64_t size):
        cdef Upcall* upcall = &self.request().compound.upcall
        upcall.has_holders_word, upcall.is_modified, upcall.holders_size = True, is_modified, size

    def waive(self):
        """Let the operation pass this obstacle when it runs again."""
        waive(self.request())

    def supply(self, bytes first not None, bytes second=None):
        """Give the operation what it asked for."""
        cdef Bytes* answers = self.request().compound.upcall.answers
        answers[0] = copy_of(first)
        if second is not None:
            answers[1] = copy_of(second)

    def supply_addresses(self, bytes addresses not None):
        """For fs_locations. They take the second answer, since one GETATTR may want the ACL too."""
        cdef Upcall* upcall = &self.request().compound.upcall
        cdef Bytes copy = copy_of(addresses)
        free(<void*>upcall.answers[1].data)
        upcall.answers[1] = copy

    @property
    def peer(self):
        """The client's address, as 16 bytes, and its port."""
        cdef Request* request = self.request()
        return request.connection.peer.address[:sizeof(request.connection.peer.address)], request.connection.peer.port

    @property
    def is_audited(self):
        return is_audited(self.request())

    def note_copied(self, uint64_t length):
        """For the audit and `usage`, since the arguments do not show it."""
        count_copied(self.request(), length)
        note_effects(self.request(), NULL, NULL, False, False, length)

    def await_record(self):
        """The reply waits until what the audit log has been told by then is written."""
        self.request().compound.awaits_record = True

    def find_child(self, bytes name not None):
        """Waits. As LOOKUP would, but the current file stays."""
        cdef Request* request = self.request()
        cdef Bytes text = Bytes(<const uint8_t*>name, len(name))
        cdef Filehandle child
        with nogil:
            status = find_child(request, text, True, False, &child)
            act_as_server()
        raise_unless_ok(status)
        return wrap_filehandle(child)

    def find_parent(self):
        """Waits. As LOOKUPP would, but the current file stays."""
        cdef Request* request = self.request()
        cdef Filehandle parent
        with nogil:
            status = find_parent(request, True, &parent)
            act_as_server()
        raise_unless_ok(status)
        return wrap_filehandle(parent)

    def find_state(self, stateid, FileRef file=None, uint32_t kind=ANY_KIND):
        """The client's state that the stateid names, which must be on `file` unless that is None."""
        cdef Request* request = self.request()
        cdef Stateid value = value_of(stateid)
        cdef State* state
        substitute_current(request, &value)
        if file is not None and file.target.file == NULL:
            raise_unless_ok(wire.STATUS_BAD_STATEID)
        raise_unless_ok(find_own_state(request, &value, NULL if file is None else file.target.file, kind, &state))
        return wrap_state(state)

    def find_revoked(self, stateid):
        """The client's revoked state that the stateid names, or None."""
        cdef Stateid value = value_of(stateid)
        cdef StateRef found = wrap_state(find_state(&value))
        return found if found and found.state.client == self.request().compound.client and not found.is_held else None

    def is_opener(self, StateRef state not None, uint32_t access):
        """Whether the caller may change this state of the current file. If not, `require_opener` has the last word."""
        return is_opener(self.request(), state.state, access)

    def require_opener(self, StateRef state not None, uint32_t access):
        """Waits."""
        cdef Request* request = self.request()
        with nogil:
            status = require_opener(request, state.state, access)
            act_as_server()
        raise_unless_ok(status)

    def admit_lock(self, bint is_exclusive):
        """Raises Blocked until all is recorded that must be before the client gets a lock on the current file."""
        cdef Request* request = self.request()
        cdef Conditions conditions = present_conditions()
        cdef File* file = request.compound.current.file
        cdef Intent intent = intent_of_caller(request, wire.ACTION_LOCK, 0)
        intent.deny = wire.SHARE_BOTH if is_exclusive else wire.SHARE_WRITE
        raise_unless_clear(request, about_file(request, check_lock(file, intent, &conditions), file, intent))

    def foresee_lock(self):
        """Raises Blocked while another client may have locks on the current file that the server does not know."""
        self.require_clear(self.request().compound.current.file, intent_of_caller(self.request(), wire.ACTION_LOCK, 0))

    def foresee_io(self, FileRef file not None, bint writing):
        """For I/O that no open stands for. May raise Blocked."""
        self.require_clear(file_in(file), intent_for_io(WRITING if writing else READING))

    cdef int require_clear(self, File* file, Intent intent) except -1:
        cdef Request* request = self.request()
        cdef Conditions conditions = present_conditions()
        return raise_unless_clear(request, about_file(request, foresee(file, intent, &conditions), file, intent))

    def begin_change(self, FileRef file not None, bint is_of_data):
        """May raise Blocked. Otherwise `end_change` is due."""
        cdef Request* request = self.request()
        raise_unless_clear(request, clear_for_change(request, file_in(file), DATA if is_of_data else ATTRIBUTES))

    def end_change(self, FileRef file not None):
        note_own_change(file_in(file))
        end_own_change(file_in(file))

    def check_io_stateid(self, stateid, FileRef file not None, bint writing):
        """Check as READ or WRITE would, and return whether the stateid stands for an open."""
        cdef bint has_open
        raise_unless_ok(require_regular(&file.target) or check_io_stateid(
            self.request(), value_of(stateid), file.target.file, WRITING if writing else READING, &has_open
        ))
        return has_open

    def encode_attributes(self, attributes):
        """Waits. The current file's attributes as GETATTR gives them. Not the ACL."""
        cdef Request* request = self.request()
        cdef Mask mask = mask_of(attributes)
        cdef Naming naming = naming_for(request)
        cdef bytearray storage = bytearray(SMALL_BUFFER)
        cdef Cursor out = cursor_over(<char*>storage, len(storage))
        request.compound.has_file_status = naming.may_ask = False
        with nogil:
            status = describe_current(request, &out, &mask, Bytes(NULL, 0), &naming, True)
            act_as_server()
        raise_unless_ok(status)
        return out.data[:out.at]

    def consume(self, size_t argument_length):
        cdef Request* request = self.request()
        rewind(&request.call, request.compound.operation_at)
        take(&request.call, 4 + argument_length)

    def finish(self, int status, bytes result not None):
        cdef Request* request = self.request()
        put_raw(&request.reply, <char*>result, len(result))
        request.compound.status = status
        self.leave(resume_with_result)

    def restart(self):
        """Run the operation again."""
        self.request()
        self.leave(advance)

    def resume(self):
        """After a follow-up."""
        self.request()
        self.leave(resume_with_result)

    def answer(self, bytes reply not None):
        """For a call that is no COMPOUND: the reply, from its status on."""
        put_raw(&self.request().reply, <char*>reply, len(reply))
        self.leave(send_answer)

    cdef void leave(self, JobFunction next_step) noexcept:
        self.parked.job.run = next_step
        push(&answered, &self.parked.job)
        self.parked = NULL


def check_regular(FileRef file not None):
    raise_unless_ok(require_regular(&file.target))


def event_descriptor():
    """A descriptor that is readable when there is something to `collect`."""
    return mailbox.front_end_mailbox.event_descriptor


def collect():
    """Return Calls, and for each event of a connection its id, the ConnectionEvent and that one's bytes."""
    cdef Queue jobs = mailbox.collect(mailbox.front_end_mailbox)
    cdef Job* job
    cdef Message* message
    cdef Call call
    arrivals = []
    while jobs.first != NULL:
        job = pop(&jobs)
        if job.run == NULL:
            message = <Message*>job
            arrivals.append((message.connection_id, message.event, (<char*>(message + 1))[:message.length]))
            free(message)
        else:
            call = Call.__new__(Call)
            call.parked = <Request*>job
            arrivals.append(call)
    return arrivals


def send_back():
    """Return the calls that have ended to their protocol threads."""
    mailbox.post_home(&answered)
