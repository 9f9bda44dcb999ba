"""Work on one directory by SMB and by NFS, for `Guest.call`. Only the standard library may be imported here."""

import concurrent.futures
import errno
import fcntl
import os
import time


def alternate(paths: list[str], rounds: int) -> list[str]:
    """Each side writes in turn, and the other then opens and reads. Returns what was stale."""
    stale = []
    for number in range(rounds):
        writer, reader = paths if number % 2 else paths[::-1]
        # Lengths that rise and fall, and the same length twice in a row.
        data = b"%06d" % number * (1 + number // 2 % 5 * 400)
        with open(writer, "wb") as file:
            file.write(data)
        with open(reader, "rb") as file:
            if (found := file.read()) != data:
                stale.append(f"round {number}: {len(found)} bytes of {found[:6]!r} through {reader}")
    return stale


def read_while_smb_has_it_open(by_smb: str, by_nfs: str) -> list[str]:
    """With Samba's defaults the SMB client would cache all this."""
    with open(by_smb, "w+b", buffering=0) as file:
        file.write(b"by SMB")
        os.fsync(file.fileno())
        with open(by_nfs, "r+b") as other:
            seen = [other.read()]
            other.seek(0)
            other.write(b"by NFS")
        return [each.decode() for each in (*seen, os.pread(file.fileno(), 6, 0))]


def count_under_locks(paths: list[str], rounds: int) -> None:
    def count(descriptor: int) -> None:
        for _ in range(rounds):
            while not _try_lock(descriptor):
                time.sleep(0.005)
            os.pwrite(descriptor, b"%08d" % (int(os.pread(descriptor, 8, 0)) + 1), 0)
            # Linux 6.12's SMB client keeps writes back even with no oplock, and does not send them as it unlocks.
            os.fsync(descriptor)
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 8)
            time.sleep(0.002)

    descriptors = [os.open(path, os.O_RDWR) for path in paths]
    with concurrent.futures.ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(count, descriptors))


def locks_exclude(paths: list[str]) -> list[bool]:
    """Whether each side's lock keeps the other's out."""
    descriptors = [os.open(path, os.O_RDWR) for path in paths]
    results = []
    for holder, rival in (descriptors, descriptors[::-1]):
        fcntl.lockf(holder, fcntl.LOCK_EX, 8)
        results.append(not _try_lock(rival))
        fcntl.lockf(holder, fcntl.LOCK_UN, 8)
    return results


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 8)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        return False
    return True
