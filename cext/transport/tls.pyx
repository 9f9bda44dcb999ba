"""One connection's TLS, on a socket that never blocks. The front end hears how each handshake ends."""

from libc cimport errno
from libc.stdint cimport int64_t, uint32_t

cimport fusionpy._native.transport.libssl as ssl
cimport wire
from fusionpy._native.rpc.messages cimport tell_front_end
from fusionpy._native.support.atomics cimport atomic_add, atomic_get
from fusionpy._native.support.cursor cimport Bytes, Cursor, cursor_over, put_raw, remaining
from fusionpy._native.transport.tls_context cimport new_session
from fusionpy._native.transport.x509 cimport amend_verdict, take_error, write_identity


cdef extern from "<netinet/in.h>" nogil:
    enum:
        IPPROTO_TCP
    int setsockopt(int, int, int, const void*, unsigned int)

cdef extern from "<netinet/tcp.h>":
    enum:
        TCP_CORK

cdef enum:
    RECORD_BYTES = 16 << 10
    # Those of the longest call or reply. Other connections have their turn after so many, however small they are.
    RECORDS_PER_TURN = 65
    # OpenSSL would work through any number of key updates, or of a handshake's fragments, without returning.
    MOST_IDLE_RECORDS = 128

assert <int>RECORD_BYTES == <int>ssl.SSL3_RT_MAX_PLAIN_LENGTH

cdef const char* TOO_MANY_RECORDS = b"too many records without data"
cdef int64_t handshakes = 0
cdef int64_t failures = 0


cdef int check_certificate(int is_valid, ssl.X509_STORE_CTX* check) noexcept nogil:
    """Only here is a certificate that fails still at hand."""
    cdef SSL* session = <SSL*>ssl.X509_STORE_CTX_get_ex_data(check, ssl.SSL_get_ex_data_X509_STORE_CTX_idx())
    cdef Tls* tls = <Tls*>ssl.SSL_get_app_data(session)
    if not tls.identity_length:
        tls.identity_length = write_identity(ssl.X509_STORE_CTX_get0_cert(check), tls.identity)
    return amend_verdict(is_valid, check)


cdef void count_record(
    int is_sent, int version, int kind, const void* message, size_t length, SSL* session, void* argument
) noexcept nogil:
    cdef Tls* tls
    if kind == ssl.SSL3_RT_HEADER and not is_sent:
        tls = <Tls*>ssl.SSL_get_app_data(session)
        tls.idle_records += 1
        if tls.idle_records > MOST_IDLE_RECORDS:
            ssl.SSL_set_shutdown(session, ssl.SSL_RECEIVED_SHUTDOWN)


cdef bint open_tls(Tls* tls, Connection* connection, int descriptor) noexcept nogil:
    """Return whether TLS is offered."""
    tls.session, tls.connection = new_session(), connection
    if tls.session == NULL or not (ssl.SSL_set_fd(tls.session, descriptor) and ssl.SSL_set_app_data(tls.session, tls)):
        close_tls(tls)
        return False
    # Every client is asked for a certificate. It may give none, but not a bad one (RFC 9289 section 4.2).
    ssl.SSL_set_verify(tls.session, ssl.SSL_VERIFY_PEER, check_certificate)
    ssl.SSL_set_msg_callback(tls.session, count_record)
    return True


cdef void tell(Tls* tls, uint32_t event, ssl.BIO* text) noexcept nogil:
    """It frees the text."""
    cdef char* data = NULL
    cdef long length = ssl.BIO_get_mem_data(text, &data)
    tell_front_end(tls.connection, event, <uint8_t*>data, max(length, 0))
    ssl.BIO_free(text)


cdef void report_failure(Tls* tls, const char* cause) noexcept nogil:
    """A line for the cause, then those of the certificate if the client has shown one."""
    cdef ssl.BIO* text = ssl.BIO_new(ssl.BIO_s_mem())
    atomic_add(&failures, 1)
    ssl.BIO_printf(text, b"%s\n%.*s", cause, <int>tls.identity_length, tls.identity)
    tell(tls, wire.CONNECTION_EVENT_TLS_FAILED, text)


cdef void report_success(Tls* tls, bint has_certificate) noexcept nogil:
    """A line for the cipher, then the client's chain in PEM."""
    cdef ssl.BIO* text = ssl.BIO_new(ssl.BIO_s_mem())
    cdef ssl.X509_STACK* chain = ssl.SSL_get0_verified_chain(tls.session) if has_certificate else NULL
    cdef const char* place = b" in the kernel" if tls.is_offloaded else b""
    cdef int index
    atomic_add(&handshakes, 1)
    ssl.BIO_printf(text, b"%s%s\n", ssl.SSL_get_cipher_name(tls.session), place)
    for index in range(ssl.sk_X509_num(chain)):
        ssl.PEM_write_bio_X509(text, ssl.sk_X509_value(chain, index))
    tell(tls, wire.CONNECTION_EVENT_TLS_BEGUN, text)


cdef void establish(Tls* tls) noexcept nogil:
    cdef bint has_certificate = ssl.SSL_get0_peer_certificate(tls.session) != NULL
    tls.is_established = True
    tls.is_offloaded = ssl.BIO_get_ktls_send(ssl.SSL_get_wbio(tls.session))
    # Only now, since the kernel could not have taken over after a read ahead.
    ssl.SSL_set_read_ahead(tls.session, not ssl.BIO_get_ktls_recv(ssl.SSL_get_rbio(tls.session)))
    tls.connection.peer.xprtsec = wire.XPRTSEC_MTLS if has_certificate else wire.XPRTSEC_TLS
    tls.connection.certificate = Bytes(<uint8_t*>tls.identity, tls.identity_length)
    report_success(tls, has_certificate)


