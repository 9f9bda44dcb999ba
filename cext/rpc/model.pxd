# The structures that protocol threads, transports and operations share.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fusionpy._native.observe.audit.events cimport Effects
from fusionpy._native.state.conflicts cimport Intent
from fusionpy._native.state.model cimport Client, File, FileKey, State, Stateid
from fusionpy._native.support.cursor cimport Bytes, Cursor
from fusionpy._native.support.jobs cimport Job, Queue, Worker
from fusionpy._native.support.linux cimport pthread_t
from fusionpy._native.support.mailbox cimport Mailbox
from fusionpy._native.support.poison cimport GUARD_BYTES
from fusionpy._native.support.slabs cimport Slab
from fusionpy._native.vfs.credentials cimport Credential
from fusionpy._native.vfs.directories cimport ChangeInfo
from fusionpy._native.vfs.exports cimport Export, Filehandle
from fusionpy._native.vfs.files cimport FileStatus
from fusionpy._native.vfs.pipes cimport Pipe
from fusionpy._native.vfs.thread_pool cimport Pool
from fusionpy._native.vfs.windows cimport Window

cdef enum:
    MAX_IO = 1 << 20
    SMALL_BUFFER = 8 << 10
    MEDIUM_IO = 128 << 10
    MEDIUM_BUFFER = MEDIUM_IO + SMALL_BUFFER
    LARGE_BUFFER = MAX_IO + SMALL_BUFFER
    # Kept free at the end of a reply buffer, so that a failure can always be reported.
    FAILURE_ROOM = 16
    TRANSPORT_WORDS = 768
    ARGUMENT_WORDS = 40
    ANY_NODE = -1
    MAX_WATCHES = 2
    # A RENAME has two directories and two files, and one of those may need keeping.
    MAX_WAIVERS = 8
    # More than a session's first slots, so that callback replies are not stuck behind a client's calls.
    REQUESTS_PER_CONNECTION = 160

# Calls and replies draw on separate pools, so a request that holds one never waits for the same pool.
cdef enum BufferPool:
    # The buffer inside the request.
    NO_POOL
    MEDIUM_CALLS
    LARGE_CALLS
    MEDIUM_REPLIES
    LARGE_REPLIES
    BUFFER_POOLS
    # From malloc, in place of a pool's buffer that a stalled client would have kept from the others.
    SPILLED

# Where a cursor's bytes are from.
cdef struct Buffer:
    BufferPool pool
    # How far into the buffer they begin, so that their file data is aligned for direct I/O.
    uint32_t shift

# Calls that had all arrived before the first of them ran. One stat is fresh enough for all.
cdef struct Batch:
    bint is_open
    # On the monotonic clock, or 0 if nobody has asked.
    int64_t began_at
    File* file
    FileStatus status
    # The last directory that passed the subtree check.
    Filehandle checked

# Requests that wait for their turn under the limits of one generation, the earliest first.
cdef struct Schedule:
    Request** heap
    size_t length
    int64_t generation

# A thread's part in evening out the load. Other threads read the three figures.
cdef struct Balance:
    int64_t next_review
    int64_t reviewed_at
    int64_t busy_connections
    # Calls a second, for each of those.
    int64_t pace
    # Gets no new request until it has left, or has been given up on.
    Connection* leaving
    ProtocolThread* neighbour

# Tells when all of a thread's requests from before some time have ended. They are counted in two turns.
cdef struct Epochs:
    size_t requests[2]
    size_t current
    # On the monotonic clock: when the current one began, and a time that no live request is older than.
    int64_t began_at
    int64_t all_since

# Everything here is used by its own thread alone, except the mailbox and the copy pool.
cdef struct ProtocolThread:
    Worker worker
    Mailbox mailbox
    Pool copiers
    pthread_t handle
    int node
    int poller
    Slab requests
    Slab buffers[<int>BUFFER_POOLS]
    size_t spilled
    Pipe* free_pipes
    Batch batch
    # Jobs that wait for a request or a buffer, retried whenever one was freed.
    Queue starved
    bint has_freed
    Schedule paced
    Balance balance
    Epochs epochs
    Connection* connections
    Connection* to_flush
    Connection* polled
    size_t replies_in_turn
    bint was_woken_promptly
    size_t closed_count
    int64_t connection_count
    int64_t waits
    bint is_draining
    bint is_stopping

