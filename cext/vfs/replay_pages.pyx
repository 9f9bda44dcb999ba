"""Keeps a page of the replay log as a file's extended attribute. Both functions wait, and return an errno.

A full volume refuses a user attribute, even in place of another. A trusted one may draw on the volume's reserve, but
takes two more system calls. So there is such a copy only while the volume is full.
"""

from libc cimport errno
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from fusionpy._native.support.cursor cimport cursor_over, get64
from fusionpy._native.vfs.credentials cimport borrow_administration, return_administration


cdef extern from "<sys/xattr.h>" nogil:
    ssize_t fgetxattr(int, const char*, void*, size_t)
    int fsetxattr(int, const char*, const void*, size_t, int)
    int fremovexattr(int, const char*)

cdef enum:
    LARGEST_COPY = 1024

cdef const char* usual_name = b"user.replay"
cdef const char* reserved_name = b"trusted.replay"


cdef int write_attribute(int descriptor, Bytes page, bint* has_reserved_copy) noexcept nogil:
    cdef int error = errno.errno if fsetxattr(descriptor, usual_name, page.data, page.length, 0) else 0
    if not (error in (errno.ENOSPC, errno.EDQUOT) or (has_reserved_copy[0] and not error)):
        return error
    if borrow_administration():
        if not error:
            has_reserved_copy[0] = fremovexattr(descriptor, reserved_name) != 0
        elif fsetxattr(descriptor, reserved_name, page.data, page.length, 0) == 0:
            error, has_reserved_copy[0] = 0, True
        return_administration()
    return error


cdef int read_attribute(int descriptor, Cursor* page, bint* has_reserved_copy) noexcept nogil:
    """The cursor then ends where the page does. Of two copies, the later has the higher first word."""
    cdef uint8_t storage[LARGEST_COPY]
    cdef size_t room = min(page.end, sizeof(storage))
    cdef ssize_t length = fgetxattr(descriptor, usual_name, page.data, room)
    if length < 0 and errno.errno not in (errno.ENODATA, errno.ERANGE):
        return errno.errno
    page.end = max(length, 0)
    length = -1
    if borrow_administration():
        length = fgetxattr(descriptor, reserved_name, storage, room)
        return_administration()
    has_reserved_copy[0] = length >= 0
    cdef Cursor usual = page[0], reserved = cursor_over(storage, max(length, 0))
    if get64(&reserved) > get64(&usual):
        memcpy(page.data, storage, reserved.end)
        page.end = reserved.end
    return 0