cdef Handshake shake_hands(Tls* tls) noexcept nogil:
    ssl.ERR_clear_error()
    cdef int result = ssl.SSL_accept(tls.session)
    if result == 1:
        establish(tls)
        return ESTABLISHED
    cdef int error = ssl.SSL_get_error(tls.session, result)
    if error in (ssl.SSL_ERROR_WANT_READ, ssl.SSL_ERROR_WANT_WRITE):
        return WANTS_TO_READ if error == ssl.SSL_ERROR_WANT_READ else WANTS_TO_WRITE
    cdef const char* cause = take_error()
    if ssl.SSL_get_verify_result(tls.session) != ssl.X509_V_OK:
        cause = ssl.X509_verify_cert_error_string(ssl.SSL_get_verify_result(tls.session))
    elif tls.idle_records > MOST_IDLE_RECORDS:
        cause = TOO_MANY_RECORDS
    elif error != ssl.SSL_ERROR_SSL:
        cause = b"the client hung up"
    report_failure(tls, cause)
    return FAILED


cdef ssize_t outcome_of(Tls* tls, int result, size_t done) noexcept nogil:
    """After a read or a write that has moved nothing, when earlier ones have moved `done` bytes."""
    cdef int error = ssl.SSL_get_error(tls.session, result)
    if error in (ssl.SSL_ERROR_WANT_READ, ssl.SSL_ERROR_WANT_WRITE):
        errno.errno = errno.EAGAIN
        return <ssize_t>done if done else -1
    cdef const char* cause = take_error()
    tls.has_failed = error != ssl.SSL_ERROR_ZERO_RETURN
    if tls.idle_records > MOST_IDLE_RECORDS:
        report_failure(tls, TOO_MANY_RECORDS)
    elif error == ssl.SSL_ERROR_SSL:
        report_failure(tls, cause)
    errno.errno = errno.ECONNRESET
    return -1


cdef ssize_t receive_plaintext(Tls* tls, uint8_t* target, size_t wanted) noexcept nogil:
    cdef size_t done = 0
    cdef int got, records
    tls.has_unread = False
    for _ in range(RECORDS_PER_TURN):
        got = ssl.SSL_read(tls.session, target + done, wanted - done)
        if got <= 0:
            return outcome_of(tls, got, done)
        records, tls.idle_records = tls.idle_records, 0
        done += got
        # Key updates cost far more than data, so they end the turn.
        if records > 1:
            break
        # A short record most likely ends a call. If not, the socket will say so.
        if done == wanted or (got < RECORD_BYTES and not ssl.SSL_has_pending(tls.session)):
            break
    tls.has_unread = ssl.SSL_has_pending(tls.session)
    return done


cdef Bytes take_record(iovec** parts, const iovec* end, uint8_t* storage) noexcept nogil:
    """Small parts are gathered in `storage`. After a write that must wait, the same bytes come first again."""
    cdef Cursor gathered = cursor_over(storage, RECORD_BYTES)
    cdef iovec* part = parts[0]
    cdef uint8_t* start = <uint8_t*>part.iov_base
    cdef size_t length
    if part.iov_len > RECORD_BYTES:
        part[0] = iovec(start + <size_t>RECORD_BYTES, part.iov_len - RECORD_BYTES)
        return Bytes(start, RECORD_BYTES)
    while part != end and remaining(&gathered):
        length = min(part.iov_len, remaining(&gathered))
        put_raw(&gathered, part.iov_base, length)
        part[0] = iovec(<uint8_t*>part.iov_base + length, part.iov_len - length)
        part += part.iov_len == 0
    parts[0] = part
    return Bytes(storage, gathered.at)


cdef inline void set_cork(Tls* tls, int is_on) noexcept nogil:
    setsockopt(ssl.SSL_get_fd(tls.session), IPPROTO_TCP, TCP_CORK, &is_on, sizeof(is_on))


cdef ssize_t send_plaintext(Tls* tls, iovec* parts, size_t count) noexcept nogil:
    """It uses up `parts`. What it has not counted as sent must come again, though it may have moved."""
    cdef uint8_t storage[RECORD_BYTES]
    cdef const iovec* end = parts + count
    cdef Bytes record = take_record(&parts, end, storage)
    # Each record would otherwise be a segment of its own.
    cdef bint is_corked = parts != end
    cdef size_t done = 0
    cdef int sent = 0
    if is_corked:
        set_cork(tls, True)
    for _ in range(RECORDS_PER_TURN):
        sent = ssl.SSL_write(tls.session, record.data, record.length)
        done += max(sent, 0)
        if sent != <int>record.length or parts == end:
            break
        record = take_record(&parts, end, storage)
    if is_corked:
        set_cork(tls, False)
    return <ssize_t>done if sent > 0 else outcome_of(tls, sent, done)


cdef void close_tls(Tls* tls) noexcept nogil:
    """The closure alert goes if it can at once."""
    if tls.session == NULL:
        return
    if tls.is_established and not tls.has_failed:
        ssl.SSL_shutdown(tls.session)
    ssl.SSL_free(tls.session)
    ssl.ERR_clear_error()
    tls.session = NULL


def counters():
    return {"tls_handshakes": atomic_get(&handshakes), "tls_failures": atomic_get(&failures)}
