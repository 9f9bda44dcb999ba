#include "client.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

enum { HEADER_ROOM = 8192, FILLER = 0x5a, SOCKET_BUFFER_BYTES = 4 << 20, SETUP_TIMEOUT_SECONDS = 120 };
enum { SUPPORTS_REFERRALS = 0x1, BIND_PRINCIPAL_STATEID = 0x100, PROTECT_NONE = 0, BACKCHANNEL_FLAG = 0x2 };
enum { CALLBACK_PROGRAM = 0x40000000, CALLBACK_AUTH_NONE = 0, SEQUENCE_RESULT_BYTES = 36 };

typedef struct {
    uint32_t request_bytes, reply_bytes, cached_reply_bytes, operations, slots;
} Channel;

// Close to what Linux asks for: 1 MiB of data, with room for headers.
static const Channel FORE_CHANNEL = {1049620, 1049480, 7584, 16, MAX_SLOTS};
static const Channel BACK_CHANNEL = {4096, 4096, 0, 2, 16};

static int connect_to_loopback(uint16_t port, uint32_t host) {
    struct sockaddr_in source = {AF_INET, 0, {htonl(INADDR_LOOPBACK + host)}, {0}};
    struct sockaddr_in server = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval timeout = {.tv_sec = SETUP_TIMEOUT_SECONDS};
    int connection = socket(AF_INET, SOCK_STREAM, 0), enabled = 1;
    // Left to the kernel, clients' buffers end up between 0.4 and 16 MiB, and the small ones read at half the rate.
    int buffer_bytes = SOCKET_BUFFER_BYTES;
    if (connection < 0 || setsockopt(connection, SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, sizeof buffer_bytes) ||
        setsockopt(connection, SOL_SOCKET, SO_SNDBUFFORCE, &buffer_bytes, sizeof buffer_bytes) ||
        bind(connection, (struct sockaddr *)&source, sizeof source) ||
        connect(connection, (struct sockaddr *)&server, sizeof server) ||
        setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled) ||
        setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout))
        fail("cannot connect to 127.0.0.1:%u: %m", port);
    return connection;
}

static Compound begin_sessionless_call(Client *client, uint32_t slot_number) {
    Slot *slot = &client->slots[slot_number];
    slot->xid = ++client->calls_made << XID_SLOT_BITS | slot_number;
    return begin_compound(slot->request, client->request_capacity, slot->xid, &client->security);
}

Compound begin_call(Client *client, uint32_t slot, bool cache_reply) {
    Compound call = begin_sessionless_call(client, slot);
    Cursor *arguments = put_operation(&call, OP_SEQUENCE);
    put_fixed(arguments, client->session, sizeof client->session);
    put_u32(arguments, ++client->slots[slot].sequence);
    put_u32(arguments, slot);
    put_u32(arguments, client->slot_count - 1);
    put_u32(arguments, cache_reply);
    return call;
}

uint32_t begin_reply(const Client *client, Cursor *reply) {
    uint32_t xid = get_reply_header(reply, &client->security), slot = xid & XID_SLOT_MASK;
    if (slot >= client->slot_count || client->slots[slot].xid != xid)
        fail("a reply has the xid %#x, which is no call's", xid);
    expect_result(reply, OP_SEQUENCE);
    advance(reply, SEQUENCE_RESULT_BYTES);
    return slot;
}

static void receive_exactly(Client *client, size_t length) {
    if (client->tls)
        receive_decrypted(client->tls, client->input, length, length);
    else if (recv(client->socket, client->input, length, MSG_WAITALL) != (ssize_t)length)
        fail("the server closed the connection or did not reply");
}

static Cursor exchange(Client *client, Compound *call) {
    size_t length = end_compound(call);
    if (client->tls)
        send_encrypted(client->tls, call->start, length);
    else if (send(client->socket, call->start, length, MSG_NOSIGNAL) != (ssize_t)length)
        fail("cannot send: %m");
    Cursor record;
    do {
        receive_exactly(client, RECORD_MARK_BYTES);
        length = record_length(client->input);
        receive_exactly(client, length);
        record = (Cursor){client->input, client->input + length};
    } while (is_callback(record));
    return record;
}

Cursor call_and_wait(Client *client, Compound *call) {
    Cursor reply = exchange(client, call);
    begin_reply(client, &reply);
    return reply;
}

static Cursor sessionless_call_and_wait(Client *client, Compound *call, uint32_t operation) {
    Cursor reply = exchange(client, call);
    get_reply_header(&reply, &client->security);
    expect_result(&reply, operation);
    return reply;
}

static void start_tls(Client *client) {
    Compound call = begin_null(client->slots[0].request, client->request_capacity);
    put_tls_probe(&call.cursor);
    Cursor reply = exchange(client, &call);
    uint32_t xid;
    get_acceptance(&reply, &xid);
    client->tls = begin_tls(client->socket);
}

static void create_context(Client *client) {
    const char *service = getenv("NFSLOAD_SERVICE");
    if (!service)
        fail("Kerberos needs the server's name, such as nfs@host, in NFSLOAD_SERVICE");
    Compound call = begin_null(client->slots[0].request, client->request_capacity);
    put_context_request(&client->security, &call.cursor, service);
    Cursor reply = exchange(client, &call);
    uint32_t xid;
    get_acceptance(&reply, &xid);
    get_context(&client->security, &reply);
}

