#include "rpc.h"

enum { RPC_CALL = 0, RPC_REPLY = 1, RPC_VERSION = 2, RPC_ACCEPTED = 0, RPC_SUCCESS = 0 };
enum { AUTH_NONE = 0, AUTH_SYS = 1 };
enum { NFS_PROGRAM = 100003, NFS_VERSION = 4, NFS_MINOR_VERSION = 1, PROCEDURE_COMPOUND = 1 };
static const uint32_t LAST_FRAGMENT = 1u << 31;

static void put_credential(Cursor *cursor, uint32_t user) {
    put_u32(cursor, AUTH_SYS);
    uint8_t *length = advance(cursor, 4), *body = cursor->position;
    put_u32(cursor, 0);        // stamp
    put_text(cursor, "load");  // machine name
    put_u32(cursor, user);
    put_u32(cursor, user);  // group
    put_u32(cursor, 0);     // further groups
    store_u32(length, cursor->position - body);
}

Compound begin_compound(uint8_t *buffer, size_t capacity, uint32_t xid, uint32_t user) {
    Compound compound = {.cursor = {buffer, buffer + capacity}, .start = buffer};
    Cursor *cursor = &compound.cursor;
    advance(cursor, RECORD_MARK_BYTES);
    put_u32(cursor, xid);
    put_u32(cursor, RPC_CALL);
    put_u32(cursor, RPC_VERSION);
    put_u32(cursor, NFS_PROGRAM);
    put_u32(cursor, NFS_VERSION);
    put_u32(cursor, PROCEDURE_COMPOUND);
    put_credential(cursor, user);
    put_u32(cursor, AUTH_NONE);  // verifier, with an empty body
    put_text(cursor, "");
    put_text(cursor, "");  // tag
    put_u32(cursor, NFS_MINOR_VERSION);
    compound.operation_count = cursor->position;
    put_u32(cursor, 0);
    return compound;
}

Cursor *put_operation(Compound *compound, uint32_t operation) {
    store_u32(compound->operation_count, load_u32(compound->operation_count) + 1);
    put_u32(&compound->cursor, operation);
    return &compound->cursor;
}

size_t end_compound(Compound *compound) {
    size_t length = compound->cursor.position - compound->start;
    store_u32(compound->start, LAST_FRAGMENT | (length - RECORD_MARK_BYTES));
    return length;
}

size_t record_length(const uint8_t *mark) {
    uint32_t value = load_u32(mark), length = value & ~LAST_FRAGMENT;
    if (!(value & LAST_FRAGMENT) || length > MAX_RECORD_BYTES)
        fail("a reply is fragmented or too long (record mark %#x)", value);
    return length;
}

uint32_t get_reply_header(Cursor *reply) {
    uint32_t xid = get_u32(reply);
    if (get_u32(reply) != RPC_REPLY || get_u32(reply) != RPC_ACCEPTED)
        fail("the server denied an RPC call");
    get_u32(reply);  // verifier flavour and body
    get_opaque(reply);
    uint32_t rpc_status = get_u32(reply);
    if (rpc_status != RPC_SUCCESS)
        fail("an RPC call failed with status %u", rpc_status);
    uint32_t status = get_u32(reply);
    get_opaque(reply);  // tag
    uint32_t results = get_u32(reply);
    if (status)
        fail("operation %u of a COMPOUND failed with NFS status %u", results, status);
    return xid;
}

void expect_result(Cursor *reply, uint32_t operation) {
    uint32_t found = get_u32(reply), status = get_u32(reply);
    if (found != operation || status)
        fail("expected a result for operation %u, but got %u with status %u", operation, found, status);
}
