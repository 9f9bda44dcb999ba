from fusionpy._native.support.jobs cimport Worker

cdef void hand_over(Worker* worker) noexcept nogil
