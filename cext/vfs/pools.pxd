from fusionpy._native.support.jobs cimport Worker

cdef void hand_over(Worker* worker) noexcept nogil
cdef const void* background_group(size_t hash) noexcept nogil
