from libc.stdint cimport uint8_t, uint64_t

from fusionpy._native.transport.libverbs cimport (
    ibv_context, ibv_device_attr, ibv_mr, ibv_pd, rdma_cm_id, rdma_event_channel,
)

cdef struct Device:
    ibv_context* context
    int node
    ibv_device_attr limits
    ibv_pd* domain
    # All requests and buffers, with local access only.
    ibv_mr* buffers

# What a client's connection request said.
cdef struct Offer:
    rdma_cm_id* id
    # The id's own, since the listener's may close first.
    rdma_event_channel* events
    uint8_t read_depth
    uint8_t private_data_length
    uint8_t private_data[255]

cdef uint64_t adopt(const Offer* offer, const Device* device, str address) except 0
