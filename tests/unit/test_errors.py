"""Text that users chose stays text on a terminal."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionpy.errors import StartupError, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/srv/modèles 模型 🙂", "/srv/modèles 模型 🙂"),
        ("no\u00a0break, join\u200der, back\\slash", "no\u00a0break, join\u200der, back\\slash"),
        ("a\nb\tc\r", r"a\nb\tc\r"),
        ("\x1b[2J\x00\x7f", r"\x1b[2J\x00\x7f"),
        ("\x9b\u2028\u202e\ud800", r"\u009b\u2028\u202e\ud800"),
        (b"caf\xe9 caf\xc3\xa9", r"caf\xe9 café"),
        (Path(os.fsdecode(b"/srv/\xff")), r"/srv/\xff"),
    ],
)
def test_printable_escapes_only_what_a_terminal_would_act_on(text, shown):
    assert printable(text) == shown


@given(st.binary() | st.text())
def test_any_name_becomes_one_encodable_line_that_needs_no_more_escaping(name):
    shown = printable(name)
    assert len(f"<{shown}>".splitlines()) == 1
    assert printable(shown.encode()) == shown


def test_a_startup_error_is_always_one_line():
    assert str(StartupError("cannot export /a\nb")) == r"cannot export /a\nb"
