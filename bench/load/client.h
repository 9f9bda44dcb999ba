// One NFS client: a user of its own, a connection to loopback and a session.
#pragma once

#include "nfs.h"
#include "tls.h"

enum { MAX_SLOTS = 64 };

typedef struct {
    uint8_t *request;
    uint32_t sequence, xid;
} Slot;

typedef struct {
    int socket;
    SSL *tls;  // NULL in the clear
    Security security;
    uint32_t slot_count, calls_made;
    uint64_t id;
    uint8_t session[16];
    Slot slots[MAX_SLOTS];
    size_t request_capacity;
    uint8_t *input;  // room for two records
} Client;

// Connects from the address `host` places after 127.0.0.1, and sets up a session whose calls can each carry
// `data_bytes` of file data.
// It answers no callback, so nothing may make the server recall a delegation.
void start_client(Client *client, uint16_t port, uint32_t host, Security security, uint32_t slot_count,
                  size_t data_bytes, bool has_backchannel);
void stop_client(Client *client);

// Starts a call, with its SEQUENCE, in the slot's buffer.
Compound begin_call(Client *client, uint32_t slot, bool cache_reply);

// Reads a reply up to the result after SEQUENCE, and returns the slot that it answers.
uint32_t begin_reply(const Client *client, Cursor *reply);

// Sends a call from begin_call and waits for its reply. Only for use while nothing else is in flight.
Cursor call_and_wait(Client *client, Compound *call);

Handle look_up_path(Client *client, const char *path);
