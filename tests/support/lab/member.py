"""The guest as a member of a realm: SSSD behind NSS, rpc.gssd and the id mapper.

SSSD itself runs on the lab host, and its socket is relayed to the guest's libnss_sss. Under emulation it is slower
to start than its own monitor allows on a busy machine.
"""

import contextlib
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from guest.shell import TIMEOUT, Guest, Job
from support.guest.clients import wait_until
from support.lab.host import GUEST_ADDRESS, HOST_ADDRESS, LabHost, lay_over
from support.lab.realm import SERVER_ADDRESS, TICKETS, Realm, kerberos_files

SERVER_KEYTAB = "/etc/fusionpy.keytab"
SSSD_SOCKET = "/var/lib/sss/pipes/nss"
RELAY_PORT = 4000

JOIN = f"""
    cp -r /run/shared/etc /
    chmod 644 /etc/{{passwd,group,hosts,nsswitch.conf,krb5.conf}}
    chmod 600 /etc/*.keytab
    mkdir -m 1777 {TICKETS}
    mkdir -p /run/lab/pipefs /var/lib/sss/pipes /etc/sssd
    touch /etc/sssd/sssd.conf  # As on any host where SSSD is set up.
    mount -t rpc_pipefs pipefs /run/lab/pipefs
    ip -batch - <<<'link set eth0 up
        address add {GUEST_ADDRESS}/24 dev eth0
        address add {SERVER_ADDRESS}/24 dev roce0'
"""
LEAVE = f"""
    nfsidmap -c || true  # It fails if the kernel has mapped no name.
    ip -force -batch - <<<'address delete {SERVER_ADDRESS}/24 dev roce0
        address flush dev eth0
        link set eth0 down' || true
    rm -rf /var/lib/sss
    umount --lazy /etc /usr /run/lab
"""


@contextlib.contextmanager
def joined(guest: Guest, host: LabHost, packages: Path, realm: Realm) -> Iterator[Job]:
    """Yields rpc.gssd. Afterwards the guest is as it was, or other tests' mounts would try Kerberos too."""
    start_sssd(host, realm)
    files = {name: text.encode() for name, text in _settings(realm).items()}
    files |= {"krb5.keytab": realm.client_keytab, Path(SERVER_KEYTAB).name: realm.server_keytab}
    with contextlib.ExitStack() as cleanup:
        (guest.shared / "etc").mkdir()
        cleanup.callback(shutil.rmtree, guest.shared / "etc")
        for name, content in files.items():
            (guest.shared / "etc" / name).write_bytes(content)
        cleanup.callback(guest.run, LEAVE)
        guest.run(lay_over(packages) + JOIN)
        relay = f"socat UNIX-LISTEN:{SSSD_SOCKET},fork,mode=666,backlog=64 TCP:{HOST_ADDRESS}:{RELAY_PORT},nodelay"
        cleanup.enter_context(_daemon(guest, relay))
        gssd = cleanup.enter_context(_daemon(guest, f"rpc.gssd -f -v -p /run/lab/pipefs -d {TICKETS} -T 100 -U 200"))
        # The kernel makes no upcall until rpc.gssd has opened its pipe.
        ready = f"getent passwd alice{realm.suffix}; ls -l /proc/$(</run/lab/rpc.gssd.pid)/fd | grep clntXX/gssd"
        wait_until(lambda: guest.run(ready, check=False).status == 0, "NSS and rpc.gssd work", TIMEOUT)
        yield gssd


@contextlib.contextmanager
def sssd_stopped(host: LabHost, realm: Realm) -> Iterator[None]:
    host.run(f"kill $(</run/sssd.pid); while socat -u /dev/null UNIX:{SSSD_SOCKET}; do sleep 0.1; done")
    try:
        yield
    finally:
        host.run("while test -e /run/sssd.pid; do sleep 0.1; done")
        _run_sssd(host, realm)


def _run_sssd(host: LabHost, realm: Realm) -> None:
    ready = f"SSS_NSS_USE_MEMCACHE=NO getent -s sss passwd alice{realm.suffix}"
    host.start("sssd", "sssd --interactive --logger=stderr", ready=ready)


def start_sssd(host: LabHost, realm: Realm) -> None:
    sssd_conf = f"""
[sssd]
services = nss
domains = {realm.domain}

[domain/{realm.domain}]
ldap_network_timeout = 100
ldap_opt_timeout = 100
ldap_search_timeout = 100
timeout = 100
{realm.sssd_settings}
"""
    files = {"sssd/sssd.conf": sssd_conf, "krb5.keytab": realm.client_keytab}
    host.write_settings(kerberos_files(realm.domain) | files)
    host.run("mkdir -p /var/lib/sss/{db,mc,pipes/private,pubconf/krb5.include.d} /var/log/sssd /etc/sssd/conf.d")
    _run_sssd(host, realm)
    relay = f"socat TCP-LISTEN:{RELAY_PORT},fork,reuseaddr,nodelay,backlog=64 UNIX:{SSSD_SOCKET}"
    host.start("relay", relay, ready=f": </dev/tcp/{HOST_ADDRESS}/{RELAY_PORT}")


@contextlib.contextmanager
def _daemon(guest: Guest, command: str) -> Iterator[Job]:
    job = guest.start(f"echo $$ >/run/lab/{command.split()[0]}.pid; exec {command}")
    job.vital = True
    try:
        yield job
    finally:
        job.vital = False
        job.signal(signal.SIGKILL)
        job.wait(check=False)


def _settings(realm: Realm) -> dict[str, str]:
    return kerberos_files(realm.domain) | {
        # The host's own accounts could have the directory's names or numbers.
        "passwd": "root:x:0:0::/run/home:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
        "group": "root:x:0:\nnogroup:x:65534:\n",
        "nsswitch.conf": "passwd: files sss\ngroup: files sss\nhosts: files\n",
        "idmapd.conf": f"[General]\nDomain = {realm.domain}\n[Mapping]\nNobody-Group = nogroup\n",
    }
