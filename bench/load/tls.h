// TLS for a client's socket. These calls wait, and the server's certificate is not checked: it is on loopback.
#pragma once

#include <openssl/ssl.h>

// Once the server has said STARTTLS.
SSL *begin_tls(int socket);
void send_encrypted(SSL *session, const void *data, size_t length);
// At least `least` bytes, and at most `most`. Returns how many.
size_t receive_decrypted(SSL *session, void *data, size_t least, size_t most);
