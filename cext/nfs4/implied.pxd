from fusionpy._native.rpc.model cimport Request
from fusionpy._native.state.model cimport File, State

cdef State* own_delegation(const Request* request, File* directory) noexcept nogil
cdef int grant_directory(Request* request, File* directory, State* parent, State** delegation) noexcept nogil
cdef int prepare_to_imply(Request* request, File* directory, File* subdirectory) noexcept nogil
cdef int prepare_to_resume(Request* request, File* file) noexcept nogil
cdef bint imply(Request* request, State* parent, File* subdirectory) noexcept nogil
cdef int mind_subdirectory(Request* request, File* directory, File* entry, bint can_wait) noexcept nogil
cdef State* suspend_implied(const Request* request, File* file) noexcept nogil
cdef void resume_implied(Request* request, State* parent, File* file) noexcept nogil
