"""Rosters as people save them."""

import io

import pytest

from fusionpy.exports.homes.roster import MOST_BYTES, RosterError, logins_for, read_roster


def read(content, column=None):
    return [entry.text for entry in read_roster(io.BytesIO(content), column)]


@pytest.mark.parametrize(
    "content",
    [
        b"alice\nbob",
        b"Login\ralice\rbob\r",
        b",alice,\n,bob,\n",
        b'Name,Login\n"Doe, A",alice\n"Roe,\nB",bob\n',
        b"\xef\xbb\xbfUSER NAME;Name\r\nalice;Doe, A\r\n;\r\n\r\n bob ;Roe, B\r\n",
        b"Name\tSIS Login ID\tE-Mail\nZo\xeb\talice\tz@lab.test\nB\tbob\tb@lab.test\n",
        b"sep=|\nName|NetID\nA|alice\nB|bob\n",
        b"Class list, by email\n\nUser:;prof;\nName;login;Role\nA;alice;User\nB;bob;User\n",
        b"login,Name\nalice,A\nlogin,Name\nbob,B\n",
        b"login,Name,Note\nalice\nbob\n",
    ],
)
def test_every_form_gives_the_same_logins(content):
    assert read(content) == ["alice", "bob"]


@pytest.mark.parametrize(
    ("content", "column"),
    [(b"Term 1\nName;Kennung\nA;alice\n", "kennung"), (b"A;alice\n", "2"), (b"login,username\nx,alice\n", "2")],
)
def test_a_column_may_be_chosen(content, column):
    assert read(content, column) == ["alice"]


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        (b"\n,,\n", None, "it names nobody"),
        (b"Name,Login\n", None, "it names nobody"),
        (b"Name,Id\nA,alice\n", None, "no column is headed 'login'"),
        (b"Name,Login\nA,alice\n", "Id", "no column is headed 'Id'"),
        (b"Login,Username\na,b\n", None, "line 1 has the columns 'Login' and 'Username'"),
        (b"Name,Login\nA,alice\nB,\n", None, "line 3 has nothing in column 2"),
        (b"Name,Login\nDoe, Bob,alice\n", None, "line 2 has more cells than the header"),
        (b'Login,Name\nalice,"A\nbob,B\n', None, "line 2: unexpected end of data"),
        ("Login\nalice\n".encode("utf-16"), None, "save it as 'CSV UTF-8'"),
        pytest.param(b"a" * (MOST_BYTES + 1), None, "larger than 4 MiB", id="large"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(content, column, cause):
    with pytest.raises(RosterError, match=cause):
        read(content, column)


def test_an_address_stands_for_a_login_only_in_the_given_domains():
    assert logins_for("A Doe <Al@Lab.test>", {"lab.test"}) == ["Al@Lab.test", "al@lab.test", "Al", "al"]
    assert logins_for("mailto:al@other.test", {"lab.test"}) == ["al@other.test"]
