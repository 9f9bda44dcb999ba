#include "tls.h"

#include "support.h"

SSL *begin_tls(int socket) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *session = SSL_new(context);
    if (!session || !SSL_set_fd(session, socket) || SSL_connect(session) != 1)
        fail("the TLS handshake failed");
    SSL_CTX_free(context);
    return session;
}

void send_encrypted(SSL *session, const void *data, size_t length) {
    if (SSL_write(session, data, length) != (int)length)
        fail("cannot send under TLS");
}

size_t receive_decrypted(SSL *session, void *data, size_t least, size_t most) {
    size_t done = 0;
    while (done < least) {
        int received = SSL_read(session, (char *)data + done, most - done);
        if (received <= 0)
            fail("the server closed the connection or did not reply");
        done += received;
    }
    return done;
}
