"""Samba's audit entries, in forms that the installed version or its client cannot be made to give."""

import contextlib
import os

from hypothesis import given
from hypothesis import strategies as st

from fusionpy.smb.auditing_output import Entry, Output, Sender
from fusionpy.smb.auditing_records import Origin, Place, Process

ORIGIN = Origin(Place(b"/real", b"/pool", audits_reads=False), "192.0.2.7", b"192.0.2.7", b"alice@LAB")
ALICE, ROOT = Sender(100, 1001), Sender(100, 0)
SECRET = b"0123456789abcdef"
PIECES = st.lists(st.sampled_from([b"\n", b" +>\n", b"|", b"a", b"b" * 4070, b"c" * 4095]), max_size=8).map(b"".join)


def records_of(*texts, last_sender=ALICE):
    process = Process(ORIGIN)
    senders = [ALICE] * (len(texts) - 1) + [last_sender]
    return [
        each for sender, text in zip(senders, texts, strict=True) for each in process.records_of(sender, ORIGIN, text)
    ]


def writes_of(text):
    """As Samba's debug code divides it."""
    for line in text.splitlines(keepends=True):
        while len(line) > 4095:
            yield from (line[:4095], b" +>\n")
            line = line[4095:]
        yield line


@given(st.lists(PIECES, max_size=4))
def test_entries_come_out_whole_between_other_messages(texts):
    taken = []
    with contextlib.closing(Output(SECRET)) as output:
        for text in texts:
            for data in writes_of(2 * (SECRET + text + b"\n") + b"a message\n"):
                output.writing_end.send(data)
                taken += output.read()
    sender = Sender(os.getpid(), os.getuid())
    assert taken == [each for text in texts for each in (Entry(sender, text), b"a message\n")]


def test_a_directory_that_is_made_under_another_name_has_one_record():
    draft = b"/real/.::TMPNAME:D:100%1183335153782388505:new"
    (record,) = records_of(
        b"openat|fail (No such file or directory)|r|/real/new",
        b"mkdirat|ok|" + draft,
        b"fsetxattr|ok|" + draft + b"|user.DOSATTRIB",
        b"renameat|ok|" + draft + b"|/real/new",
        b"create_file|ok|0x80|dir|create|/real/new",
    )
    assert (record.event, record.type, record.path, record.client_host) == ("create", "folder", "/pool/new", None)


def test_a_rename_that_can_be_read_in_two_ways_claims_neither():
    plain, unclear = records_of(b"renameat|ok|/real/a|b|/real/c|d", b"renameat|ok|/real/a|/real/b|/real/c")
    assert (plain.source, plain.path, plain.names) == ("/pool/a|b", "/pool/c|d", None)
    assert (unclear.event, unclear.source, unclear.path) == ("rename", None, None)
    assert unclear.names == "/pool/a|/pool/b|/pool/c"


def test_what_smbd_does_as_root_is_its_users():
    (record,) = records_of(
        b"create_file|ok|0x80000|file|open|/real/a|1", b"fchown|ok|/real/a|1|1002|-1", last_sender=ROOT
    )
    assert (record.event, record.uid, record.path) == ("permissions", ALICE.uid, "/pool/a|1")
    assert (record.owner, record.group) == ("1002", None)
