"""A server in a realm of its own."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from support.lab.kdc import PASSWORD, Kdc

from .servers import CONFIGURED_PORT, EXPORT, Server, configured_server
from .share import Share

# Every host has this user.
PRINCIPAL = "nobody"


@contextlib.contextmanager
def kerberized_server(share: Share, work: Path, more_tables: str = "") -> Iterator[Server]:
    """The server and the generator find the realm and the ticket through the environment."""
    directory = Path(tempfile.mkdtemp(prefix="kdc-", dir=work))
    with pytest.MonkeyPatch.context() as patch, Kdc(directory, launcher=share.namespace.command()) as kdc:
        patch.setenv("KRB5_CONFIG", str(kdc.config))
        patch.setenv("KRB5CCNAME", f"FILE:{directory}/tickets")
        patch.setenv("NFSLOAD_SERVICE", f"nfs@{kdc.host}")
        kdc.run(*share.namespace.command("kinit", kdc.add_user(PRINCIPAL)), input=PASSWORD)
        settings = f'{more_tables}[kerberos]\nkeytab = "{kdc.keytab}"\n{EXPORT.format(share=share.path)}'
        settings += 'security = ["sys", "krb5", "krb5i", "krb5p"]\n'
        with configured_server(share, work, settings, port=CONFIGURED_PORT + 2) as server:
            yield server
