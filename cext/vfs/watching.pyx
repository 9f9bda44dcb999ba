"""The system calls that tell of local changes to a file: leases for writers, and inotify for the rest."""

import os
import signal

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from posix.fcntl cimport F_RDLCK, fcntl
from posix.signal cimport sigaddset, sigemptyset, sigset_t
from posix.unistd cimport read


cdef extern from "<fcntl.h>" nogil:
    enum:
        F_SETLEASE, F_GETLEASE, F_SETSIG, F_SETOWN_EX, F_OWNER_TID
    struct f_owner_ex:
        int type
        int pid
    int gettid()

cdef extern from "<sys/signalfd.h>" nogil:
    enum:
        SFD_CLOEXEC, SFD_NONBLOCK
    struct signalfd_siginfo:
        uint32_t ssi_signo
        int ssi_fd
    int signalfd(int, const sigset_t*, int)

cdef extern from "<sys/inotify.h>" nogil:
    enum:
        IN_CLOEXEC, IN_NONBLOCK, IN_ATTRIB, IN_MODIFY, IN_MOVE_SELF, IN_DELETE_SELF, IN_Q_OVERFLOW
    struct inotify_event:
        int wd
        uint32_t mask, len
    int inotify_init1(int)
    int inotify_add_watch(int, const char*, uint32_t)
    int inotify_rm_watch(int, int)

# Real-time signals queue, and name the descriptor. When their queue is full the kernel sends SIGIO.
LEASE_SIGNAL = signal.SIGRTMIN + 4
SIGNALS = (LEASE_SIGNAL, signal.SIGIO)
# In place of a descriptor or a watch: notices were lost.
ANY = -1


cdef int checked(int result) except -1:
    if result < 0:
        PyErr_SetFromErrno(OSError)
    return result


def open_signals():
    """For the thread that takes the leases, which must block SIGNALS."""
    cdef sigset_t signals
    sigemptyset(&signals)
    for number in SIGNALS:
        sigaddset(&signals, number)
    return checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK))


def read_signals(int signals):
    """The descriptors whose leases may be breaking."""
    cdef signalfd_siginfo notice
    descriptors = set()
    while read(signals, &notice, sizeof(notice)) == sizeof(notice):
        descriptors.add(notice.ssi_fd if notice.ssi_signo == LEASE_SIGNAL else ANY)
    return descriptors


def take_read_lease(int descriptor):
    """Its signal goes to this thread alone: on any other it would end the process."""
    cdef f_owner_ex owner = f_owner_ex(F_OWNER_TID, gettid())
    checked(fcntl(descriptor, F_SETSIG, <int>LEASE_SIGNAL))
    checked(fcntl(descriptor, F_SETOWN_EX, &owner))
    checked(fcntl(descriptor, F_SETLEASE, F_RDLCK))


def has_read_lease(int descriptor):
    return fcntl(descriptor, F_GETLEASE) == F_RDLCK


def open_watches():
    return checked(inotify_init1(IN_CLOEXEC | IN_NONBLOCK))


def add_watch(int watches, str path):
    """IN_ATTRIB covers the link count, and so removal and replacement. Setting only the mtime gives IN_MODIFY."""
    cdef uint32_t events = IN_ATTRIB | IN_MODIFY | IN_MOVE_SELF | IN_DELETE_SELF
    return checked(inotify_add_watch(watches, os.fsencode(path), events))


def remove_watch(int watches, int watch):
    inotify_rm_watch(watches, watch)


def read_watches(int watches):
    """The watches that have seen a change."""
    cdef uint64_t storage[4096]
    cdef ssize_t length = read(watches, storage, sizeof(storage))
    cdef ssize_t at = 0
    cdef const inotify_event* event
    changed = set()
    while at < length:
        event = <inotify_event*>(<uint8_t*>storage + at)
        changed.add(ANY if event.mask & IN_Q_OVERFLOW else event.wd)
        at += sizeof(inotify_event) + event.len
    return changed
