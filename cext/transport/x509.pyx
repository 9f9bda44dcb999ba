"""X.509 certificates in PEM, and the authorities that vouch for them."""

import calendar

from libc.string cimport strcmp
from libc.time cimport tm

cimport fusionpy._native.transport.libssl as ssl

cdef unsigned long NAME_STYLE = ssl.XN_FLAG_RFC2253 & ~ssl.ASN1_STRFLGS_ESC_MSB
# id-kp-rpcTLSClient (RFC 9289 section 7.3), which OpenSSL does not know.
cdef const char* RPC_CLIENT = b"1.3.6.1.5.5.7.3.33"


cdef const char* take_error() noexcept nogil:
    """The first cause in this thread's queue of errors, which is then empty."""
    cdef const char* reason = ssl.ERR_reason_error_string(ssl.ERR_peek_error())
    ssl.ERR_clear_error()
    return <const char*>b"unknown error" if reason == NULL else reason


cdef int refuse_password(char* buffer, int size, int is_writing, void* argument) noexcept nogil:
    """OpenSSL would ask at the terminal."""
    return -1


cdef size_t write_identity(const X509* certificate, char* text) noexcept nogil:
    """Its subject, issuer and serial number, a line each, in at most LONGEST_IDENTITY bytes. Return their number."""
    cdef size_t length = 0
    cdef BIO* field
    for index in range(3):
        if index:
            text[length] = b"\n"
            length += 1
        field = ssl.BIO_new(ssl.BIO_s_mem())
        if index == 0:
            ssl.X509_NAME_print_ex(field, ssl.X509_get_subject_name(certificate), 0, NAME_STYLE)
        elif index == 1:
            ssl.X509_NAME_print_ex(field, ssl.X509_get_issuer_name(certificate), 0, NAME_STYLE)
        else:
            ssl.i2a_ASN1_INTEGER(field, ssl.X509_get0_serialNumber(certificate))
        length += max(0, ssl.BIO_read(field, text + length, LONGEST_FIELD))
        ssl.BIO_free(field)
    return length


cdef bint is_for_rpc_clients(const X509* certificate) noexcept nogil:
    cdef ssl.EXTENDED_KEY_USAGE* usages = <ssl.EXTENDED_KEY_USAGE*>ssl.X509_get_ext_d2i(
        certificate, ssl.NID_ext_key_usage, NULL, NULL
    )
    cdef char identifier[32]
    cdef bint is_found = False
    cdef int index
    for index in range(ssl.sk_ASN1_OBJECT_num(usages)):
        if ssl.OBJ_obj2txt(identifier, sizeof(identifier), ssl.sk_ASN1_OBJECT_value(usages, index), True) > 0:
            is_found |= strcmp(identifier, RPC_CLIENT) == 0
    ssl.EXTENDED_KEY_USAGE_free(usages)
    return is_found


cdef bint is_pardoned(const X509_STORE_CTX* check) noexcept nogil:
    cdef int error = ssl.X509_STORE_CTX_get_error(check)
    cdef int depth = ssl.X509_STORE_CTX_get_error_depth(check)
    if error == ssl.X509_V_ERR_INVALID_PURPOSE:
        return is_for_rpc_clients(ssl.X509_STORE_CTX_get_current_cert(check))
    # An authority is trusted as it stands. If it is an intermediate, its own issuer is not there to vouch for a list.
    return 0 < depth == ssl.sk_X509_num(ssl.X509_STORE_CTX_get0_chain(check)) - 1 and error in (
        ssl.X509_V_ERR_UNABLE_TO_GET_CRL,
        ssl.X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER,
        ssl.X509_V_ERR_CRL_SIGNATURE_FAILURE,
    )


cdef int amend_verdict(int is_valid, X509_STORE_CTX* check) noexcept nogil:
    """OpenSSL's, on one certificate of a client's chain."""
    if is_valid or not is_pardoned(check):
        return is_valid
    ssl.X509_STORE_CTX_set_error(check, ssl.X509_V_OK)
    return True


cdef class Text:
    """For OpenSSL to read or, with no source, to write."""

    def __cinit__(self, bytes source=None):
        self.source = source
        self.bio = ssl.BIO_new(ssl.BIO_s_mem()) if source is None else ssl.BIO_new_mem_buf(<char*>source, len(source))
        if self.bio == NULL:
            raise MemoryError

    def __dealloc__(self):
        ssl.BIO_free(self.bio)

    cdef str content(self):
        cdef char* data
        cdef long length = ssl.BIO_get_mem_data(self.bio, &data)
        return data[:length].decode(errors="backslashreplace")


cdef seconds_of(const ssl.ASN1_TIME* time):
    cdef tm parts
    if not ssl.ASN1_TIME_to_tm(time, &parts):
        raise ValueError("a date is damaged")
    return calendar.timegm(
        (parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec)
    )


cdef require_end_of_text():
    cdef bint is_at_end = ssl.ERR_GET_REASON(ssl.ERR_peek_error()) == ssl.PEM_R_NO_START_LINE
    cdef bytes reason = take_error()
    if not is_at_end:
        raise ValueError(reason.decode())


