# What is used of OpenSSL 3.

from libc.stdint cimport uint64_t
from libc.time cimport tm


cdef extern from "<openssl/err.h>" nogil:
    unsigned long ERR_peek_error()
    const char* ERR_reason_error_string(unsigned long)
    void ERR_clear_error()
    int ERR_GET_REASON(unsigned long)

cdef extern from "<openssl/pem.h>" nogil:
    ctypedef struct BIO:
        pass
    ctypedef struct BIO_METHOD:
        pass
    ctypedef struct X509:
        pass
    ctypedef struct X509_CRL:
        pass
    ctypedef struct EVP_PKEY:
        pass
    ctypedef int (*PasswordFunction)(char*, int, int, void*) noexcept nogil
    enum:
        PEM_R_NO_START_LINE

    const BIO_METHOD* BIO_s_mem()
    BIO* BIO_new(const BIO_METHOD*)
    BIO* BIO_new_mem_buf(const void*, int)
    int BIO_free(BIO*)
    int BIO_printf(BIO*, const char*, ...)
    int BIO_read(BIO*, void*, int)
    long BIO_get_mem_data(BIO*, char**)
    bint BIO_get_ktls_send(BIO*)
    bint BIO_get_ktls_recv(BIO*)
    X509* PEM_read_bio_X509(BIO*, X509**, PasswordFunction, void*)
    X509_CRL* PEM_read_bio_X509_CRL(BIO*, X509_CRL**, PasswordFunction, void*)
    EVP_PKEY* PEM_read_bio_PrivateKey(BIO*, EVP_PKEY**, PasswordFunction, void*)
    int PEM_write_bio_X509(BIO*, const X509*)
    void EVP_PKEY_free(EVP_PKEY*)

cdef extern from "<openssl/x509v3.h>" nogil:
    ctypedef struct X509_NAME:
        pass
    ctypedef struct X509_STORE:
        pass
    ctypedef struct X509_STORE_CTX:
        pass
    ctypedef struct X509_STACK "STACK_OF(X509)":
        pass
    ctypedef struct ASN1_INTEGER:
        pass
    ctypedef struct ASN1_OBJECT:
        pass
    ctypedef struct ASN1_TIME:
        pass
    ctypedef struct EXTENDED_KEY_USAGE:
        pass
    ctypedef struct X509_EXTENSION:
        pass
    ctypedef int (*VerifyFunction)(int, X509_STORE_CTX*) noexcept nogil
    enum:
        XN_FLAG_RFC2253, ASN1_STRFLGS_ESC_MSB
        NID_ext_key_usage, NID_subject_alt_name
        X509_V_OK, X509_V_ERR_INVALID_PURPOSE
        X509_V_ERR_UNABLE_TO_GET_CRL, X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER, X509_V_ERR_CRL_SIGNATURE_FAILURE
        X509_V_FLAG_PARTIAL_CHAIN, X509_V_FLAG_CRL_CHECK, X509_V_FLAG_CRL_CHECK_ALL
        X509_CHECK_FLAG_NO_WILDCARDS, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT

    void X509_free(X509*)
    X509_NAME* X509_get_subject_name(const X509*)
    X509_NAME* X509_get_issuer_name(const X509*)
    const ASN1_INTEGER* X509_get0_serialNumber(const X509*)
    const ASN1_TIME* X509_get0_notBefore(const X509*)
    const ASN1_TIME* X509_get0_notAfter(const X509*)
    int X509_get_ext_by_NID(const X509*, int, int)
    X509_EXTENSION* X509_get_ext(const X509*, int)
    void* X509_get_ext_d2i(const X509*, int, int*, int*)
    int X509_check_host(X509*, const char*, size_t, unsigned int, char**)
    int X509_check_ip_asc(X509*, const char*, unsigned int)
    int X509_check_private_key(const X509*, const EVP_PKEY*)
    int X509_NAME_print_ex(BIO*, const X509_NAME*, int, unsigned long)
    int X509V3_EXT_print(BIO*, X509_EXTENSION*, unsigned long, int)
    int i2a_ASN1_INTEGER(BIO*, const ASN1_INTEGER*)
    int ASN1_TIME_to_tm(const ASN1_TIME*, tm*)
    int OBJ_obj2txt(char*, int, const ASN1_OBJECT*, int)
    int sk_ASN1_OBJECT_num(const EXTENDED_KEY_USAGE*)
    ASN1_OBJECT* sk_ASN1_OBJECT_value(const EXTENDED_KEY_USAGE*, int)
    void EXTENDED_KEY_USAGE_free(EXTENDED_KEY_USAGE*)

    void X509_CRL_free(X509_CRL*)
    X509_NAME* X509_CRL_get_issuer(const X509_CRL*)
    const ASN1_TIME* X509_CRL_get0_nextUpdate(const X509_CRL*)

    X509_STACK* sk_X509_new_null()
    int sk_X509_push(X509_STACK*, X509*)
    int sk_X509_num(const X509_STACK*)
    X509* sk_X509_value(const X509_STACK*, int)
    void sk_X509_free(X509_STACK*)

    X509_STORE* X509_STORE_new()
    void X509_STORE_free(X509_STORE*)
    int X509_STORE_add_cert(X509_STORE*, X509*)
    int X509_STORE_add_crl(X509_STORE*, X509_CRL*)
    int X509_STORE_set_flags(X509_STORE*, unsigned long)
    void X509_STORE_set_verify_cb(X509_STORE*, VerifyFunction)
    X509_STORE_CTX* X509_STORE_CTX_new()
    void X509_STORE_CTX_free(X509_STORE_CTX*)
    int X509_STORE_CTX_init(X509_STORE_CTX*, X509_STORE*, X509*, X509_STACK*)
    int X509_STORE_CTX_set_default(X509_STORE_CTX*, const char*)
    int X509_STORE_CTX_get_error(const X509_STORE_CTX*)
    int X509_STORE_CTX_get_error_depth(const X509_STORE_CTX*)
    X509_STACK* X509_STORE_CTX_get0_chain(const X509_STORE_CTX*)
    void X509_STORE_CTX_set_error(X509_STORE_CTX*, int)
    X509* X509_STORE_CTX_get0_cert(const X509_STORE_CTX*)
    X509* X509_STORE_CTX_get_current_cert(const X509_STORE_CTX*)
    void* X509_STORE_CTX_get_ex_data(const X509_STORE_CTX*, int)
    int X509_verify_cert(X509_STORE_CTX*)
    const char* X509_verify_cert_error_string(long)