cdef struct Transport:
    # Return whether the connection can be used. `stop` is called either way.
    bint (*start)(Connection*) noexcept nogil
    # Take in the calls that have arrived, as far as requests and buffers last.
    void (*receive)(Connection*) noexcept nogil
    # Send what is in `replies`.
    void (*flush)(Connection*) noexcept nogil
    # Whether a request is held up by the client: half received, or not yet taken.
    bint (*awaits_peer)(Connection*) noexcept nogil
    # Spill the buffers that the client holds up, unless it has moved since the last time. NULL if they must stay.
    void (*give_way)(Connection*) noexcept nogil
    # Let go of the network and of the requests that the transport holds.
    void (*stop)(Connection*) noexcept nogil
    # Return whether TLS follows the reply to the call in hand. NULL if it never can.
    bint (*start_tls)(Connection*) noexcept nogil
    bint can_splice

# Take what has arrived, and return whether there was any. After the last time, the descriptor must report more.
ctypedef bint (*PollFunction)(Connection*, bint is_last) noexcept nogil

cdef struct Peer:
    # IPv4 is mapped, as ::ffff:a.b.c.d.
    uint8_t address[16]
    # Of a TCP connection.
    uint32_t port
    bint is_rdma
    # A wire.XPRTSEC. It changes only while the connection has no call.
    uint32_t xprtsec

# The first member of each transport's own structure. It is freed after its last request.
cdef struct Connection:
    Job job
    const Transport* transport
    ProtocolThread* thread
    uint64_t id
    Peer peer
    # Under mTLS: the subject, issuer and serial number of the client's, a line each.
    Bytes certificate
    # Its RDMA device, which can send from registered page cache, or NULL.
    const void* device
    Watch* watches[MAX_WATCHES]
    Connection* next
    Connection* next_in_server
    Connection* next_to_flush
    # Set while the connection is among the polled.
    PollFunction poll
    Connection* next_polled
    int64_t polled_until
    Queue replies
    size_t requests
    size_t buffers[<int>BUFFER_POOLS]
    size_t spilled_replies
    size_t callbacks_unanswered
    int64_t calls_since_review
    int64_t recent_calls
    int idle_seconds
    # Since the client asked for TLS, counting from 1. It is 0 again once the handshake is done.
    int handshake_seconds
    bint is_starved
    bint needs_flush
    # A call can get no answer, so the connection ends after its next flush.
    bint must_close
    bint is_closed

# A descriptor that a protocol thread waits on.
cdef struct Watch:
    void (*on_ready)(Connection*, uint32_t events) noexcept nogil
    Connection* connection
    int descriptor
    uint32_t events

# The file data or link text in a reply, which a transport may deliver apart from the rest.
cdef struct Payload:
    # Where it starts in the reply, or 0 if there is none.
    uint32_t at
    uint32_t length

# A WRITE or COMMIT that waits for its file's next sync.
cdef struct PendingSync:
    bint is_pending
    int64_t begun_before
    int64_t failed_before

# A change that has been made, and so must not be made again when its operation runs again. Its files are references.
cdef struct Change:
    bint is_made
    # How its sync ended.
    int status
    # The one that changed last comes first.
    File* unsynced[2]
    int64_t syncs_failed_before[2]
    File* created
    # An OPEN's share of what it has created, held until the OPEN ends.
    State* reserved
    Intent reserved_for
    File* removed
    # For RENAME: the source's, then the target's.
    ChangeInfo directories[2]
    # The replay log that has its entry, if any.
    void* replay_log

# What an operation asks of Python, and the answer. Its file and state are references.
cdef struct Upcall:
    # A wire.UPCALL, while the request is parked for one.
    uint32_t reason
    # One that is due once the operation has its result.
    uint32_t follow_up
    File* follow_up_file
    State* follow_up_state
    bint is_following_up
    bint needs_clearing
    Filehandle file
    State* state
    Intent intent
    bint is_reclaim
    # A name or an ACL, and for an ACL the format and the owner of its file.
    Bytes text
    uint32_t format
    uint32_t owner
    # The last obstacles that Python has let pass: each is the reason plus the hash of the file.
    uint64_t waivers[MAX_WAIVERS]
    size_t waiver_count
    # What the holder of a write delegation has said.
    bint has_holders_word
    bint is_modified
    int64_t holders_size
    # From malloc.
    Bytes answers[2]

