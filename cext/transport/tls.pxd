from libc.stdint cimport uint8_t
from posix.uio cimport iovec

from fusionpy._native.rpc.model cimport Connection
from fusionpy._native.transport.libssl cimport SSL
from fusionpy._native.transport.x509 cimport LONGEST_IDENTITY

cdef enum Handshake:
    WANTS_TO_READ
    WANTS_TO_WRITE
    ESTABLISHED
    FAILED

# All zeros until the client asks for TLS.
cdef struct Tls:
    SSL* session
    Connection* connection
    bint is_established
    bint has_failed
    # The kernel encrypts what is written to the socket.
    bint is_offloaded
    # The last `receive_plaintext` has left bytes that the socket will not announce.
    bint has_unread
    # Received since the last data, or since the start.
    size_t idle_records
    size_t identity_length
    char identity[LONGEST_IDENTITY]

cdef bint open_tls(Tls* tls, Connection* connection, int descriptor) noexcept nogil
cdef Handshake shake_hands(Tls* tls) noexcept nogil
# These two return as recv and sendmsg do.
cdef ssize_t receive_plaintext(Tls* tls, uint8_t* target, size_t wanted) noexcept nogil
cdef ssize_t send_plaintext(Tls* tls, iovec* parts, size_t count) noexcept nogil
cdef void close_tls(Tls* tls) noexcept nogil
