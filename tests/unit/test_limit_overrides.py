"""The file that keeps what commands did to the limits."""

import pytest

from fusionpy.config.limits import Limit
from fusionpy.errors import StartupError
from fusionpy.exports.limit_overrides import NAME, Overrides, load, save

FORMAT_1 = """{"format": 1, "settings": [{"user": "*", "operations": 5}], "cleared": [{"user": "*", "operations": 5}],
"limits": [{"group": "students", "bandwidth": 1048576, "until": "2030-01-31T00:00:00+00:00"}]}"""


def test_format_1_is_read_and_written(tmp_path):
    (tmp_path / NAME).write_text(FORMAT_1)
    each = (Limit(user="*", operations=5),)
    expected = Overrides(each, each, (Limit(group="students", bandwidth="1M", until="2030-01-31T00:00Z"),))
    assert load(tmp_path) == expected
    save(tmp_path, expected)
    assert load(tmp_path) == expected
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [(NAME, 0o600)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        *((text, "is damaged") for text in ("", "[]", "{}", "\0" * 99, "[" * 10**5, FORMAT_1[:-9])),
        (FORMAT_1.replace('"limits"', '"limitz"'), "is damaged"),
        (FORMAT_1.replace("1048576", "0"), "is damaged"),
        ('{"format": 2}', "from a newer fusionpy"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_file_that_cannot_be_trusted_stops_the_start_and_stays(tmp_path, text, complaint):
    (tmp_path / NAME).write_text(text)
    with pytest.raises(StartupError, match=f"{NAME} .*{complaint}.*or remove it"):
        load(tmp_path)
    assert (tmp_path / NAME).read_text() == text
