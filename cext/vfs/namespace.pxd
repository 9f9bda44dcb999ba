from libc.stdint cimport uint32_t, uint64_t

from fusionpy._native.state.model cimport File
from fusionpy._native.support.cursor cimport Bytes
from fusionpy._native.vfs.credentials cimport Credential
from fusionpy._native.vfs.names cimport Name
from fusionpy._native.vfs.setattr cimport NewAttributes

cdef struct NewFile:
    uint32_t format
    uint64_t device
    Bytes link_text
    # Of a regular file: keep the descriptor that creates it.
    bint will_be_written

cdef int create_file(
    const Name* name, const NewFile* kind, const NewAttributes* attributes, const Credential* caller, File** created
) noexcept nogil
cdef int finish_creation(File* file, const NewAttributes* attributes, const Credential* caller) noexcept nogil
cdef int link_file(const File* file, const Name* name, const Credential* caller) noexcept nogil
cdef int remove_name(const Name* name, uint32_t format, const Credential* caller) noexcept nogil
cdef int rename_file(const Name* old, const Name* new, const Credential* caller) noexcept nogil
