"""The [[limit]] tables, and sizes as people write them."""

from datetime import UTC, datetime

import pytest

from fusionpy.config import load_config
from fusionpy.config.limits import Limit
from fusionpy.config.units import parse_size
from fusionpy.errors import StartupError


@pytest.mark.parametrize(
    ("text", "size"),
    [(7, 7), ("7", 7), ("7 B", 7), ("1M", 1 << 20), ("1MiB", 1 << 20), (" 1 gib ", 1 << 30), ("1.5MB", 1_500_000)],
)
def test_sizes(text, size):
    assert parse_size("key", text) == size


@pytest.mark.parametrize(
    "text", ["", "-1", -1, True, 1.5, "1,5M", "10Gb", "1 mile", "\u0661M", "9999999P", "1e3", "1.500"]
)
def test_a_bad_size_names_its_key(text):
    with pytest.raises(StartupError, match=r"^key: "):
        parse_size("key", text)


@pytest.mark.parametrize("user", ["alice", "a.b-c_d", "alice@ad.example", "AD\\alice", "ws1$", "nobody", "2pac", "*"])
def test_names_of_users_are_kept(user):
    assert Limit(user=user).user == user


def test_limits_are_normalised():
    assert Limit(user="1001", bandwidth="1 GiB/s") == Limit(user=1001, bandwidth=1 << 30)
    assert Limit(client="::ffff:192.0.2.1").client == "192.0.2.1/32"
    assert Limit(export="/srv//pool/").export == "/srv/pool"
    assert Limit(group=" domain users@ad.example ").group == "domain users@ad.example"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2030-01-31", datetime(2030, 1, 31)),
        ('"2030-01-31"', datetime(2030, 1, 31)),
        ("2030-01-31T14:00:00", datetime(2030, 1, 31, 14)),
        ('"2030-01-31 14:00"', datetime(2030, 1, 31, 14)),
        ("2030-01-31T14:00:00+02:00", datetime(2030, 1, 31, 12, tzinfo=UTC)),
    ],
)
def test_an_end_is_tomls_own_date_or_a_text(tmp_path, written, meant):
    path = tmp_path / "server.toml"
    path.write_text(f'limit = [{{user = 1, until = {written}}}]\n[[export]]\npath = "/srv/pool"\n')
    assert load_config(path).limits[0].ends_at == meant.timestamp()


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ("{operations = 1}", "exactly one of user, group, client and export"),
        ('{user = 1, client = "*"}', "exactly one of user, group, client and export"),
        ("{user = -1}", "limit.user: expected a whole number"),
        ('{user = ""}', "limit.user: expected a name"),
        ("{user = 1, bandwidth = 100}", "below 64 KiB/s"),
        ("{user = 1, operations = 0}", "limit.operations: expected a whole number from 1"),
        ("{user = 1, bandwidth = 0}", "leave bandwidth out for no limit"),
        ('{user = 1, operations = "10k"}', "as in 10000 for 10k"),
        ('{user = "-1"}', "limit.user: expected a whole number"),
        ('{user = "@students"}', "'@students' is a group"),
        ('{user = "%students"}', "is a group"),
        ('{user = "group:students"}', "is a group"),
        ('{user = "user1, user2"}', "looks like several users"),
        ('{user = "user1 user2"}', "looks like several users"),
        ('{user = "student*"}', "looks like several users"),
        ('{user = "1000-2000"}', "looks like several users"),
        ('{user = ["a", "b"]}', "give each a [[limit]] table"),
        ('{user = "All"}', 'write "*" for each user'),
        ('{group = "@students"}', "give the group's bare name"),
        ('{group = "*"}', 'give "*" as user'),
        ('{group = "a, b"}', "looks like several groups"),
        ('{group = ""}', "limit.group: expected a name or a gid"),
        ('{group = 5}, {group = "5"}', "5 has two limits"),
        ('{user = 1, until = "2h"}', "is a length of time; give a date"),
        ('{user = 1, until = "01/02/2030"}', "limit.until: expected a date"),
        ("{user = 1, until = 14:00:00}", "limit.until: expected a date"),
        ("{user = 1, until = 2030}", "limit.until: expected a date"),
        ('{client = "all"}', 'write "*" for every client'),
        ('{client = "0.0.0.0"}', 'write "*" for all'),
        ('{client = "192.0.2.0"}', "as in 192.0.2.0/24"),
        ('{client = "192.0.2.*"}', "write 192.0.2.0/24"),
        ('{client = "192.0.2.1,192.0.2.2"}', "several entries in one"),
        ('{user = 1}, {user = "1"}', "1 has two limits"),
        ('{client = "node1"}', "limit.client: 'node1' is not a network"),
        ('{export = "/other"}', "/other is not an export; the exports are /srv/pool"),
        ("{user = 1, bandwith = 1}", "limit[1].bandwith: unknown key; did you mean bandwidth?"),
    ],
)
def test_a_bad_limit_stops_the_start(tmp_path, tables, complaint):
    path = tmp_path / "server.toml"
    path.write_text(f'limit = [{tables}]\n[[export]]\npath = "/srv/pool"\n')
    with pytest.raises(StartupError) as raised:
        load_config(path)
    assert complaint in str(raised.value)
