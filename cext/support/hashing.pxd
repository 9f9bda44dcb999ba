from libc.stdint cimport uint8_t, uint64_t


# Keyed, for whatever a client must not be able to forge.
cdef extern from "<sodium.h>" nogil:
    enum:
        SIPHASH_KEY_BYTES "crypto_shorthash_KEYBYTES"
    int siphash64 "crypto_shorthash_siphash24" (uint8_t* out, const uint8_t*, uint64_t, const uint8_t* key)
    int siphash128 "crypto_shorthash_siphashx24" (uint8_t* out, const uint8_t*, uint64_t, const uint8_t* key)
    int compare_in_constant_time "crypto_verify_16" (const uint8_t*, const uint8_t*)

# Unkeyed, for tables and for telling one call from another.
cdef extern from "<xxhash.h>" nogil:
    uint64_t xxhash "XXH3_64bits" (const void*, size_t)
