# What a holder may have granted by itself. Its summary on disk protects that already, by listing the delegation.

from libc.stdint cimport uint32_t

cimport wire
from fusionpy._native.state.clients cimport FILES, require_reach
from fusionpy._native.state.model cimport Client, File, State
from fusionpy._native.state.stateids cimport find_by_owner
from fusionpy._native.support.cursor cimport Bytes


cdef inline int require_reach_to_deny(const File* file, const Client* client, uint32_t deny) noexcept nogil:
    """With the file and the client locked, for a reservation or a lock that keeps `deny` from others."""
    cdef const State* own = find_by_owner(file, client, wire.STATE_KIND_DELEGATION, Bytes(NULL, 0))
    if own != NULL and (own.access & wire.SHARE_WRITE or not deny & wire.SHARE_READ):
        return wire.STATUS_OK
    return require_reach(client, FILES)