# What a call has used. Only set while metrics are on or `top` watches.
cdef struct Usage:
    int64_t began_at
    # The operation that the call is counted under.
    uint32_t main_opcode
    # Bytes, by direction.
    uint32_t moved[2]

# A COMPOUND's progress. All zeros is its starting state.
cdef struct Compound:
    uint32_t minor_version
    uint32_t operation_count
    uint32_t operations_done
    uint32_t opcode
    int status
    # Positions in the reply and, for `operation_at`, in the call.
    size_t status_at
    size_t count_at
    size_t result_at
    size_t operation_at
    # The operation in hand has its arguments in the request.
    bint is_decoded

    void* session
    void* slot
    # The session's.
    Client* client
    uint64_t client_id
    bint is_cached
    bint is_uncached_retry
    # Where the call goes on after SEQUENCE, and what the replay log knows the call by, or 0 until that is needed.
    size_t after_sequence
    uint64_t call_id
    # It made a change in an earlier run of the server, and has no session. What it created may be gone.
    bint is_replay
    const FileKey* gone_creation

    Filehandle current
    # What the current export's rule gives this call. Under the wrong flavour that is nothing.
    bint is_writable
    bint has_wrong_flavor
    # The export whose rule ended the compound, by hiding it or by WRONGSEC.
    const Export* refused_by
    Filehandle saved
    Stateid current_stateid
    Stateid saved_stateid
    bint has_file_status
    # Until it first examines a file or moves.
    Batch* batch
    PendingSync sync
    # The bytes of the last READ or WRITE, and the verifier of a WRITE that is done but for its sync.
    uint32_t moved
    int64_t verifier
    Change change
    Upcall upcall
    Effects effects
    # It has made a change, whose record must be in the audit log before the reply leaves.
    bint awaits_record
    Usage usage

    # `claimed` has what the name service says of the caller.
    bint is_identified
    # The last operation, counting from 1, that has waited for the names of owners.
    uint32_t named_operation

    # It has been counted against the limits on operations, and the operation in hand against those on bandwidth.
    bint has_paid
    uint32_t paid_operations
    # On the monotonic clock: when a limit lets it go on or, once it is done, lets its reply leave.
    int64_t due_at

# A call's RPCSEC_GSS state. All zeros under any other flavour.
cdef struct Security:
    # A reference, held until the request is freed.
    void* context
    # A keyed hash of the principal.
    uint64_t fingerprint
    uint32_t sequence
    # Under krb5i and krb5p: where the protected results begin in the reply, and the room kept after them.
    size_t results_at
    size_t trailer_room

cdef struct Request:
    Job job
    Connection* connection
    uint32_t epoch
    uint32_t xid
    # A wire.FLAVOR and, for those of Kerberos, the caller's name.
    uint32_t flavor
    Bytes principal
    Security security
    # If set, `reply` holds a call to the client.
    bint is_callback
    Cursor call
    Buffer call_buffer
    # A reply's segments: the bytes up to `reply.at`, with `payload` among them, then what `pipe` holds.
    Cursor reply
    Payload payload
    Pipe* pipe
    # A reference. With one, the payload follows the reply's bytes, and lies at `in_window`.
    Window* window
    uint8_t* in_window
    # How large a payload the client can take apart from the reply.
    size_t payload_room
    Buffer reply_buffer
    size_t reply_limit
    size_t wanted_room
    Compound compound
    # Not cleared between uses from here on.
    Credential claimed
    Credential credential
    FileStatus file_status
    uint64_t argument_space[ARGUMENT_WORDS]
    uint64_t transport_space[TRANSPORT_WORDS]
    uint8_t guard_before_call[GUARD_BYTES]
    uint8_t small_call[SMALL_BUFFER]
    uint8_t guard_after_call[GUARD_BYTES]
    uint8_t small_reply[SMALL_BUFFER]

# Tells the front end of a wire.CONNECTION_EVENT, whose bytes follow it.
# Its job has no function. A callback on its way out has the same form.
cdef struct Message:
    Job job
    uint64_t connection_id
    uint32_t event
    size_t length
