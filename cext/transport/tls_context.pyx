"""The certificate and the terms that new TLS connections get (RFC 9289 section 5)."""

cimport fusionpy._native.transport.libssl as ssl
from fusionpy._native.support.linux cimport (
    pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)
from fusionpy._native.transport.x509 cimport Authority, Certificate, Text, refuse_password, take_error

cdef enum:
    READ_AHEAD_BYTES = 64 << 10
    LONGEST_CHAIN = 32 << 10

# The fastest first. Linux clients may prefer ChaCha20, which has no instructions of its own.
cdef const char* CIPHERS = b"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
# None of the finite fields, with which one handshake could hold up its thread for a tenth of a second.
cdef bytes GROUPS = b"X25519:P-256:P-384"
cdef const unsigned char* SUNRPC = b"\x06sunrpc"

cdef pthread_mutex_t lock
pthread_mutex_init(&lock, NULL)
cdef ssl.SSL_CTX* offered = NULL


class BadKey(ValueError):
    """The text holds no private key that can be read without a password."""


class WrongKey(ValueError):
    """The key is not that of the first certificate."""


cdef int choose_protocol(
    SSL* session, const unsigned char** chosen, unsigned char* length, const unsigned char* listed,
    unsigned int listed_length, void* argument,
) noexcept nogil:
    """Not called for a client that lists none, as tlshd 1.0 does."""
    cdef int outcome = ssl.SSL_select_next_proto(
        <unsigned char**>chosen, length, SUNRPC, 1 + SUNRPC[0], listed, listed_length
    )
    return ssl.SSL_TLSEXT_ERR_OK if outcome == ssl.OPENSSL_NPN_NEGOTIATED else ssl.SSL_TLSEXT_ERR_ALERT_FATAL


cdef require(bint has_succeeded):
    if not has_succeeded:
        raise ValueError(take_error().decode())


cdef class Context:
    """Raises ValueError."""

    cdef ssl.SSL_CTX* context

    def __cinit__(self, list chain not None, bytes key not None, Authority authority not None):
        self.context = ssl.SSL_CTX_new(ssl.TLS_server_method())
        require(self.context != NULL)
        self.set_terms()
        ssl.SSL_CTX_set1_cert_store(self.context, authority.store)
        require(ssl.SSL_CTX_use_certificate(self.context, (<Certificate?>chain[0]).x509))
        for issuer in chain[1:]:
            require(ssl.SSL_CTX_add1_chain_cert(self.context, (<Certificate?>issuer).x509))
        self.set_key(Text(key), chain[0])

    def __dealloc__(self):
        ssl.SSL_CTX_free(self.context)

    cdef set_terms(self):
        require(ssl.SSL_CTX_set_min_proto_version(self.context, ssl.TLS1_3_VERSION))
        require(ssl.SSL_CTX_set_ciphersuites(self.context, CIPHERS))
        # OpenSSL knows the first from 3.5 on.
        hybrid_first = b"X25519MLKEM768:" + GROUPS
        if not ssl.SSL_CTX_set1_groups_list(self.context, hybrid_first):
            ssl.ERR_clear_error()
            require(ssl.SSL_CTX_set1_groups_list(self.context, GROUPS))
        ssl.SSL_CTX_set_max_cert_list(self.context, LONGEST_CHAIN)
        # Record marking shows a call that was cut short, and a client that restarts sends no closure alert.
        ssl.SSL_CTX_set_options(
            self.context,
            ssl.SSL_OP_ENABLE_KTLS | ssl.SSL_OP_CIPHER_SERVER_PREFERENCE | ssl.SSL_OP_IGNORE_UNEXPECTED_EOF,
        )
        ssl.SSL_CTX_set_mode(
            self.context,
            ssl.SSL_MODE_ENABLE_PARTIAL_WRITE | ssl.SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | ssl.SSL_MODE_NO_AUTO_CHAIN,
        )
        # With no resumption there is no early data, and every connection's certificate is checked.
        ssl.SSL_CTX_set_session_cache_mode(self.context, ssl.SSL_SESS_CACHE_OFF)
        require(ssl.SSL_CTX_set_num_tickets(self.context, 0))
        ssl.SSL_CTX_set_default_read_buffer_len(self.context, READ_AHEAD_BYTES)
        ssl.SSL_CTX_set_alpn_select_cb(self.context, choose_protocol, NULL)

    cdef set_key(self, Text text, Certificate own):
        cdef ssl.EVP_PKEY* key = ssl.PEM_read_bio_PrivateKey(text.bio, NULL, refuse_password, NULL)
        if key == NULL:
            raise BadKey(take_error().decode())
        try:
            if not ssl.X509_check_private_key(own.x509, key):
                raise WrongKey(take_error().decode())
            require(ssl.SSL_CTX_use_PrivateKey(self.context, key))
        finally:
            ssl.EVP_PKEY_free(key)


cdef SSL* new_session() noexcept nogil:
    """NULL unless TLS is offered."""
    pthread_mutex_lock(&lock)
    cdef SSL* session = NULL if offered == NULL else ssl.SSL_new(offered)
    pthread_mutex_unlock(&lock)
    return session


def offer(Context context):
    """To the connections that ask from now on, or to none. The others keep the context that they have."""
    global offered
    if context is not None:
        ssl.SSL_CTX_up_ref(context.context)
    pthread_mutex_lock(&lock)
    cdef ssl.SSL_CTX* replaced = offered
    offered = NULL if context is None else context.context
    pthread_mutex_unlock(&lock)
    ssl.SSL_CTX_free(replaced)