cdef class Certificate:
    """From `certificates_in`."""

    def __dealloc__(self):
        ssl.X509_free(self.x509)

    @property
    def identity(self):
        """As the audit log's events have it."""
        cdef char text[LONGEST_IDENTITY]
        return text[:write_identity(self.x509, text)]

    @property
    def pem(self):
        cdef Text text = Text()
        ssl.PEM_write_bio_X509(text.bio, self.x509)
        return text.content().encode()

    @property
    def not_before(self):
        return seconds_of(ssl.X509_get0_notBefore(self.x509))

    @property
    def not_after(self):
        return seconds_of(ssl.X509_get0_notAfter(self.x509))

    @property
    def alternative_names(self):
        """As OpenSSL prints them."""
        cdef Text text = Text()
        cdef int place = ssl.X509_get_ext_by_NID(self.x509, ssl.NID_subject_alt_name, -1)
        if place >= 0:
            ssl.X509V3_EXT_print(text.bio, ssl.X509_get_ext(self.x509, place), 0, 0)
        return text.content()

    def names(self, bytes host not None):
        """Whether a client that mounts this name or address would take it (RFC 9289 section 5.2.1)."""
        cdef unsigned int flags = ssl.X509_CHECK_FLAG_NO_WILDCARDS | ssl.X509_CHECK_FLAG_NEVER_CHECK_SUBJECT
        cdef bint is_named = (
            ssl.X509_check_ip_asc(self.x509, host, 0) == 1
            or ssl.X509_check_host(self.x509, host, len(host), flags, NULL) == 1
        )
        ssl.ERR_clear_error()
        return is_named


def certificates_in(bytes pem not None):
    """Raises ValueError."""
    cdef Text text = Text(pem)
    cdef Certificate certificate
    found = []
    ssl.ERR_clear_error()
    while True:
        certificate = Certificate()
        certificate.x509 = ssl.PEM_read_bio_X509(text.bio, NULL, refuse_password, NULL)
        if certificate.x509 == NULL:
            require_end_of_text()
            return found
        seconds_of(ssl.X509_get0_notBefore(certificate.x509))
        seconds_of(ssl.X509_get0_notAfter(certificate.x509))
        found.append(certificate)


cdef class Authority:
    """The certificates and revocation lists in a text. Each is trusted, whether or not it is a root.

    Raises ValueError.
    """

    def __cinit__(self, bytes pem not None):
        self.store = ssl.X509_STORE_new()
        if self.store == NULL:
            raise MemoryError
        self.certificates, self.revocations_end_at = certificates_in(pem), {}
        for certificate in self.certificates:
            if not ssl.X509_STORE_add_cert(self.store, (<Certificate>certificate).x509):
                raise ValueError(take_error().decode())
        ssl.X509_STORE_set_flags(self.store, ssl.X509_V_FLAG_PARTIAL_CHAIN)
        ssl.X509_STORE_set_verify_cb(self.store, amend_verdict)
        add_revocations(self, Text(pem))

    def __dealloc__(self):
        ssl.X509_STORE_free(self.store)

    def fault_of(self, list chain not None, bint is_client):
        """Why the first is not to be trusted, or None. The others may lead to this authority."""
        cdef X509* leaf = (<Certificate?>chain[0]).x509
        cdef ssl.X509_STACK* others = ssl.sk_X509_new_null()
        cdef X509_STORE_CTX* check = ssl.X509_STORE_CTX_new()
        cdef bint is_trusted
        try:
            for certificate in chain[1:]:
                ssl.sk_X509_push(others, (<Certificate?>certificate).x509)
            if check == NULL or not ssl.X509_STORE_CTX_init(check, self.store, leaf, others):
                raise MemoryError
            if is_client:
                ssl.X509_STORE_CTX_set_default(check, b"ssl_client")
            with nogil:
                is_trusted = ssl.X509_verify_cert(check) == 1
            if is_trusted:
                return None
            return ssl.X509_verify_cert_error_string(ssl.X509_STORE_CTX_get_error(check)).decode()
        finally:
            ssl.X509_STORE_CTX_free(check)
            ssl.sk_X509_free(others)
            ssl.ERR_clear_error()


cdef note_end(dict ends, const ssl.X509_CRL* revoked):
    """Only an issuer's latest list need be current."""
    cdef const ssl.ASN1_TIME* end = ssl.X509_CRL_get0_nextUpdate(revoked)
    cdef Text issuer = Text()
    if end != NULL:
        ssl.X509_NAME_print_ex(issuer.bio, ssl.X509_CRL_get_issuer(revoked), 0, NAME_STYLE)
        ends[issuer.content()] = max(seconds_of(end), ends.get(issuer.content(), 0))


cdef add_revocations(Authority authority, Text text):
    cdef ssl.X509_CRL* revoked = ssl.PEM_read_bio_X509_CRL(text.bio, NULL, refuse_password, NULL)
    while revoked != NULL:
        try:
            if not ssl.X509_STORE_add_crl(authority.store, revoked):
                raise ValueError(take_error().decode())
            note_end(authority.revocations_end_at, revoked)
        finally:
            ssl.X509_CRL_free(revoked)
        ssl.X509_STORE_set_flags(authority.store, ssl.X509_V_FLAG_CRL_CHECK | ssl.X509_V_FLAG_CRL_CHECK_ALL)
        revoked = ssl.PEM_read_bio_X509_CRL(text.bio, NULL, refuse_password, NULL)
    require_end_of_text()
