"""The front end's part in RPC over TLS (RFC 9289): the credentials in force, and what came of each handshake."""

import asyncio
import dataclasses
import time

from fusionpy._native.transport import threads, tls_context
from fusionpy._native.transport.x509 import Certificate, certificates_in
from fusionpy.config.tls import Tls
from fusionpy.errors import printable
from fusionpy.logs import throttled_logger
from fusionpy.rpc.certificates import NOTICE_SECONDS, Credentials, Identity, load_credentials, time_text
from fusionpy.rpc.listeners import Peer
from fusionpy.xdr.constants import Xprtsec

logger = throttled_logger(__name__)

_REMINDER_SECONDS = 86400
_OTHER_AUTHORITY = "have it signed by tls.authority, or add its authority to that file and reload"
_ASK_TLSHD = "see tlshd's log there, or run fusionpy doctor --tls HOST there"
# By OpenSSL's words.
_REMEDIES = {
    "certificate has expired": "renew it",
    "certificate is not yet valid": "compare the clocks",
    "certificate revoked": "issue another if that machine is to be trusted again",
    "CRL has expired": "put a newer revocation list in tls.authority, and reload",
    "unable to get certificate CRL": "add its issuer's revocation list to tls.authority, and reload",
    "unable to get local issuer certificate": _OTHER_AUTHORITY,
    "self-signed certificate": _OTHER_AUTHORITY,
    "self-signed certificate in certificate chain": _OTHER_AUTHORITY,
    "certificate signature failure": _OTHER_AUTHORITY,
    "unsupported protocol": "only TLS 1.3 is served",
}


async def read_credentials(settings: Tls | None) -> Credentials | None:
    """Raises StartupError."""
    return None if settings is None else await asyncio.to_thread(load_credentials, settings)


class TlsSessions:
    def __init__(self, peers: dict[int, Peer]) -> None:
        self.credentials: Credentials | None = None
        # By connection id.
        self._peers = peers
        self._chains: dict[int, list[Certificate]] = {}

    def use(self, credentials: Credentials | None) -> None:
        """For new connections. The others go on."""
        self.credentials = credentials
        tls_context.offer(credentials.context if credentials else None)
        self._warn_of_expiry()

    async def keep_reminding(self) -> None:
        while True:
            await asyncio.sleep(_REMINDER_SECONDS)
            self._warn_of_expiry()

    async def close_untrusted(self) -> None:
        """After a change of the authority (RFC 9289 section 5.2.1)."""
        for connection_id in list(self._chains):
            self._check_trust(connection_id)
            await asyncio.sleep(0)

    def on_begun(self, connection_id: int, report: bytes) -> None:
        cipher, _, pem = report.partition(b"\n")
        peer, chain = self._peers[connection_id], certificates_in(pem)
        identity = Identity.parse(chain[0].identity) if chain else None
        xprtsec = Xprtsec.MTLS if chain else Xprtsec.TLS
        self._peers[connection_id] = dataclasses.replace(peer, xprtsec=xprtsec, certificate=identity)
        who = f"{peer.address} with the certificate for {identity}" if identity else peer.address
        logger.info("%s has connected by %s, with %s", who, xprtsec.name.lower(), cipher.decode())
        if chain:
            self._chains[connection_id] = chain
            # The handshake may have begun before a reload.
            self._check_trust(connection_id)

    def on_failed(self, connection_id: int, report: bytes) -> None:
        cause, _, shown = report.partition(b"\n")
        peer, remedy = self._peers[connection_id], _REMEDIES.get(cause.decode(), _ASK_TLSHD)
        if peer.xprtsec:
            logger.warning("closed a TLS connection of %s: %s", peer.address, cause.decode())
        elif not shown:
            logger.warning("the TLS handshake of %s failed: %s; %s", peer.address, cause.decode(), remedy)
        else:
            if not (self.credentials and self.credentials.settings.authority):
                remedy = "set tls.authority, or mount with xprtsec=tls"
            refused = peer.address, Identity.parse(shown), cause.decode(), remedy
            logger.warning("refused %s with the certificate for %s: %s; %s", *refused)

    def forget(self, connection_id: int) -> None:
        self._chains.pop(connection_id, None)

    def _warn_of_expiry(self) -> None:
        for setting, path, at in self.credentials.expiries() if self.credentials else ():
            if (left := at - time.time()) < NOTICE_SECONDS:
                what = setting, printable(path), "expires" if left > 0 else "expired", time_text(at)
                logger.warning("tls.%s: %s %s on %s; renew it, and reload", *what)

    def _check_trust(self, connection_id: int) -> None:
        if (chain := self._chains.get(connection_id)) is None:
            return
        if fault := self.credentials.authority.fault_of(chain, True) if self.credentials else "TLS is off":
            peer = self._peers[connection_id]
            logger.warning(
                "closed a connection of %s with the certificate for %s: %s", peer.address, peer.certificate, fault
            )
            threads.disconnect(connection_id)
