"""Listens for RDMA connections on the front end, and registers the buffers with each device."""

import os
import socket

from cpython.exc cimport PyErr_SetFromErrno
from libc cimport errno
from libc.string cimport memcpy, memset

from fusionpy._native.protocol.model cimport ANY_NODE
from fusionpy._native.support.linux cimport sockaddr
cimport fusionpy._native.transport.libverbs as lib
cimport fusionpy._native.transport.memory as memory
from fusionpy._native.transport.verbs cimport Device, Offer, adopt


cdef extern from "<netdb.h>" nogil:
    enum:
        AF_INET6, AI_NUMERICHOST, AI_NUMERICSERV, NI_NUMERICHOST, NI_MAXHOST
    struct sockaddr_storage:
        pass
    struct addrinfo:
        int ai_flags, ai_family
        sockaddr* ai_addr
    int getaddrinfo(const char*, const char*, const addrinfo*, addrinfo**)
    void freeaddrinfo(addrinfo*)
    int getnameinfo(const sockaddr*, unsigned int, char*, unsigned int, char*, unsigned int, int)

cdef enum:
    BACKLOG = 1024

# By the address of the context, which librdmacm shares among all its ids on a device.
cdef dict devices = {}


class RegistrationError(OSError):
    """A device would not take the buffers. `filename` is the device's name."""


cdef class RegisteredDevice:
    cdef Device device

    def __dealloc__(self):
        if self.device.buffers != NULL:
            lib.ibv_dereg_mr(self.device.buffers)
        if self.device.domain != NULL:
            lib.ibv_dealloc_pd(self.device.domain)


cdef str name_of(lib.ibv_context* context):
    return os.fsdecode(<bytes>context.device.name)


cdef int node_of(lib.ibv_context* context) except? -1:
    try:
        with open(<bytes>context.device.ibdev_path + b"/device/numa_node") as file:
            return int(file.read())
    except OSError:
        return ANY_NODE


cdef inline bint is_supported(lib.ibv_context* context) noexcept:
    """RoCE and InfiniBand. On iWARP an RDMA Read needs its target open to remote writes."""
    return context != NULL and context.device.transport_type == lib.IBV_TRANSPORT_IB


cdef RegisteredDevice register(lib.ibv_context* context):
    if <size_t>context in devices:
        return devices[<size_t>context]
    cdef RegisteredDevice registered = RegisteredDevice()
    cdef Device* device = &registered.device
    device.context = context
    device.node = node_of(context)
    with nogil:
        error = lib.ibv_query_device(context, &device.limits)
        if not error:
            device.domain = lib.ibv_alloc_pd(context)
        if device.domain != NULL:
            device.buffers = lib.ibv_reg_mr(
                device.domain, memory.buffer_memory, memory.buffer_memory_size, lib.IBV_ACCESS_LOCAL_WRITE
            )
        error = error or errno.errno
    if device.buffers == NULL:
        raise RegistrationError(error, os.strerror(error), name_of(context))
    devices[<size_t>context] = registered
    return registered


cdef list supported_contexts():
    cdef int count = 0
    cdef lib.ibv_context** contexts = lib.rdma_get_devices(&count)
    if contexts == NULL:
        return []
    found = [<size_t>contexts[index] for index in range(count) if is_supported(contexts[index])]
    lib.rdma_free_devices(contexts)
    return found


def device_names():
    return [name_of(<lib.ibv_context*><size_t>context) for context in supported_contexts()]


def release_devices():
    """Call after the protocol threads have ended."""
    devices.clear()


cdef str peer_of(lib.rdma_cm_id* id):
    cdef char host[NI_MAXHOST]
    if getnameinfo(lib.rdma_get_peer_addr(id), sizeof(sockaddr_storage), host, NI_MAXHOST, NULL, 0, NI_NUMERICHOST):
        return ""
    return host.decode()


cdef class VerbsListener:
    """Raises OSError with ENODEV if no supported device has the address."""

    cdef lib.rdma_event_channel* channel
    cdef lib.rdma_cm_id* id
    cdef readonly list device_names

    def __init__(self, str address, int port, bint is_wildcard):
        self.channel = lib.rdma_create_event_channel()
        if self.channel == NULL or lib.rdma_create_id(self.channel, &self.id, NULL, lib.RDMA_PS_TCP):
            PyErr_SetFromErrno(OSError)
        os.set_blocking(self.channel.fd, False)
        self.bind(address.encode(), b"%d" % port)
        if is_wildcard:
            contexts = supported_contexts()
        else:
            contexts = [<size_t>self.id.verbs] if is_supported(self.id.verbs) else []
        if not contexts:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        self.device_names = [name_of(register(<lib.ibv_context*><size_t>each).device.context) for each in contexts]
        if lib.rdma_listen(self.id, BACKLOG):
            PyErr_SetFromErrno(OSError)

    cdef bind(self, bytes address, bytes port):
        cdef addrinfo hints
        cdef addrinfo* found
        cdef int yes = 1
        memset(&hints, 0, sizeof(hints))
        hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV
        if getaddrinfo(address, port, &hints, &found):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        try:
            if found.ai_family == AF_INET6:
                lib.rdma_set_option(self.id, lib.RDMA_OPTION_ID, lib.RDMA_OPTION_ID_AFONLY, &yes, sizeof(yes))
            if lib.rdma_bind_addr(self.id, found.ai_addr):
                PyErr_SetFromErrno(OSError)
        finally:
            freeaddrinfo(found)

    def __dealloc__(self):
        self.release()

    cdef void release(self) noexcept:
        if self.id != NULL:
            lib.rdma_destroy_id(self.id)
        if self.channel != NULL:
            lib.rdma_destroy_event_channel(self.channel)
        self.id, self.channel = NULL, NULL

    def close(self):
        self.release()

    def fileno(self):
        return self.channel.fd

    @property
    def port(self):
        return socket.ntohs(lib.rdma_get_src_port(self.id))

    def accept(self, admits):
        """Answer one event. Return (connection id, peer's address) if that let a client in, and else None."""
        cdef lib.rdma_cm_event* event
        cdef Offer offer
        if self.channel == NULL or lib.rdma_get_cm_event(self.channel, &event):
            return None
        cdef int kind = event.event
        offer.id = event.id
        offer.read_depth = event.conn.initiator_depth
        offer.private_data_length = 0 if event.conn.private_data == NULL else event.conn.private_data_len
        if kind == lib.RDMA_CM_EVENT_CONNECT_REQUEST and offer.private_data_length:
            memcpy(offer.private_data, event.conn.private_data, offer.private_data_length)
        lib.rdma_ack_cm_event(event)
        if kind == lib.RDMA_CM_EVENT_DEVICE_REMOVAL and offer.id == self.id:
            raise OSError(errno.ENODEV, "the device was removed")
        if kind != lib.RDMA_CM_EVENT_CONNECT_REQUEST:
            return None

        connection_id = None
        offer.events = NULL
        try:
            peer = peer_of(offer.id)
            if peer and is_supported(offer.id.verbs) and admits(peer):
                offer.events = lib.rdma_create_event_channel()
                if offer.events == NULL or lib.rdma_migrate_id(offer.id, offer.events):
                    PyErr_SetFromErrno(OSError)
                connection_id = adopt(&offer, &register(offer.id.verbs).device, peer)
                return connection_id, peer
            return None
        finally:
            if connection_id is None:
                lib.rdma_reject(offer.id, NULL, 0)
                lib.rdma_destroy_id(offer.id)
                if offer.events != NULL:
                    lib.rdma_destroy_event_channel(offer.events)