// Returns the sequence number for CREATE_SESSION.
static uint32_t exchange_id(Client *client) {
    char owner[64];
    snprintf(owner, sizeof owner, "nfsload-%d-%u", getpid(), client->security.user);
    Compound call = begin_sessionless_call(client, 0);
    Cursor *arguments = put_operation(&call, OP_EXCHANGE_ID);
    put_u64(arguments, time(NULL));  // boot verifier
    put_text(arguments, owner);
    put_u32(arguments, SUPPORTS_REFERRALS | BIND_PRINCIPAL_STATEID);
    put_u32(arguments, PROTECT_NONE);
    put_u32(arguments, 0);  // implementation ids
    Cursor reply = sessionless_call_and_wait(client, &call, OP_EXCHANGE_ID);
    client->id = get_u64(&reply);
    return get_u32(&reply);
}

static void put_channel(Cursor *cursor, const Channel *channel) {
    put_u32(cursor, 0);  // header padding
    put_u32(cursor, channel->request_bytes);
    put_u32(cursor, channel->reply_bytes);
    put_u32(cursor, channel->cached_reply_bytes);
    put_u32(cursor, channel->operations);
    put_u32(cursor, channel->slots);
    put_u32(cursor, 0);  // RDMA read depths
}

static void create_session(Client *client, uint32_t sequence, bool has_backchannel) {
    Compound call = begin_sessionless_call(client, 0);
    Cursor *arguments = put_operation(&call, OP_CREATE_SESSION);
    put_u64(arguments, client->id);
    put_u32(arguments, sequence);
    put_u32(arguments, has_backchannel ? BACKCHANNEL_FLAG : 0);
    put_channel(arguments, &FORE_CHANNEL);
    put_channel(arguments, &BACK_CHANNEL);
    put_u32(arguments, CALLBACK_PROGRAM);
    put_u32(arguments, 1);  // callback flavours
    put_u32(arguments, CALLBACK_AUTH_NONE);
    Cursor reply = sessionless_call_and_wait(client, &call, OP_CREATE_SESSION);
    get_fixed(&reply, client->session, sizeof client->session);
    advance(&reply, 7 * 4);  // sequence, flags and the fore channel's fields before its slots
    uint32_t granted = get_u32(&reply);
    if (granted < client->slot_count)
        fail("the server grants %u slots, and the depth is %u", granted, client->slot_count);
}

void start_client(Client *client, uint16_t port, uint32_t host, Security security, uint32_t slot_count,
                  size_t data_bytes, bool has_backchannel) {
    *client = (Client){
        .socket = connect_to_loopback(port, host),
        .security = security,
        .slot_count = slot_count,
        .request_capacity = data_bytes + HEADER_ROOM,
        .input = allocate(2, RECORD_MARK_BYTES + MAX_RECORD_BYTES),
    };
    for (Slot *slot = client->slots; slot < client->slots + slot_count; slot++)
        slot->request = memset(allocate(1, client->request_capacity), FILLER, client->request_capacity);
    if (security.has_tls)
        start_tls(client);
    if (security.flavor != FLAVOR_SYS)
        create_context(client);
    create_session(client, exchange_id(client), has_backchannel);
    Compound call = begin_call(client, 0, false);
    put_u32(put_operation(&call, OP_RECLAIM_COMPLETE), false);  // not for just one file system
    call_and_wait(client, &call);
}

void stop_client(Client *client) {
    Compound call = begin_sessionless_call(client, 0);
    put_fixed(put_operation(&call, OP_DESTROY_SESSION), client->session, sizeof client->session);
    sessionless_call_and_wait(client, &call, OP_DESTROY_SESSION);
    call = begin_sessionless_call(client, 0);
    put_u64(put_operation(&call, OP_DESTROY_CLIENTID), client->id);
    sessionless_call_and_wait(client, &call, OP_DESTROY_CLIENTID);
    SSL_free(client->tls);
    close(client->socket);
}

// One call for each name, so that no path is too deep for a COMPOUND.
Handle look_up_path(Client *client, const char *path) {
    Handle handle;
    Compound call = begin_call(client, 0, false);
    put_operation(&call, OP_PUTROOTFH);
    put_operation(&call, OP_GETFH);
    Cursor reply = call_and_wait(client, &call);
    expect_result(&reply, OP_PUTROOTFH);
    get_handle(&reply, &handle);

    char *names = strcpy(allocate(1, strlen(path) + 1), path);
    for (char *name = strtok(names, "/"); name; name = strtok(NULL, "/")) {
        call = begin_call(client, 0, false);
        put_handle(&call, &handle);
        put_lookup(&call, name);
        put_operation(&call, OP_GETFH);
        reply = call_and_wait(client, &call);
        expect_result(&reply, OP_PUTFH);
        expect_result(&reply, OP_LOOKUP);
        get_handle(&reply, &handle);
    }
    free(names);
    return handle;
}
