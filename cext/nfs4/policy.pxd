from fusionpy._native.rpc.model cimport Peer, Request
from fusionpy._native.vfs.exports cimport Export, Filehandle
from fusionpy._native.vfs.rules cimport ExportOptions

cdef const ExportOptions* options_for(const Request* request, const Export* export) noexcept nogil
cdef bint has_options_of(const Request* request, const Peer* other) noexcept nogil
cdef bint needs_more_tls(const Request* request, const Export* export) noexcept nogil
cdef int choose_options(Request* request, const Export* export, const ExportOptions** options) noexcept nogil
cdef int refuse_flavor(Request* request, const Export* export) noexcept nogil
cdef bint is_port_trusted(const Peer* peer) noexcept nogil
cdef bint is_shut_out(const Peer* peer) noexcept nogil
cdef list offered_flavors(const Request* request, const Filehandle* target)
cdef int require_like_exports(const Request* request) noexcept nogil
cdef int require_flavor(Request* request) noexcept nogil
cdef int require_flavor_for_operation(Request* request) noexcept nogil
cdef int require_flavor_after_put(Request* request) noexcept nogil
