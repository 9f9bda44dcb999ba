# What every native operation needs from its request: the current file, its status and the caller.

from libc.stdint cimport uint32_t
from posix.stat cimport S_IFDIR, S_IFLNK, S_IFREG

cimport wire
from fusionpy._native.protocol.model cimport Batch, OperationFunction, Request, StateidValue
from fusionpy._native.support.jobs cimport PROTOCOL_THREAD, Worker
from fusionpy._native.vfs.access cimport Attempt
from fusionpy._native.vfs.exports cimport Target
from fusionpy._native.vfs.outcomes cimport MOVE_TO_FRONT_END


cdef class NativeStep:
    cdef OperationFunction function

cdef NativeStep native_step(OperationFunction function)
cdef int enter_target(Request* request, Target owned) noexcept nogil
cdef void begin_batch(Batch* batch) noexcept nogil
cdef void end_batch(Batch* batch) noexcept nogil
cdef int examine_current(Request* request, Attempt* attempt) noexcept nogil


cdef inline bint may_wait(const Worker* worker) noexcept nogil:
    return worker.place != PROTOCOL_THREAD


cdef inline int ask_for(Request* request, uint32_t errand) noexcept nogil:
    """The outcome of a step that has changed nothing, and is to run again after the front end's errand."""
    request.compound.errand = errand
    return MOVE_TO_FRONT_END


cdef inline unsigned int format_of(const Target* target) noexcept nogil:
    return S_IFDIR if target.file == NULL else target.file.format


cdef inline int require_folder(const Target* target) noexcept nogil:
    if format_of(target) == S_IFDIR:
        return wire.STATUS_OK
    return wire.STATUS_SYMLINK if format_of(target) == S_IFLNK else wire.STATUS_NOTDIR


cdef inline int require_regular(const Target* target) noexcept nogil:
    if format_of(target) == S_IFREG:
        return wire.STATUS_OK
    if format_of(target) == S_IFDIR:
        return wire.STATUS_ISDIR
    return wire.STATUS_SYMLINK if format_of(target) == S_IFLNK else wire.STATUS_WRONG_TYPE
