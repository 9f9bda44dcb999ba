from libc.stdint cimport uint32_t

from fusionpy._native.protocol.model cimport Peer, Request
from fusionpy._native.support.cursor cimport Cursor
from fusionpy._native.vfs.exports cimport Export, Node, Target
from fusionpy._native.vfs.rules cimport Terms

cdef const Terms* terms_for(const Request* request, const Export* export) noexcept nogil
cdef bint has_terms_of(const Request* request, const Peer* other) noexcept nogil
cdef bint squash_alike(const Terms* one, const Terms* other) noexcept nogil
cdef bint is_offered(const Request* request, const Export* export) noexcept nogil
cdef bint is_visible(const Request* request, const Node* node) noexcept nogil
cdef const Export* export_behind(const Node* hidden) noexcept nogil
cdef list offered_flavors(const Request* request, const Target* target)
cdef uint32_t skip_to_claim(Cursor* call, uint32_t* share) noexcept nogil
cdef int require_flavor(Request* request) noexcept nogil
cdef int require_flavor_for_operation(Request* request) noexcept nogil
cdef int require_flavor_after_put(Request* request) noexcept nogil
