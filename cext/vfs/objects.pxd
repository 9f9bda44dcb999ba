from fusionpy._native.vfs.exports cimport Target


cdef class Object:
    cdef Target target

cdef Object wrap_target(Target owned)
cdef int raise_unless_ok(int status) except -1
