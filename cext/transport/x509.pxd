from fusionpy._native.transport.libssl cimport BIO, X509, X509_STORE, X509_STORE_CTX

cdef enum:
    # Of a subject, an issuer or a serial number. The rest is cut off.
    LONGEST_FIELD = 255
    LONGEST_IDENTITY = 3 * LONGEST_FIELD + 2


cdef class Certificate:
    cdef X509* x509


cdef class Authority:
    cdef X509_STORE* store
    cdef readonly list certificates
    # By issuer.
    cdef readonly dict revocations_end_at


cdef class Text:
    cdef BIO* bio
    cdef bytes source
    cdef str content(self)

cdef size_t write_identity(const X509* certificate, char* text) noexcept nogil
cdef int amend_verdict(int is_valid, X509_STORE_CTX* check) noexcept nogil
cdef int refuse_password(char* buffer, int size, int is_writing, void* argument) noexcept nogil
cdef const char* take_error() noexcept nogil
