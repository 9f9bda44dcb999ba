"""What krb5.conf says about local names. Each call reads it afresh, and may wait for DNS or a plug-in."""

from libc.stdint cimport int32_t


cdef extern from "<krb5.h>" nogil:
    ctypedef struct Context "struct _krb5_context"
    ctypedef struct Principal "krb5_principal_data"
    const int32_t KRB5_LNAME_NOTRANS, KRB5_CONFIG_NOTENUFSPACE, KRB5_CONFIG_NODEFREALM, KRB5_PARSE_MALFORMED
    int32_t krb5_init_context(Context**)
    void krb5_free_context(Context*)
    int32_t krb5_get_default_realm(Context*, char**)
    void krb5_free_default_realm(Context*, char*)
    int32_t krb5_parse_name(Context*, const char*, Principal**)
    void krb5_free_principal(Context*, Principal*)
    int32_t krb5_aname_to_localname(Context*, const Principal*, int, char*)
    const char* krb5_get_error_message(Context*, int32_t)
    void krb5_free_error_message(Context*, const char*)

cdef enum:
    LONGEST_NAME = 1024


class KerberosError(Exception):
    """The library could not read its settings, or one of its plug-ins failed."""


cdef check(Context* context, int32_t code):
    cdef const char* message
    if code:
        message = krb5_get_error_message(context, code)
        text = message.decode("utf-8", "replace")
        krb5_free_error_message(context, message)
        raise KerberosError(text)


cdef Context* new_context() except NULL:
    cdef Context* context = NULL
    cdef int32_t code
    with nogil:
        code = krb5_init_context(&context)
    check(NULL, code)
    return context


def default_realm():
    """None if there is none."""
    cdef Context* context = new_context()
    cdef char* realm = NULL
    cdef int32_t code
    try:
        with nogil:
            code = krb5_get_default_realm(context, &realm)
        if code == KRB5_CONFIG_NODEFREALM:
            return None
        check(context, code)
        return <bytes>realm
    finally:
        krb5_free_default_realm(context, realm)
        krb5_free_context(context)


def local_name(bytes principal not None):
    """None if no rule gives one."""
    cdef Context* context = new_context()
    cdef const char* text = principal
    cdef Principal* parsed = NULL
    cdef char name[LONGEST_NAME]
    cdef int32_t code
    try:
        with nogil:
            code = krb5_parse_name(context, text, &parsed)
            if code == 0:
                code = krb5_aname_to_localname(context, parsed, sizeof(name), name)
        if code == KRB5_LNAME_NOTRANS or code == KRB5_CONFIG_NOTENUFSPACE or code == KRB5_PARSE_MALFORMED:
            return None
        check(context, code)
        return <bytes>name
    finally:
        krb5_free_principal(context, parsed)
        krb5_free_context(context)
