"""The daemon that makes the TLS handshakes of the guest's Linux client. Debian 12 has none, so it is Debian 13's."""

import signal
import sysconfig
from pathlib import Path

from guest.packages import options_for_suite, unpack
from guest.shell import Guest, Job
from support.certificates import Authority, Issued
from support.guest.clients import wait_until


def in_guest(path: Path | str) -> str:
    """Of a file at the top of the guest's shared directory."""
    return f"/run/shared/{Path(path).name}"


class Tlshd:
    """The authorities' files must be in the guest's shared directory."""

    def __init__(self, guest: Guest) -> None:
        self._guest, self._tree = guest, unpack("ktls-utils", apt_options=options_for_suite("trixie"))
        self._job: Job | None = None

    def restart(self, trusted: Authority, own: Issued | None) -> None:
        self.stop()
        settings = f"[authenticate.client]\nx509.truststore={in_guest(trusted.path)}\n"
        if own:
            settings += f"x509.certificate={in_guest(own.certificate)}\nx509.private_key={in_guest(own.key)}\n"
        libraries = self._tree / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
        (loader,) = libraries.glob("ld-linux*")
        # The link gives the process its name.
        self._job = self._guest.start(f"""
            printf '[debug]\\nloglevel=1\\n{settings}' >/etc/tlshd.conf; ln -sf {loader} /run/tlshd
            exec /run/tlshd --library-path {libraries} {self._tree}/usr/sbin/tlshd -s
        """)
        self._job.vital = True
        wait_until(self._is_listening, "tlshd has joined its netlink group")

    def stop(self) -> None:
        if job := self._job:
            self._job, job.vital = None, False
            job.signal(signal.SIGKILL)
            print(job.wait(check=False).stderr)

    def _is_listening(self) -> bool:
        sockets = [line.split() for line in self._guest.run("cat /proc/net/netlink").stdout.splitlines()[1:]]
        return any(protocol == "16" and int(groups, 16) for _, protocol, _, groups, *_ in sockets)
