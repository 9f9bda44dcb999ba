"""A guest of its own whose process 1 is systemd, with the journal, udev, and what a private host has installed."""

import contextlib
from collections.abc import Iterator

from guest import CHECKOUT, machine
from guest.image import Image
from guest.shell import Guest
from support.private_host import PrivateHost

MODULES = "autofs4 loop raid456 dm-crypt xts ecb aes"

# The guest's root is a scratch overlay, so none of this reaches the host.
_INIT = """\
for tree in usr opt; do
  mkdir -p /run/laid/$tree /run/laid/work-$tree
  mount -t overlay -o lowerdir={changes}/$tree:/$tree,upperdir=/run/laid/$tree,workdir=/run/laid/work-$tree laid /$tree
done
rm -rf /etc/fusionpy /var/lib/fusionpy /etc/systemd/system/* /.dockerenv
cp -a {changes}/etc /
# None of the host's services, volumes or identity.
rm -rf /{{etc,usr/lib}}/systemd/system/*.wants /etc/rc?.d /etc/crypttab /var/log/journal
: >/etc/fstab
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
cat >/etc/systemd/system/agent.service <<END
[Unit]
Wants=systemd-journald.service systemd-udevd.service
After=systemd-journald.service systemd-udevd.service
[Service]
Environment=HOME=/root LANG=C.UTF-8
WorkingDirectory={checkout}
ExecStart=$(echo {agent})
END
exec env -i /usr/lib/systemd/systemd --unit=agent.service
"""


@contextlib.contextmanager
def boot(image: Image, host: PrivateHost) -> Iterator[Guest]:
    init = _INIT.format(changes=host.changes, checkout=CHECKOUT, agent=machine.AGENT)
    with machine.boot(image, init) as guest:
        try:
            yield guest
        finally:
            print(guest.run("journalctl --no-pager --lines 150", check=False).stdout)
