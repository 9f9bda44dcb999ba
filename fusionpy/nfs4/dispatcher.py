"""Takes parked operations from the protocol threads in batches, runs them and sends them back."""

import asyncio
import errno
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from fusionpy._native.nfs4 import calls
from fusionpy._native.nfs4.calls import Blocked, Call
from fusionpy._native.vfs.errors import status_of_errno
from fusionpy.logs import throttled_logger
from fusionpy.nfs4 import no_space
from fusionpy.nfs4.resolvers import RESOLVERS
from fusionpy.nfs4.service import Service
from fusionpy.nfs4.table import TABLE, Handler
from fusionpy.vfs.workers import current_volume
from fusionpy.xdr import codec
from fusionpy.xdr.constants import Op, Status, Upcall
from fusionpy.xdr.status import NfsError

logger = throttled_logger(__name__)

# A status and the encoded result. An operation that has none yet runs again.
_Outcome = tuple[int, bytes]

_HANDLERS: dict[int, tuple[Handler, type[codec.Record]]] = {
    op: (row.handler, typing.get_type_hints(row.handler)["arguments"]) for op, row in TABLE.items() if row.handler
}


class FrontEnd:
    """An operation starts outside any task, since most finish without waiting.

    So until its first await it cannot use `asyncio.timeout` or anything else that needs the current task.
    """

    def __init__(self, service: Service, on_message: Callable[[int, int, bytes], None]) -> None:
        """`on_message` gets a connection's id, a ConnectionEvent and that one's bytes."""
        self._service = service
        self._on_message = on_message
        self._waiting: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        asyncio.get_running_loop().add_reader(calls.event_descriptor(), self._take_batch)

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(calls.event_descriptor())
        self._take_batch()

    def _take_batch(self) -> None:
        for arrival in calls.collect():
            if isinstance(arrival, Call):
                self._begin(self._run(arrival))
            else:
                self._deliver(*arrival)
        calls.send_back()

    def _deliver(self, connection_id: int, event: int, message: bytes) -> None:
        # The rest of the batch must still be answered.
        try:
            self._on_message(connection_id, event, message)
        except Exception:
            logger.exception("a message about a connection could not be handled")

    def _begin(self, operation: Coroutine[Any, Any, None]) -> None:
        try:
            awaited = [operation.send(None)]
        except StopIteration:
            return
        task = asyncio.create_task(_complete(operation, awaited))
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)

    async def _run(self, call: Call) -> None:
        current_volume.set(call.volume)
        if self._service.authenticator and call.reason == Upcall.GSS_CONTROL:
            await self._service.authenticator.answer(call, self._service.address_of(call))
        elif call.is_follow_up:
            await _outcome_of(self._resolve(call), call)
            call.resume()
        elif outcome := await _outcome_of(self._resolve(call) if call.reason else self._operate(call), call):
            call.finish(*outcome)
        else:
            call.restart()

    async def _operate(self, call: Call) -> _Outcome | None:
        handler, argument_type = _HANDLERS[call.opcode]
        arguments, length = codec.decode(argument_type, call.arguments())
        call.consume(length)
        try:
            result = await handler(self._service, call, arguments)
        except Blocked:
            await self._resolve(call)
            return None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            await no_space.refuse(self._service, call)
        return Status.OK, b"" if result is None else codec.encode(result)

    async def _resolve(self, call: Call) -> None:
        await RESOLVERS[call.reason](self._service, call)


async def _outcome_of(work: Awaitable[_Outcome | None], call: Call) -> _Outcome | None:
    try:
        return await work
    except NfsError as error:
        return error.status, b"" if error.result is None else codec.encode(error.result)
    except codec.DecodeError:
        return Status.BADXDR, b""
    except OSError as error:
        return status_of_errno(error.errno or errno.EIO), b""
    except Exception:
        logger.exception("%s failed", Op(call.opcode).name)
        return Status.SERVERFAULT, b""


async def _complete(operation: Coroutine[Any, Any, None], awaited: list[object]) -> None:
    await _continue(operation, awaited)
    calls.send_back()


@types.coroutine
def _continue(operation: Coroutine[Any, Any, None], awaited: list[object]) -> Generator[object, None, None]:
    """Hand the task what a started coroutine is waiting for, then let the task drive it.

    No frame may keep that future. From Python 3.12 on its exception leads back to these frames, and the cycle would
    hold the operation's files until the collector runs.
    """
    try:  # noqa: SIM105
        yield awaited.pop()
    except Exception:
        pass  # The coroutine gets the same exception from its future when it resumes.
    yield from operation.__await__()
