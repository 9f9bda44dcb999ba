"""The socket at which Samba asks before it connects a user to a share. The kernel says who is asking."""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from fusionpy.rpc.admission import Address, parse_address

_PEER_CREDENTIALS = struct.Struct("iII")
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Visitor:
    uid: int
    gid: int
    # With `gid` among them.
    groups: frozenset[int]
    address: Address
    # The smbd that serves the connection.
    process: psutil.Process


# Takes the share's key too.
Judge = Callable[[Visitor, str], Awaitable[bool]]


async def open_gate(path: Path, is_samba: Callable[[int], bool], judge: Judge) -> asyncio.Server:
    """`is_samba` takes a process id."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, psutil.Error):
            credentials = writer.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size
            )
            pid, uid, gid = _PEER_CREDENTIALS.unpack(credentials)
            if not is_samba(pid):
                return
            key, address = (await asyncio.wait_for(reader.readline(), _TIMEOUT_SECONDS)).decode().split()
            groups, process = await asyncio.to_thread(_examine, pid)
            if await judge(Visitor(uid, gid, groups | {gid}, parse_address(address), process), key):
                writer.write(b"y")

    server = await asyncio.start_unix_server(converse, path)
    await asyncio.to_thread(os.chmod, path, 0o666)
    return server


def status_of(pid: int) -> dict[bytes, bytes]:
    return dict(line.split(b":", 1) for line in Path(f"/proc/{pid}/status").read_bytes().splitlines())


def _examine(pid: int) -> tuple[frozenset[int], psutil.Process]:
    fields = status_of(pid)
    return frozenset(map(int, fields[b"Groups"].split())), psutil.Process(int(fields[b"PPid"]))