cdef extern from "<openssl/ssl.h>" nogil:
    ctypedef struct SSL:
        pass
    ctypedef struct SSL_CTX:
        pass
    ctypedef struct SSL_METHOD:
        pass
    ctypedef int (*ProtocolFunction)(
        SSL*, const unsigned char**, unsigned char*, const unsigned char*, unsigned int, void*
    ) noexcept nogil
    ctypedef void (*MessageFunction)(int, int, int, const void*, size_t, SSL*, void*) noexcept nogil
    enum:
        TLS1_3_VERSION, SSL3_RT_MAX_PLAIN_LENGTH, SSL3_RT_HEADER
        SSL_VERIFY_PEER, SSL_SESS_CACHE_OFF, SSL_RECEIVED_SHUTDOWN
        SSL_MODE_ENABLE_PARTIAL_WRITE, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER, SSL_MODE_NO_AUTO_CHAIN
        SSL_ERROR_WANT_READ, SSL_ERROR_WANT_WRITE, SSL_ERROR_SSL, SSL_ERROR_ZERO_RETURN
        SSL_TLSEXT_ERR_OK, SSL_TLSEXT_ERR_ALERT_FATAL, OPENSSL_NPN_NEGOTIATED
    const uint64_t SSL_OP_ENABLE_KTLS, SSL_OP_CIPHER_SERVER_PREFERENCE, SSL_OP_IGNORE_UNEXPECTED_EOF

    const SSL_METHOD* TLS_server_method()
    SSL_CTX* SSL_CTX_new(const SSL_METHOD*)
    int SSL_CTX_up_ref(SSL_CTX*)
    void SSL_CTX_free(SSL_CTX*)
    int SSL_CTX_set_min_proto_version(SSL_CTX*, int)
    int SSL_CTX_set_ciphersuites(SSL_CTX*, const char*)
    int SSL_CTX_set1_groups_list(SSL_CTX*, const char*)
    long SSL_CTX_set_max_cert_list(SSL_CTX*, long)
    uint64_t SSL_CTX_set_options(SSL_CTX*, uint64_t)
    long SSL_CTX_set_mode(SSL_CTX*, long)
    long SSL_CTX_set_session_cache_mode(SSL_CTX*, long)
    int SSL_CTX_set_num_tickets(SSL_CTX*, size_t)
    void SSL_CTX_set_default_read_buffer_len(SSL_CTX*, size_t)
    void SSL_CTX_set1_cert_store(SSL_CTX*, X509_STORE*)
    void SSL_CTX_set_alpn_select_cb(SSL_CTX*, ProtocolFunction, void*)
    int SSL_CTX_use_certificate(SSL_CTX*, X509*)
    int SSL_CTX_add1_chain_cert(SSL_CTX*, X509*)
    int SSL_CTX_use_PrivateKey(SSL_CTX*, EVP_PKEY*)
    int SSL_select_next_proto(
        unsigned char**, unsigned char*, const unsigned char*, unsigned int, const unsigned char*, unsigned int
    )

    SSL* SSL_new(SSL_CTX*)
    void SSL_free(SSL*)
    int SSL_set_fd(SSL*, int)
    int SSL_get_fd(const SSL*)
    BIO* SSL_get_rbio(const SSL*)
    BIO* SSL_get_wbio(const SSL*)
    int SSL_set_app_data(SSL*, void*)
    void* SSL_get_app_data(const SSL*)
    int SSL_get_ex_data_X509_STORE_CTX_idx()
    void SSL_set_verify(SSL*, int, VerifyFunction)
    void SSL_set_read_ahead(SSL*, int)
    void SSL_set_msg_callback(SSL*, MessageFunction)
    void SSL_set_shutdown(SSL*, int)
    int SSL_accept(SSL*)
    int SSL_read(SSL*, void*, int)
    int SSL_write(SSL*, const void*, int)
    bint SSL_has_pending(const SSL*)
    int SSL_shutdown(SSL*)
    int SSL_get_error(const SSL*, int)
    long SSL_get_verify_result(const SSL*)
    const char* SSL_get_cipher_name(const SSL*)
    X509* SSL_get0_peer_certificate(const SSL*)
    X509_STACK* SSL_get0_verified_chain(const SSL*)
