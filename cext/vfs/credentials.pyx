"""Gives one thread a caller's identity, so that the kernel checks permissions.

These are raw system calls: the libc wrappers change every thread.
"""

import contextlib
import os

from libc.string cimport memcmp

cimport wire
from fusionpy._native.support.hashing cimport SIPHASH_KEY_BYTES, siphash64
from fusionpy._native.support.linux cimport SYS_capget, SYS_capset, SYS_setfsgid, SYS_setfsuid, SYS_setgroups, syscall
from fusionpy._native.support.outcomes cimport MOVE_TO_SWITCH_USER


cdef extern from "<linux/capability.h>" nogil:
    enum:
        _LINUX_CAPABILITY_VERSION_3
        CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, CAP_FSETID, CAP_MKNOD, CAP_LEASE
        CAP_SETGID, CAP_SETUID, CAP_IPC_LOCK, CAP_SYS_ADMIN, CAP_SYS_RESOURCE
    struct CapabilityHeader "__user_cap_header_struct":
        uint32_t version
        int pid
    struct CapabilitySets "__user_cap_data_struct":
        uint32_t effective, permitted, inheritable

cdef extern from "<sched.h>" nogil:
    enum:
        CLONE_FS
    int unshare(int)

cdef extern from "<sys/stat.h>" nogil:
    uint32_t umask(uint32_t)

cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_setresuid

cdef extern from * nogil:
    """
    static __thread unsigned long long thread_storage[530];
    """
    unsigned long long thread_storage[530]

cdef struct Identity:
    bint is_pinned
    bint known
    bint privileged
    bint has_own_umask
    uint32_t umask
    # The effective capabilities, while it has borrowed more.
    uint32_t lent_from
    Credential credential

assert sizeof(Identity) <= sizeof(thread_storage)

# Never CAP_SYS_RESOURCE or CAP_SYS_ADMIN, which would override quotas and reach trusted attributes.
cdef uint32_t ALWAYS_HELD = 1 << CAP_SETGID | 1 << CAP_SETUID | 1 << CAP_IPC_LOCK
cdef uint32_t FILE_PRIVILEGES = (
    1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_DAC_READ_SEARCH | 1 << CAP_FOWNER | 1 << CAP_FSETID
    | 1 << CAP_MKNOD | 1 << CAP_LEASE
)

cdef uint8_t fingerprint_key[SIPHASH_KEY_BYTES]
cdef Credential server_credential
cdef CapabilitySets process_capabilities[2]


cdef uint64_t digest_of(const void* data, size_t length) noexcept nogil:
    cdef uint64_t digest
    siphash64(<uint8_t*>&digest, <const uint8_t*>data, length, fingerprint_key)
    return digest


cdef void seal(Credential* credential) noexcept nogil:
    cdef uint8_t* start = <uint8_t*>&credential.privileged
    cdef uint8_t* end = <uint8_t*>&credential.groups[credential.group_count]
    if credential.group_count > wire.RPC_MAX_GROUPS:
        start, end = <uint8_t*>&credential.groups_digest, <uint8_t*>&credential.groups[wire.RPC_MAX_GROUPS]
    credential.fingerprint = digest_of(start, end - start)


cdef int fill_credential(Credential* claimed, uint32_t uid, uint32_t gid, groups) except -1:
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"{len(groups)} groups are more than a credential holds")
    claimed.fingerprint = claimed.privileged = 0
    claimed.uid, claimed.gid, claimed.group_count = uid, gid, len(groups)
    for index in range(claimed.group_count):
        claimed.groups[index] = groups[index]
    claimed.groups_digest = digest_of(claimed.groups, claimed.group_count * sizeof(uint32_t))
    return 0


cdef inline uint32_t map_id(uint32_t claimed, bint squash_root, uint32_t anonymous) noexcept nogil:
    return anonymous if claimed == NO_ID or (squash_root and claimed == 0) else claimed


cdef uint64_t digest_after(uint64_t claimed_digest, const Squashing* squashing) noexcept nogil:
    """The mapped groups follow from the claimed ones and these two settings."""
    cdef uint64_t causes[3]
    causes[0], causes[1], causes[2] = claimed_digest, squashing.root, squashing.gid
    return digest_of(causes, sizeof(causes))


