"""A server in the guest on a volume with quotas, which the host's kernel lacks."""

import contextlib
import itertools
import json
import re

from guest.machine import ADDRESS, SPARE_DEVICE
from guest.mount import mount_export
from guest.server import GuestServer
from support.guest.commands import Commands

VOLUME = "/run/quotas"
DATA, HOMES, TEAM = (f"{VOLUME}/{name}" for name in ("data", "homes", "team"))
FIRST_UID, USERS = 41000, 60
PID_FILE = "/run/quota-server.pid"
CONFIG = f"""
bind = ["{ADDRESS}"]
[threads]
metadata = 1
[[export]]
path = "{DATA}"
[[export]]
path = "{TEAM}"
[[export]]
path = "{HOMES}"
homes = true
home_quota = "6MiB"
"""


class Site:
    """A volume with quotas, its server, a mount of each export, and users called q41000 and so on."""

    def __init__(self, guest):
        self.guest = guest
        self.commands = Commands(guest)
        self.server = GuestServer(guest, config=CONFIG, launcher=f"echo $$ >{PID_FILE}; exec")
        self.mounts = {}
        self._uids = itertools.count(FIRST_UID)
        users = "".join(f"q{uid}:x:{uid}:{uid}::/:\n" for uid in range(FIRST_UID, FIRST_UID + USERS))
        guest.run(
            f"mkdir {VOLUME}; mkfs.xfs -q -f -K {SPARE_DEVICE}; mount -o uquota,pquota {SPARE_DEVICE} {VOLUME}\n"
            f"mkdir -m 1777 {DATA} {TEAM}; mkdir -m 755 {HOMES}; printf '{users}' >>/etc/passwd"
        )

    def start(self):
        # An earlier start may have failed half way.
        self.stop()
        self.server.start()
        self.mounts = {path: mount_export(self.server, path=path) for path in (DATA, HOMES, TEAM)}

    def stop(self):
        while self.mounts:
            self.mounts.popitem()[1].unmount()
        if self.server.running:
            self.server.kill()
            print(self.server.job.stderr)
            assert "Traceback" not in self.server.job.stderr

    def remote(self, path):
        export = next(export for export in self.mounts if path.startswith(export))
        return self.mounts[export].path + path.removeprefix(export)

    def new_user(self):
        return next(self._uids)

    def new_directory(self, uid, export=DATA):
        self.guest.run(f"mkdir {export}/{uid}", user=uid)
        return f"{export}/{uid}"

    def quota(self, command, **options):
        outcome = self.commands.run("quota", *command.split(), **options)
        assert outcome.status == 0, outcome
        return outcome

    def refusal(self, command, **options):
        status, stdout, stderr = self.commands.run(*command.split(), **options)
        assert (status, stdout, stderr.count("\n")) == (1, "", 1), stderr
        return stderr

    def listed(self, **options):
        """The rows by uid and by path."""
        report = json.loads(self.quota(f"list {VOLUME} --json", **options).stdout)
        return {row["uid"]: row for row in report["users"]} | {row["path"]: row for row in report["folders"]}

    def df(self, path, uid):
        """The client's total and available mebibytes, and its total and available files."""
        output = self.guest.run(f"df -BM --output=size,avail,itotal,iavail {self.remote(path)}", user=uid).stdout
        return tuple(map(int, re.findall(r"\d+", output.splitlines()[1])))

    def xfs_quota(self, command):
        return self.guest.run(f"xfs_quota -x -c '{command}' {VOLUME}").stdout


@contextlib.contextmanager
def prepared(guest):
    site = Site(guest)
    yield site
    site.stop()
    site.commands.close()
    guest.run(f"umount {VOLUME}; rmdir {VOLUME}; sed -i '/^q41[0-9]*:/d' /etc/passwd")
