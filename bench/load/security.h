// A client's credential: AUTH_SYS, or RPCSEC_GSS (RFC 2203) with the ticket in the default credential cache.
#pragma once

#include <gssapi/gssapi.h>

#include "xdr.h"

// After the first, these are the numbers of RPCSEC_GSS's services.
typedef enum { FLAVOR_SYS, FLAVOR_KRB5, FLAVOR_KRB5I, FLAVOR_KRB5P } Flavor;

typedef struct {
    Flavor flavor;
    uint32_t user;
    bool has_tls;
    gss_ctx_id_t context;
    uint8_t handle[64];
    size_t handle_bytes;
} Security;

// The rest of a call to the NULL procedure that creates a context with `service`, such as nfs@host, and its answer.
void put_context_request(Security *security, Cursor *call, const char *service);
void get_context(Security *security, Cursor *results);

// The rest of a call to the NULL procedure that asks for TLS (RFC 9289).
void put_tls_probe(Cursor *call);

// Follows the RPC header that begins at `header`. Returns where the arguments' protection begins.
uint8_t *put_credential(const Security *security, Cursor *call, const uint8_t *header, uint32_t sequence);
void protect_arguments(const Security *security, Cursor *call, uint8_t *start);

void check_verifier(const Security *security, Cursor verifier, uint32_t sequence);
// Leaves the cursor on the plain results.
void open_results(const Security *security, Cursor *reply, uint32_t sequence);
