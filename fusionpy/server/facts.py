"""What a running server tells `fusionpy doctor` about itself."""

import asyncio
import os
import resource
from collections.abc import Iterable

import msgspec

from fusionpy.config import Config
from fusionpy.problems import Problem
from fusionpy.rpc.certificates import Credentials
from fusionpy.rpc.listeners import Endpoint, Transport
from fusionpy.server import preflight

_CAP_IPC_LOCK = 14


class Process(msgspec.Struct, frozen=True):
    pid: int
    capabilities: int
    # In bytes, or None for no limit.
    locked_memory: int | None
    descriptors: int
    cores: tuple[int, ...]

    @property
    def may_lock_any_amount(self) -> bool:
        return self.locked_memory is None or bool(self.capabilities >> _CAP_IPC_LOCK & 1)

    @classmethod
    def this_one(cls) -> "Process":
        """Blocks."""
        locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        return cls(
            os.getpid(),
            preflight.effective_capabilities(),
            None if locked == resource.RLIM_INFINITY else locked,
            resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            tuple(sorted(os.sched_getaffinity(0))),
        )


class Facts(msgspec.Struct, frozen=True):
    process: Process
    config: Config
    rdma_addresses: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    tls_digest: str | None = None


async def tell(
    config: Config, endpoints: Iterable[Endpoint], problems: Iterable[Problem], credentials: Credentials | None
) -> object:
    """The facts, as JSON holds them."""
    addresses = tuple(endpoint.address for endpoint in endpoints if endpoint.transport is Transport.RDMA)
    process, tls_digest = await asyncio.to_thread(Process.this_one), credentials.digest if credentials else None
    return msgspec.to_builtins(Facts(process, config, addresses, tuple(problems), tls_digest))
