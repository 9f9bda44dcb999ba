// The framing of a COMPOUND over TCP: record mark, RPC header (RFC 5531) and operation count.
#pragma once

#include "xdr.h"

enum { RECORD_MARK_BYTES = 4, MAX_RECORD_BYTES = (1 << 20) + 4096 };

// A call being written.
typedef struct {
    Cursor cursor;
    uint8_t *start, *operation_count;
} Compound;

Compound begin_compound(uint8_t *buffer, size_t capacity, uint32_t xid, uint32_t user);

// Adds an operation, and returns the cursor at which to write its arguments.
Cursor *put_operation(Compound *compound, uint32_t operation);

// Returns the length of the finished record, with its mark.
size_t end_compound(Compound *compound);

// The length of what follows a record mark.
size_t record_length(const uint8_t *mark);

// Reads up to the first result of a reply, and returns its xid. Fails unless the COMPOUND succeeded.
uint32_t get_reply_header(Cursor *reply);

// Reads up to the body of the next result, which must be this operation's.
void expect_result(Cursor *reply, uint32_t operation);
