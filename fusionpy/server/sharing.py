"""Joins Samba to the rest of a server."""

import asyncio

from fusionpy.config import Config
from fusionpy.config.exports import NOBODY
from fusionpy.exports.homes.names import FIRST_PERSON, is_reserved
from fusionpy.identity.errors import NameServiceUnreachable
from fusionpy.nfs4.homes import provide_home
from fusionpy.nfs4.service import Service
from fusionpy.smb.auditing import note_home
from fusionpy.smb.daemon import is_alive
from fusionpy.smb.gate import Visitor
from fusionpy.smb.samba import Samba
from fusionpy.smb.shares import Share
from fusionpy.vfs.tree import Served

_RETRY_SECONDS = 0.5


def samba_for(config: Config, service: Service, served: Served) -> Samba:
    async def make_home(share: Share, visitor: Visitor) -> None:
        """As when an NFS client first lists the export's root. Only one who may enter that reaches the gate."""
        if visitor.uid < FIRST_PERSON or visitor.uid in (NOBODY, share.export.anonymous_uid):
            return
        # A client connects once and then stays, so no later visit would make up for this one.
        while is_alive(visitor.process):
            try:
                account = await service.name_service.account_of(visitor.uid)
            except NameServiceUnreachable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if account and not is_reserved(account.name) and (root := served.roots.get(share.export)):
                await provide_home(service, root, account, lambda: note_home(service.audit, share, visitor))
            return

    return Samba(config.state_dir, make_home, lambda: service.grace.is_on, service.audit, lambda: served.roots)
