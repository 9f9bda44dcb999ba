#include "security.h"

#include <gssapi/gssapi_krb5.h>

enum { AUTH_NONE = 0, AUTH_SYS = 1, RPCSEC_GSS = 6, AUTH_TLS = 7, GSS_VERSION = 1, GSS_DATA = 0, GSS_INIT = 1 };

static OM_uint32 minor;

static void check(OM_uint32 major, const char *step) {
    if (GSS_ERROR(major))
        fail("GSSAPI cannot %s: status %#x, %d", step, major, (int)minor);
}

static gss_buffer_desc buffer_of(Cursor bytes) { return (gss_buffer_desc){remaining(&bytes), bytes.position}; }

static void put_token(Cursor *cursor, gss_buffer_desc token) {
    put_opaque(cursor, token.value, token.length);
    gss_release_buffer(&minor, &token);
}

static void put_no_verifier(Cursor *call) {
    put_u32(call, AUTH_NONE);
    put_text(call, "");
}

static void put_gss_credential(const Security *security, Cursor *call, uint32_t procedure, uint32_t sequence) {
    put_u32(call, RPCSEC_GSS);
    uint8_t *length = advance(call, 4);
    put_u32(call, GSS_VERSION);
    put_u32(call, procedure);
    put_u32(call, sequence);
    put_u32(call, security->flavor);
    put_opaque(call, security->handle, security->handle_bytes);
    store_u32(length, call->position - length - 4);
}

static void put_sys_credential(Cursor *call, uint32_t user) {
    put_u32(call, AUTH_SYS);
    uint8_t *length = advance(call, 4);
    put_u32(call, 0);        // stamp
    put_text(call, "load");  // machine name
    put_u32(call, user);
    put_u32(call, user);  // group
    put_u32(call, 0);     // further groups
    store_u32(length, call->position - length - 4);
}

void put_tls_probe(Cursor *call) {
    put_u32(call, AUTH_TLS);
    put_text(call, "");
    put_no_verifier(call);
}

// Without mutual authentication, Kerberos needs only this one token.
void put_context_request(Security *security, Cursor *call, const char *service) {
    gss_buffer_desc text = {strlen(service), (void *)service}, token;
    gss_name_t name;
    check(gss_import_name(&minor, &text, GSS_C_NT_HOSTBASED_SERVICE, &name), "read the service's name");
    check(gss_init_sec_context(&minor, GSS_C_NO_CREDENTIAL, &security->context, name, gss_mech_krb5,
                               GSS_C_INTEG_FLAG | GSS_C_CONF_FLAG, 0, NULL, NULL, NULL, &token, NULL, NULL),
          "start a context");
    gss_release_name(&minor, &name);
    put_gss_credential(security, call, GSS_INIT, 0);
    put_no_verifier(call);
    put_token(call, token);
}

void get_context(Security *security, Cursor *results) {
    Cursor handle = get_opaque(results);
    security->handle_bytes = remaining(&handle);
    if (get_u32(results) != GSS_S_COMPLETE || security->handle_bytes > sizeof security->handle)
        fail("the server did not accept the ticket");
    memcpy(security->handle, handle.position, security->handle_bytes);
}

static gss_buffer_desc sign(const Security *security, const uint8_t *start, const uint8_t *end) {
    gss_buffer_desc text = {end - start, (void *)start}, signature;
    check(gss_get_mic(&minor, security->context, GSS_C_QOP_DEFAULT, &text, &signature), "sign");
    return signature;
}

uint8_t *put_credential(const Security *security, Cursor *call, const uint8_t *header, uint32_t sequence) {
    if (security->flavor == FLAVOR_SYS) {
        put_sys_credential(call, security->user);
        put_no_verifier(call);
        return call->position;
    }
    put_gss_credential(security, call, GSS_DATA, sequence);
    gss_buffer_desc signature = sign(security, header, call->position);
    put_u32(call, RPCSEC_GSS);
    put_token(call, signature);
    uint8_t *start = call->position;
    if (security->flavor != FLAVOR_KRB5) {
        advance(call, 4);  // the length
        put_u32(call, sequence);
    }
    return start;
}

void protect_arguments(const Security *security, Cursor *call, uint8_t *start) {
    gss_buffer_desc text = {call->position - start - 4, start + 4}, token;
    if (security->flavor == FLAVOR_KRB5I) {
        store_u32(start, text.length);
        put_token(call, sign(security, start + 4, call->position));
    } else if (security->flavor == FLAVOR_KRB5P) {
        check(gss_wrap(&minor, security->context, true, GSS_C_QOP_DEFAULT, &text, NULL, &token), "encrypt");
        call->position = start;
        put_token(call, token);
    }
}

static void verify(const Security *security, Cursor bytes, Cursor signature_bytes) {
    gss_buffer_desc text = buffer_of(bytes), signature = buffer_of(signature_bytes);
    check(gss_verify_mic(&minor, security->context, &text, &signature, NULL), "verify a reply");
}

void check_verifier(const Security *security, Cursor verifier, uint32_t sequence) {
    uint8_t text[4];
    store_u32(text, sequence);
    if (security->flavor != FLAVOR_SYS)
        verify(security, (Cursor){text, text + sizeof text}, verifier);
}

void open_results(const Security *security, Cursor *reply, uint32_t sequence) {
    if (security->flavor < FLAVOR_KRB5I)
        return;
    Cursor body = get_opaque(reply);
    if (security->flavor == FLAVOR_KRB5I) {
        verify(security, body, get_opaque(reply));
    } else {
        gss_buffer_desc token = buffer_of(body), text;
        check(gss_unwrap(&minor, security->context, &token, &text, NULL, NULL), "decrypt");
        body.end = (uint8_t *)memcpy(body.position, text.value, text.length) + text.length;
        gss_release_buffer(&minor, &text);
    }
    if (get_u32(&body) != sequence)
        fail("a reply holds another call's results");
    *reply = body;
}