cdef void map_credential(const Credential* claimed, const Squashing* squashing, Credential* mapped) noexcept nogil:
    cdef uint32_t index
    cdef bint squash_root = squashing.root
    cdef uint32_t anonymous_gid = squashing.gid
    cdef uint32_t count = 0 if squashing.all or (squash_root and claimed.uid == 0) else claimed.group_count
    mapped.uid = squashing.uid if squashing.all else map_id(claimed.uid, squash_root, squashing.uid)
    mapped.gid = anonymous_gid if squashing.all else map_id(claimed.gid, squash_root, anonymous_gid)
    mapped.privileged = mapped.uid == 0
    mapped.group_count = count
    for index in range(count):
        mapped.groups[index] = map_id(claimed.groups[index], squash_root, anonymous_gid)
    if count > wire.RPC_MAX_GROUPS:
        mapped.groups_digest = digest_after(claimed.groups_digest, squashing)
    seal(mapped)


cdef bint set_privilege(Identity* identity, bint privileged) noexcept nogil:
    cdef CapabilityHeader header = CapabilityHeader(_LINUX_CAPABILITY_VERSION_3, 0)
    cdef CapabilitySets sets[2]
    memcpy(sets, process_capabilities, sizeof(sets))
    sets[0].effective = sets[0].permitted & (ALWAYS_HELD | (FILE_PRIVILEGES if privileged else 0))
    sets[1].effective = 0
    identity.privileged = privileged
    return syscall(SYS_capset, &header, sets) == 0


cdef inline bint set_id(long call, uint32_t wanted) noexcept nogil:
    # setfsuid and setfsgid report no errors, so read the id back.
    syscall(call, wanted)
    return <uint32_t>syscall(call, NO_ID) == wanted


cdef bint switch_to(Identity* identity, const Credential* new) noexcept nogil:
    """Make only the calls that change something: each costs about as much as a cached read."""
    cdef const Credential* old = &identity.credential
    cdef bint unknown = not identity.known
    if (
        unknown
        or old.group_count != new.group_count
        or memcmp(old.groups, new.groups, new.group_count * sizeof(uint32_t))
    ) and syscall(SYS_setgroups, new.group_count, new.groups):
        return False
    if (unknown or old.gid != new.gid) and not set_id(SYS_setfsgid, new.gid):
        return False
    if (unknown or old.uid != new.uid) and not set_id(SYS_setfsuid, new.uid):
        return False
    # The kernel moves capabilities by itself when the id changes to or from 0, and only then.
    if unknown or (old.uid == 0) != (new.uid == 0) or identity.privileged != new.privileged:
        return set_privilege(identity, new.privileged)
    return True


cdef bint is_acting_as(const Credential* credential) noexcept nogil:
    cdef Identity* identity = <Identity*>thread_storage
    return (
        identity.known
        and identity.credential.fingerprint == credential.fingerprint
        and identity.privileged == credential.privileged
    )


cdef void pin_identity() noexcept nogil:
    """Keep this thread as the server for good.

    The kernel refuses RDMA commands from a thread whose credentials have changed since the device was
    opened, even if they have changed back.
    """
    (<Identity*>thread_storage).is_pinned = True


cdef int act_as(const Credential* credential) noexcept nogil:
    cdef Identity* identity = <Identity*>thread_storage
    if identity.is_pinned:
        return MOVE_TO_SWITCH_USER
    if is_acting_as(credential):
        return wire.STATUS_OK
    identity.known = switch_to(identity, credential)
    copy_credential(&identity.credential, credential)
    return wire.STATUS_OK if identity.known else wire.STATUS_SERVERFAULT


cdef int act_as_server() noexcept nogil:
    return act_as(&server_credential)


cdef int act_with_privilege() noexcept nogil:
    """Pass every permission check, under whatever ids the thread has. Not for creating files."""
    cdef Identity* identity = <Identity*>thread_storage
    if identity.is_pinned:
        return wire.STATUS_OK
    if not identity.known:
        return act_as_server()
    if not identity.privileged:
        identity.known = set_privilege(identity, True)
    return wire.STATUS_OK if identity.known else wire.STATUS_SERVERFAULT


