"""A server's own Samba."""

from support.client.rpc import ALICE
from support.server import export
from support.smb import SmbClient


def test_a_local_user_writes_and_reads_under_her_own_uid(start_smb, directory):
    server = start_smb(export(directory, smb="data"))
    alice = SmbClient(server, "data")
    alice.write("file", b"text")
    assert alice.read("file") == b"text"
    assert alice.names() == {"file"}
    status = (directory / "file").stat()
    assert (status.st_uid, status.st_gid, status.st_mode) == (ALICE.uid, ALICE.gid, 0o100644)
