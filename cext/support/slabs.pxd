# A fixed number of equal blocks, for one thread. The last one freed is the next one used, while it is warm.

from libc.stdint cimport uint8_t

cdef struct Slab:
    size_t block_size
    size_t count
    size_t in_use
    void* freed
    uint8_t* untouched


cdef inline uint8_t* carve_slab(Slab* slab, uint8_t* memory, size_t block_size, size_t count) noexcept nogil:
    """Return the memory after the slab's."""
    slab[0] = Slab(block_size, count, 0, NULL, memory)
    return memory + block_size * count


cdef inline uint8_t* take_block(Slab* slab) noexcept nogil:
    cdef uint8_t* block = <uint8_t*>slab.freed
    if slab.in_use == slab.count:
        return NULL
    slab.in_use += 1
    if block != NULL:
        slab.freed = (<void**>block)[0]
        return block
    slab.untouched += slab.block_size
    return slab.untouched - slab.block_size


cdef inline void give_block(Slab* slab, void* block) noexcept nogil:
    (<void**>block)[0] = slab.freed
    slab.freed = block
    slab.in_use -= 1
