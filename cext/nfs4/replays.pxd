from libc.stdint cimport uint64_t

from fusionpy._native.nfs4.context cimport OperationFunction
from fusionpy._native.rpc.model cimport Request
from fusionpy._native.state.model cimport Stateid
from fusionpy._native.support.jobs cimport Worker
from fusionpy._native.vfs.exports cimport Filehandle
from fusionpy._native.vfs.names cimport Name
from fusionpy._native.vfs.replay_log cimport Kind

cdef void begin_logged(Request* request, Kind kind, const Name* name, uint64_t trait) noexcept nogil
cdef void begin_logged_if_absent(Request* request, Kind kind, const Name* name, uint64_t trait) noexcept nogil
cdef int end_logged(Request* request, int status) noexcept nogil
cdef bint begin_replay(Request* request) noexcept nogil
cdef bint was_done(Request* request) noexcept nogil
cdef int replay_operation(Request* request, Worker* worker, OperationFunction function, bint needs_file) noexcept nogil
cdef Stateid stateid_from_before(Request* request) noexcept nogil


cdef inline bint is_gone(const Filehandle* target) noexcept nogil:
    """In a replay, it stands for a file of that export which has been removed since."""
    return target.export != NULL and target.file == NULL
