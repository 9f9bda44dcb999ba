"""Takes the entries of vfs_full_audit out of smbd's output.

That output is a socket with no name, so each write arrives apart and the kernel says who made it. Samba writes a line
at a time and escapes nothing, so a file's name could pass for the start of an entry, or for its end. Therefore each
entry begins with a secret, and the module is loaded twice: an entry ends where its copy begins.
"""

import select
import socket
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iII")
# Samba breaks a line after 4,095 bytes, and then writes the mark.
_LONGEST_WRITE = 8192
_BREAK_MARK = b" +>\n"
_OWN_WRITE = 4095


class Sender(NamedTuple):
    pid: int
    # The real one, which smbd changes too when it acts for a user. Its real gid stays 0.
    uid: int


class Entry(NamedTuple):
    sender: Sender
    # Without the secret and the last newline.
    text: bytes


class Output:
    """Samba has no other copy of an entry, so it waits while this is not read."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._reading_end, self.writing_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._reading_end.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        # The least that Linux allows, so that smbd gets only a few operations ahead of the log.
        self.writing_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)
        self._arrivals = select.poll()
        self._arrivals.register(self._reading_end, select.POLLIN)
        # By process: the writes of an entry whose copy has not begun, or how many of the copy are still to come.
        self._unfinished: dict[int, list[bytes]] = {}
        self._to_skip: dict[int, int] = {}
        self._own_turn = threading.Lock()

    def is_empty(self, seconds: float = 0) -> bool:
        """Waits so long for something to come."""
        return not self._arrivals.poll(1000 * seconds)

    def read(self) -> Iterator[Entry | bytes]:
        """Waits for one write. Gives the entry that it completes, and text that is part of none. Raises EOFError."""
        data, attached, _, _ = self._reading_end.recvmsg(_LONGEST_WRITE, socket.CMSG_SPACE(_CREDENTIALS.size))
        sender = Sender(*_CREDENTIALS.unpack(attached[0][2])[:2]) if attached else None
        # At the end, older kernels attach the credentials of no process.
        if sender is None or not (data or sender.pid):
            raise EOFError
        before, secret, after = data.partition(self._secret)
        if secret:
            if before:
                yield before
            yield from self._begin(sender, after)
        elif sender.pid in self._unfinished:
            self._unfinished[sender.pid].append(data)
        elif left := self._to_skip.pop(sender.pid, 0):
            if left > 1:
                self._to_skip[sender.pid] = left - 1
        else:
            yield data

    def write(self, text: bytes) -> None:
        """Waits. An entry of the server's own, which has no newline."""
        entry = self._secret + text + b"\n"
        writes = [entry[start : start + _OWN_WRITE] for start in range(0, len(entry), _OWN_WRITE)]
        with self._own_turn:
            for data in 2 * writes:
                self.writing_end.send(data)

    def forget(self, pid: int) -> None:
        """A process that has ended, and of which all has been read."""
        self._unfinished.pop(pid, None)
        self._to_skip.pop(pid, None)

    def end(self) -> None:
        """Nothing more can be written."""
        self.writing_end.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._reading_end.close()
        self.writing_end.close()

    def _begin(self, sender: Sender, first: bytes) -> Iterator[Entry]:
        self._to_skip.pop(sender.pid, None)
        if (writes := self._unfinished.pop(sender.pid, None)) is None:
            self._unfinished[sender.pid] = [first]
            return
        if len(writes) > 1:
            self._to_skip[sender.pid] = len(writes) - 1
        yield Entry(sender, _joined(writes).removesuffix(b"\n"))


def _joined(writes: list[bytes]) -> bytes:
    """A name may hold the mark too, but there it follows a whole line."""
    kept, is_broken = [], False
    for data in writes:
        if not (is_broken and data == _BREAK_MARK):
            kept.append(data)
        is_broken = not data.endswith(b"\n")
    return b"".join(kept)
