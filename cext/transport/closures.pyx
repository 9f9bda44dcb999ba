"""Notes the connections that are closed for a limit or an RDMA error, for the front end to log."""

import os

from libc.stdint cimport uint32_t
from libc.string cimport strncpy

from fusionpy._native.rpc.model cimport Peer
from fusionpy._native.support.linux cimport (
    pthread_mutex_init, pthread_mutex_lock, pthread_mutex_t, pthread_mutex_unlock,
)
from fusionpy._native.transport.connections cimport close_connection
from fusionpy._native.transport.libverbs cimport ibv_wc_status_str
from fusionpy._native.transport.queues cimport SEND_WORK_ID

cdef enum:
    CAUSES = 5
    # More than ibv_wc_status has. Any beyond share the last note.
    STATUSES = 32
    NAME_BYTES = 64

cdef struct Note:
    size_t count
    Peer latest

cdef struct WorkNote:
    Note note
    Completion done
    char device[NAME_BYTES]

cdef pthread_mutex_t lock
pthread_mutex_init(&lock, NULL)
cdef Note notes[CAUSES]
cdef WorkNote work_notes[STATUSES]


cdef void turn_out(Connection* connection, Closure cause) noexcept nogil:
    pthread_mutex_lock(&lock)
    notes[<int>cause].count += 1
    notes[<int>cause].latest = connection.peer
    pthread_mutex_unlock(&lock)
    close_connection(connection)


cdef void note_failed_work(const Connection* connection, const char* device, const Completion* done) noexcept nogil:
    cdef WorkNote* work = &work_notes[min(done.status, <uint32_t>STATUSES - 1)]
    pthread_mutex_lock(&lock)
    work.note.count += 1
    work.note.latest = connection.peer
    work.done = done[0]
    strncpy(work.device, device, NAME_BYTES - 1)
    pthread_mutex_unlock(&lock)


cdef bytes address_in(const Note* note):
    return (<char*>note.latest.address)[:sizeof(note.latest.address)]


def take(Closure cause):
    """How many were closed for this since the last call, and the address of the latest."""
    pthread_mutex_lock(&lock)
    cdef Note note = notes[<int>cause]
    notes[<int>cause].count = 0
    pthread_mutex_unlock(&lock)
    return note.count, address_in(&note)


def take_failed_work():
    """For each status that has ended connections since the last call: how many, and the facts of the latest."""
    cdef WorkNote work
    cdef int index
    found = []
    for index in range(STATUSES):
        pthread_mutex_lock(&lock)
        work = work_notes[index]
        work_notes[index].note.count = 0
        pthread_mutex_unlock(&lock)
        if work.note.count:
            found.append({
                "count": work.note.count,
                "address": address_in(&work.note),
                "device": os.fsdecode(<bytes>work.device),
                "is_receive": work.done.work_id != SEND_WORK_ID,
                "status": work.done.status,
                "status_text": ibv_wc_status_str(work.done.status).decode(),
                "vendor_error": work.done.vendor_error,
            })
    return found
