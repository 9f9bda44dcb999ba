"""One export by both protocols. kernel/test_smb.py has the same with Linux's clients, and their locks."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from support.acls import read_acl, write_acl
from support.client import ops
from support.client.constants import Share, Stable
from support.client.delegations import delegate, delegate_directory, give_back, next_recall
from support.client.lock_ops import Locker, lock
from support.client.results import CURRENT
from support.client.rpc import ALICE, BOB, PATIENCE
from support.server import export
from support.smb import SmbClient


def test_smb_recalls_each_kind_of_delegation(start_smb, new_client, directory):
    server = start_smb(export(directory, smb="data"))
    alice, holder = SmbClient(server, "data"), new_client(server, ALICE, backchannel=True)
    alice.write("written", b"old")
    alice.run("scopy written read; mkdir inner")
    here = holder.handle(directory)
    written, read = holder.lookup(here, "written"), holder.lookup(here, "read")
    with ThreadPoolExecutor() as pool:
        held = delegate(holder, written, Share.BOTH)
        reading = pool.submit(alice.read, "written")
        assert next_recall(holder) == (written, held)
        holder.on(written, ops.write(0, b"cached until now", held, Stable.FILE_SYNC), ops.delegreturn(held)).checked()
        assert reading.result(PATIENCE) == b"cached until now"

        held = delegate(holder, read)
        writing = pool.submit(alice.write, "read", b"new")
        assert next_recall(holder) == (read, held)
        assert (directory / "read").read_bytes() == b"old"
        holder.on(read, ops.delegreturn(held)).checked()
        writing.result(PATIENCE)

        inner = holder.lookup(here, "inner")
        held = delegate_directory(holder, inner)
        changing = pool.submit(alice.run, "mkdir inner/new")
        give_back(holder, inner, held)
        changing.result(PATIENCE)


def test_an_nfs_lock_holds_against_smb_also_across_a_restart(start_smb, new_client, directory):
    server = start_smb(export(directory, smb="data"))
    alice, client = SmbClient(server, "data"), new_client(server, ALICE)
    alice.write("file", b"text")
    file = client.lookup(client.handle(directory), "file")
    Locker(client, file).lock()
    assert alice.error("get file /dev/null") == "FILE_LOCK_CONFLICT"
    server.restart()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(alice.error, "get file /dev/null")
        time.sleep(0.5)
        assert not reading.done()
        client.come_back()
        client.on(file, ops.open(claim=ops.claim_previous()), lock(CURRENT, owner=b"locker", reclaim=True)).checked()
        client.run(ops.reclaim_complete())
        assert reading.result(PATIENCE) == "FILE_LOCK_CONFLICT"


def test_new_files_have_the_owners_and_acls_that_nfs_gives(start_smb, new_client, directory):
    places = {name: directory / name for name in ("plain", "team", "acl")}
    for place in places.values():
        place.mkdir()
        os.chown(place, ALICE.uid, BOB.gid)
    places["team"].chmod(0o2770)
    for which in ("access", "default"):
        write_acl(places["acl"], which, f"u::rwx,u:{BOB.uid}:rwx,g::r-x,m::rwx,o::---")
    server = start_smb(export(directory, smb="data"))
    client = new_client(server, ALICE)

    def rights(path):
        status = path.stat()
        return status.st_uid, status.st_gid, oct(status.st_mode), read_acl(path, "access"), read_acl(path, "default")

    for name, place in places.items():
        SmbClient(server, "data").run(f"put {__file__} {name}/smb-file; mkdir {name}/smb-directory")
        here = client.handle(place)
        client.close(client.open(here, "nfs-file", how=ops.guarded(mode_umask=(0o666, 0o022))))
        client.on(here, ops.create("nfs-directory", mode_umask=(0o777, 0o022))).checked()
        for kind in ("file", "directory"):
            assert rights(place / f"smb-{kind}") == rights(place / f"nfs-{kind}"), (name, kind)


def test_a_home_is_made_on_first_use_even_if_the_name_service_fails_at_first(start_smb, name_service, directory):
    (homes := directory / "homes").mkdir(0o755)
    (homes / ".fusionpy-retired" / f"bob.{BOB.uid}").mkdir(0o700, parents=True)
    (homes / ".fusionpy-retired").chmod(0o700)
    server = start_smb(export(homes, smb=True, homes=True, home_skeleton=False), users=("alice", "bob"))
    # Samba needs the same answer, but only to sign her in.
    with ThreadPoolExecutor() as pool, SmbClient(server, "IPC$").connected() as run:
        with name_service.failing(f"getpwuid({ALICE.uid})"):
            connecting = pool.submit(run, "tcon home")
            server.wait_for_line("name service")
        connecting.result(PATIENCE)
        assert "NT_STATUS_" not in run(f"put {__file__} alice/file")
    status = (homes / "alice").stat()
    assert (status.st_uid, status.st_gid, status.st_mode) == (ALICE.uid, ALICE.gid, 0o40700)
    bob = SmbClient(server, "home", "bob")
    assert bob.names() == {"alice"}
    assert bob.error("get alice/file /dev/null") == "ACCESS_DENIED"


def test_a_macs_metadata_makes_no_further_file(start_smb, directory):
    alice = SmbClient(start_smb(export(directory, smb="data")), "data")
    finder_info = b"AFP\0\0\0\1\0" + bytes(4) + b"\x80\0\0\0" + b"TEXTttxt".ljust(44, b"\0")
    streams = {"AFP_AfpInfo": finder_info, "AFP_Resource": b"icon" * 1000, "com.apple.quarantine": b"0081"}
    alice.write("file", b"text")
    for name, data in streams.items():
        alice.write(f"file:{name}", data)
    assert {name: alice.read(f"file:{name}") for name in streams} == streams
    assert [name for name in os.listdir(directory) if not name.startswith(".fusionpy-")] == ["file"]
