"""A tree with everything that a copy could lose. Only the standard library may be imported here, for the guest."""

import errno
import hashlib
import os
import stat

MIB = 1 << 20


def fill_sample(top: str) -> None:
    """What any user can make in an empty directory of theirs."""
    os.makedirs(f"{top}/chapters/figures")
    os.mkdir(f"{top}/empty", 0o711)
    for name, data in (
        ("thesis.tex", b"\\begin{document}"),
        ("chapters/one.tex", bytes(range(256)) * 500),
        ("nil", b""),
    ):
        with open(f"{top}/{name}", "wb") as file:
            file.write(data)
    with open(os.fsencode(top) + b"/odd \xff\n name", "wb") as file:
        file.write(b"odd")
    with open(f"{top}/sparse", "wb") as file:
        # First, or XFS would allocate ahead of the writes.
        file.truncate(9 * MIB)
        for offset in (MIB, 5 * MIB):
            os.pwrite(file.fileno(), b"data" * 1024, offset)
    os.link(f"{top}/thesis.tex", f"{top}/chapters/figures/linked")
    os.symlink("../thesis.tex", f"{top}/chapters/main")
    os.symlink("/no/such/place", f"{top}/dangling")
    os.mkfifo(f"{top}/pipe", 0o640)
    os.setxattr(f"{top}/thesis.tex", "user.comment", b"final")
    os.setxattr(f"{top}/chapters", "user.fusionpy", b"\0\1\2")
    os.chmod(f"{top}/chapters/one.tex", 0o4750)
    os.chmod(f"{top}/chapters", 0o2770)
    os.chmod(f"{top}/nil", 0o400)
    for number, name in enumerate(("thesis.tex", "chapters/main", "chapters/figures", "chapters", "pipe", ".")):
        os.utime(f"{top}/{name}", ns=(10**18, 10**18 + number * 123_456_789_123), follow_symlinks=False)


def _data_of(path: bytes) -> list:
    """Each run of data with its offset, so that holes count."""
    runs, end = [], 0
    with open(path, "rb") as file:
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return runs
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            runs.append([start, hashlib.sha256(os.pread(file.fileno(), end - start, start)).hexdigest()])


def describe(top: str, prefixes: tuple[str, ...] = ("",)) -> dict:
    """By relative path, and fit for JSON. `prefixes` chooses among the extended attributes."""
    found, first_names, waiting = {}, {}, [b"."]
    while waiting:
        name = waiting.pop()
        path, shown = os.path.join(os.fsencode(top), name), ascii(os.fsdecode(os.path.normpath(name)))[1:-1]
        status = os.lstat(path)
        keys = [key for key in os.listxattr(path, follow_symlinks=False) if key.startswith(tuple(prefixes))]
        entry = found[shown] = {
            "ownership": [status.st_uid, status.st_gid, oct(status.st_mode), status.st_rdev],
            "modified": status.st_mtime_ns,
            "attributes": {key: os.getxattr(path, key, follow_symlinks=False).hex() for key in keys},
        }
        if stat.S_ISDIR(status.st_mode):
            names = set(os.listdir(path)) - {b".fusionpy-snapshots"}
            waiting += [os.path.join(name, each) for each in sorted(names)]
            continue
        entry |= {"size": status.st_size, "first name": first_names.setdefault(status.st_ino, shown)}
        if stat.S_ISLNK(status.st_mode):
            entry["target"] = os.fsdecode(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            entry["data"] = _data_of(path)
    return found
