"""The homes of a running server."""

import asyncio

from fusionpy._native.vfs.references import FileRef
from fusionpy.background import Background
from fusionpy.blocking import ThreadPool
from fusionpy.config import Export
from fusionpy.exports.homes.keeping import QuotaKeeper
from fusionpy.exports.homes.making import Maker, check_home_quota, check_skeleton, explaining_failures
from fusionpy.identity.accounts import Account
from fusionpy.vfs import walking
from fusionpy.vfs.tree import Roots, Served


class Homes:
    """Each job belongs to a parked request, so the request pools bound the queue."""

    def __init__(self, server_id: bytes) -> None:
        self._maker = Maker(server_id[:8].hex())
        # By export id.
        self._exports: dict[int, Export] = {}
        # Apart from the workers, which give up the CAP_SYS_ADMIN that setting a quota needs.
        self._thread = ThreadPool("homes")
        self._background = Background()
        self.made = 0

    async def prepare(self, roots: Roots) -> None:
        """Raises StartupError if an export cannot have its homes."""
        for export, root in roots.items():
            if export.homes:
                await self._thread.run(self._prepare, export, root)

    def adopt(self, roots: Roots) -> None:
        self._exports |= {root.export_id: export for export, root in roots.items() if export.homes}

    def keep_quotas(self, served: Served) -> None:
        self._background.start(QuotaKeeper().run(served))

    async def close(self) -> None:
        await self._background.close()
        await asyncio.to_thread(self._thread.close, wait=True)

    async def make(self, root: FileRef, account: Account) -> int | None:
        """As `Maker.make`."""
        inode = await self._thread.run(self._make, root, account)
        self.made += inode is not None
        return inode

    def _prepare(self, export: Export, root: FileRef) -> None:
        check_skeleton(export)
        with explaining_failures(export), walking.reopened(root.descriptor) as parent:
            check_home_quota(export, parent)
            self._maker.remove_drafts(parent)

    def _make(self, root: FileRef, account: Account) -> int | None:
        with walking.reopened(root.descriptor) as parent:
            return self._maker.make(self._exports[root.export_id], parent, account)
