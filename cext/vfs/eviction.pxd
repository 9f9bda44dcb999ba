cdef int make_room(bint may_wait) noexcept nogil
cdef void evict_bucket_of(size_t hash) noexcept nogil
