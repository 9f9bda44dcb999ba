from libc.stdint cimport uint64_t

from fusionpy._native.protocol.model cimport Request
from fusionpy._native.support.table cimport Entry
from fusionpy._native.vfs.files cimport File

# What a client has agreed under SP4_MACH_CRED, or zeros.
cdef struct Protection:
    uint64_t machine_fingerprint
    # A bit for each opcode that the machine may send in a user's place.
    uint64_t allowed_operations
    bint needs_binding

# The first member of a session.
cdef struct SessionHead:
    Entry entry
    Protection protection

cdef bint admit_release(Request* request, const File* file) noexcept nogil
