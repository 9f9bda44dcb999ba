cdef int open_child(int directory, const char* name, bint may_wait, int* descriptor) noexcept nogil
cdef int ask_modes(int descriptor, int modes, int* allowed) noexcept nogil
cdef size_t read_path(int descriptor, char* path) noexcept nogil
