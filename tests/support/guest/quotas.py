"""Work at a quota, for `Guest.call` to do inside the guest. Only the standard library may be imported here."""

import errno
import fcntl
import os
import signal
import sys

MIB = 1 << 20
_FICLONE = 0x40049409


def _outcome(action, *arguments) -> str:
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "OK"


def _store(path: str, size: int) -> None:
    with open(path, "ab") as file:
        file.write(bytes(size))
        file.flush()
        os.fsync(file.fileno())


def take_space_in_every_way(directory: str) -> dict:
    """Stores 2 MiB and waits for the host to lower the limit. Then it tries to grow, and to clear up."""
    os.chdir(directory)
    _store("source", 2 * MIB)
    source = os.open("source", os.O_RDONLY)
    targets = [os.open(f"target{index}", os.O_CREAT | os.O_RDWR) for index in range(4)]
    print("stored")
    sys.stdin.readline()
    growing = {
        # More than XFS has set aside, and charged already, at the end of a file that is still open.
        "WRITE": _outcome(_store, "source", 4 * MIB),
        "OPEN": _outcome(_store, "new", 0),
        "CREATE": _outcome(os.mkdir, "directory"),
        "SYMLINK": _outcome(os.symlink, "source", "link"),
        "ALLOCATE": _outcome(os.posix_fallocate, targets[0], 0, MIB),
        "COPY": _outcome(os.copy_file_range, source, targets[1], MIB, 0, 0),
        "CLONE": _outcome(fcntl.ioctl, targets[2], _FICLONE, source),
        "SETXATTR": _outcome(os.setxattr, targets[3], "user.large", bytes(20000)),
    }
    blocks = sum(os.fstat(target).st_blocks for target in targets)
    # All are still open.
    for name in os.listdir():
        os.remove(name)
    print("removed")
    sys.stdin.readline()
    return {"growing": growing, "blocks": blocks, "read": len(os.pread(source, MIB, 0))}


def fill(path: str) -> list:
    """Returns the error that ended it, and the whole mebibytes stored."""
    for stored in range(64):
        if (outcome := _outcome(_store, path, MIB)) != "OK":
            return [outcome, stored]
    return ["OK", 64]


def hold_up_opens(path):
    """With a lease, until the input ends."""
    signal.signal(signal.SIGIO, lambda *_: print("asked", flush=True))
    with open(path, "w") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        print("held", flush=True)
        sys.stdin.read()
