# A native step returns an NFS status, or one of these to say why it has none yet.

cdef enum:
    MOVE_TO_PROTOCOL_THREAD = -1
    MOVE_TO_DATA_POOL = -2
    MOVE_TO_METADATA_POOL = -3
    MOVE_TO_FRONT_END = -4
    WAIT_FOR_BUFFER = -5
    # Another request will resume this one.
    WAIT_FOR_ORIGINAL = -6
    # The whole reply came from the replay cache.
    REPLAYED = -7
    # To the metadata pool, only for a thread that can act as the caller.
    MOVE_TO_SWITCH_USER = -8
    # Others' state may stand in the way of I/O without an open. The front end decides.
    ASK_FRONT_END = -9
    # A limit holds the operation back until the compound's `due_at`.
    WAIT_FOR_LIMIT = -10

cdef int status_of(int error_number) noexcept nogil
cdef int last_status() noexcept nogil
