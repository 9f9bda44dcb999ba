"""Runs its arguments with a umask of 022 that they cannot change. It imports none of fusionpy.

smbd clears its umask and applies `create mask` by itself, even under a default ACL, where the kernel would apply none.
A team could then not write the files that one of them had made by SMB, as they can those made by NFS.
"""

import ctypes
import os
import sys

# From seccomp.h. With an errno of 0 the call does nothing, and succeeds.
_ALLOW, _RETURN_0 = ctypes.c_uint32(0x7FFF0000), ctypes.c_uint32(0x00050000)

if __name__ == "__main__":
    os.umask(0o022)
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    umask = seccomp.seccomp_syscall_resolve_name(b"umask")
    if error := seccomp.seccomp_rule_add(rules, _RETURN_0, umask, 0) or seccomp.seccomp_load(rules):
        sys.exit(f"cannot load a seccomp filter: {os.strerror(-error)}")
    os.execv(sys.argv[1], sys.argv[1:])
