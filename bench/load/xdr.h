// A bounds-checked cursor that writes or reads XDR (RFC 4506).
#pragma once

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "support.h"

typedef struct {
    uint8_t *position, *end;
} Cursor;

static inline size_t padded(size_t length) { return (length + 3) & ~(size_t)3; }

// Steps over some bytes and their padding, and returns where they start.
static inline uint8_t *advance(Cursor *cursor, size_t length) {
    uint8_t *start = cursor->position;
    if (padded(length) > (size_t)(cursor->end - start))
        fail("a message ends before a field of %zu bytes", length);
    cursor->position += padded(length);
    return start;
}

static inline void store_u32(uint8_t *place, uint32_t value) {
    value = htonl(value);
    memcpy(place, &value, sizeof value);
}

static inline uint32_t load_u32(const uint8_t *place) {
    uint32_t value;
    memcpy(&value, place, sizeof value);
    return ntohl(value);
}

static inline void put_u32(Cursor *cursor, uint32_t value) { store_u32(advance(cursor, 4), value); }

static inline void put_u64(Cursor *cursor, uint64_t value) {
    put_u32(cursor, value >> 32);
    put_u32(cursor, value);
}

static inline void put_fixed(Cursor *cursor, const void *bytes, size_t length) {
    uint8_t *place = advance(cursor, length);
    memcpy(place, bytes, length);
    memset(place + length, 0, padded(length) - length);
}

static inline void put_opaque(Cursor *cursor, const void *bytes, size_t length) {
    put_u32(cursor, length);
    put_fixed(cursor, bytes, length);
}

static inline void put_text(Cursor *cursor, const char *text) { put_opaque(cursor, text, strlen(text)); }

static inline uint32_t get_u32(Cursor *cursor) { return load_u32(advance(cursor, 4)); }

static inline uint64_t get_u64(Cursor *cursor) {
    uint64_t high = get_u32(cursor);
    return high << 32 | get_u32(cursor);
}

static inline void get_fixed(Cursor *cursor, void *bytes, size_t length) {
    memcpy(bytes, advance(cursor, length), length);
}

// Returns a cursor over the contents of a variable-length field.
static inline Cursor get_opaque(Cursor *cursor) {
    uint32_t length = get_u32(cursor);
    uint8_t *start = advance(cursor, length);
    return (Cursor){start, start + length};
}

static inline size_t remaining(const Cursor *cursor) { return cursor->end - cursor->position; }
