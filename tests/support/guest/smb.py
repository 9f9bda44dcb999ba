"""Linux's SMB and NFS clients on one export, and what must hold between them."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from guest.shell import Guest
from support.guest import smb_work
from support.guest.clients import wait_until

BY_SMB, BY_NFS = "/run/by-smb", "/run/by-nfs"
COLLEAGUE = 60001


@dataclass(frozen=True)
class Site:
    """An export with `smb = "data"` and `audit = "changes"`, and a user with one group who may write to it."""

    guest: Guest
    on_server: Callable[[str], str]
    export: str
    audit: str
    uid: int
    gid: int

    def call(self, function: Callable, *arguments: object, timeout: float = 2000) -> object:
        return self.guest.call(function, *arguments, user=self.uid, timeout=timeout)


@contextlib.contextmanager
def mounted_by_smb(guest: Guest, address: str, user: str, password: str, options: str = "") -> Iterator[None]:
    guest.run(f"""
        mkdir -p {BY_SMB}
        PASSWD='{password}' mount.cifs //{address}/data {BY_SMB} -o username={user},noperm,{options}
    """)
    try:
        yield
    finally:
        guest.run(f"umount {BY_SMB}")


@contextlib.contextmanager
def mounted_by_both(site: Site, address: str, user: str, password: str, options: str = "") -> Iterator[None]:
    site.guest.run(f"mkdir -p {BY_NFS}; mount.nfs {address}:{site.export} {BY_NFS} -o vers=4.2,sec=sys")
    try:
        with mounted_by_smb(site.guest, address, user, password, options):
            yield
    finally:
        site.guest.run(f"umount {BY_NFS}")


def _both(name: str) -> list[str]:
    return [f"{BY_SMB}/{name}", f"{BY_NFS}/{name}"]


def check_nothing_is_stale(site: Site, rounds: int) -> None:
    assert site.call(smb_work.alternate, _both("alternating"), rounds) == []
    assert site.call(smb_work.read_while_smb_has_it_open, *_both("open")) == ["by SMB", "by NFS"]


def check_locks(site: Site, rounds: int) -> None:
    site.guest.run(f"printf 00000000 >{BY_NFS}/counter", user=site.uid)
    assert site.call(smb_work.locks_exclude, _both("counter")) == [True, True]
    site.call(smb_work.count_under_locks, _both("counter"), rounds)
    assert int(site.on_server(f"cat {site.export}/counter")) == 2 * rounds


def check_owners_and_acls(site: Site) -> None:
    site.on_server(f"""
        cd {site.export}; install -d -o {site.uid} -g {COLLEAGUE} -m 2750 team plain
        setfacl -m u:{COLLEAGUE}:rwx,d:u:{COLLEAGUE}:rwx team
    """)
    make = "for each in team plain; do mkdir {0}/$each/{1}; : >{0}/$each/{1}/file; done"
    site.guest.run(f"umask 022; {make.format(BY_SMB, 'smb')}; {make.format(BY_NFS, 'nfs')}", user=site.uid)
    by_smb, by_nfs = (site.on_server(f"cd {site.export}; getfacl -nR */{side}") for side in ("smb", "nfs"))
    assert by_smb == by_nfs.replace("/nfs", "/smb")
    assert by_smb.count(f"# owner: {site.uid}\n") == 4
    assert f"user:{COLLEAGUE}:rwx\t#effective:rw-" in by_smb

    site.guest.run(f": >{BY_SMB}/mine", user=site.uid)
    assert site.guest.run(f"stat -c %u:%g {BY_NFS}/mine").stdout == f"{site.uid}:{site.gid}\n"
    site.on_server(f"cd {site.export}; echo text | tee granted >withheld; chmod 600 granted withheld")
    site.on_server(
        f"cd {site.export}; setfacl -m u:{site.uid}:r granted; setfacl -m u:{site.uid}:- -m g::r,o:r withheld"
    )
    for top in (BY_SMB, BY_NFS):
        tried = site.guest.run(f"cat {top}/granted {top}/withheld", user=site.uid, check=False)
        assert (tried.stdout, tried.stderr) == ("text\n", f"cat: {top}/withheld: Permission denied\n")


def check_removals_are_audited(site: Site) -> None:
    site.guest.run(f"touch {BY_NFS}/first {BY_SMB}/second; rm {BY_SMB}/first {BY_NFS}/second", user=site.uid)
    audit = f"{sys.executable} -m fusionpy audit --directory {site.audit}"

    def removals() -> set[tuple[str, int, str | None]]:
        records = map(json.loads, site.on_server(f"{audit} --event remove --json").splitlines())
        return {(each["path"], each["uid"], each.get("protocol")) for each in records}

    expected = {(f"{site.export}/first", site.uid, "smb"), (f"{site.export}/second", site.uid, None)}
    wait_until(lambda: expected <= removals(), "both removals are in the log")
    site.on_server(f"{audit} --verify")