cdef int use_umask(uint32_t mask) noexcept nogil:
    """For this thread alone."""
    cdef Identity* identity = <Identity*>thread_storage
    if identity.has_own_umask and identity.umask == mask:
        return wire.STATUS_OK
    if not identity.has_own_umask and unshare(CLONE_FS):
        return wire.STATUS_SERVERFAULT
    umask(mask)
    identity.has_own_umask, identity.umask = True, mask
    return wire.STATUS_OK


cdef int borrow_effective_uid(uint32_t uid) noexcept nogil:
    """For what the kernel tells only the user itself. Not for 0. Follow it with `return_effective_uid`."""
    cdef int status = act_as_server()
    if status:
        return status
    (<Identity*>thread_storage).known = False
    return wire.STATUS_SERVERFAULT if syscall(SYS_setresuid, NO_ID, uid, NO_ID) else wire.STATUS_OK


cdef int return_effective_uid() noexcept nogil:
    # Becoming root again raises every capability, so the identity is set anew at once.
    return wire.STATUS_SERVERFAULT if syscall(SYS_setresuid, NO_ID, server_credential.uid, NO_ID) else act_as_server()


cdef bint borrow_administration() noexcept nogil:
    """For one system call on a file of the server's own. After True, `return_administration` is due."""
    cdef CapabilityHeader header = CapabilityHeader(_LINUX_CAPABILITY_VERSION_3, 0)
    cdef CapabilitySets sets[2]
    if syscall(SYS_capget, &header, sets):
        return False
    (<Identity*>thread_storage).lent_from = sets[0].effective
    sets[0].effective |= sets[0].permitted & (1 << CAP_SYS_ADMIN | 1 << CAP_SYS_RESOURCE)
    return syscall(SYS_capset, &header, sets) == 0


cdef void return_administration() noexcept nogil:
    cdef Identity* identity = <Identity*>thread_storage
    cdef CapabilityHeader header = CapabilityHeader(_LINUX_CAPABILITY_VERSION_3, 0)
    cdef CapabilitySets sets[2]
    cdef bint has_failed = syscall(SYS_capget, &header, sets)
    sets[0].effective = identity.lent_from
    # The next change of identity then sets them all anew.
    if has_failed or syscall(SYS_capset, &header, sets):
        identity.known = False


cdef class Caller:
    """Inside `with caller:` this thread acts as the caller."""

    @property
    def uid(self):
        return self.credential.uid

    @property
    def gid(self):
        return self.credential.gid

    @property
    def groups(self):
        return tuple([self.credential.groups[index] for index in range(self.credential.group_count)])

    @property
    def is_privileged(self):
        return self.credential.privileged != 0

    def __enter__(self):
        if act_as(&self.credential):
            raise PermissionError("cannot take on the caller's identity")

    def __exit__(self, *exception):
        if act_as_server():
            raise PermissionError("cannot return to the server's identity")


def mapped_caller(uint32_t uid, uint32_t gid, groups, Squashing squashing):
    """Who a caller with these ids is after the squashing, which is a dictionary."""
    cdef Credential claimed
    cdef Caller caller = Caller.__new__(Caller)
    fill_credential(&claimed, uid, gid, groups)
    map_credential(&claimed, &squashing, &caller.credential)
    return caller


@contextlib.contextmanager
def pinned_identity():
    """`pin_identity`, for a Python thread that uses RDMA devices."""
    pin_identity()
    try:
        yield
    finally:
        (<Identity*>thread_storage).is_pinned = False


def isolate_umask():
    """Give this thread a umask of its own, set to 0."""
    if use_umask(0):
        raise OSError("cannot give a thread its own umask")


cdef record_process_identity():
    cdef CapabilityHeader header = CapabilityHeader(_LINUX_CAPABILITY_VERSION_3, 0)
    if syscall(SYS_capget, &header, process_capabilities):
        raise OSError("cannot read the process's capabilities")
    cdef bytes key = os.urandom(SIPHASH_KEY_BYTES)
    memcpy(fingerprint_key, <char*>key, SIPHASH_KEY_BYTES)
    server_credential.uid = os.geteuid()
    server_credential.gid = os.getegid()
    server_credential.privileged = True
    seal(&server_credential)


record_process_identity()
