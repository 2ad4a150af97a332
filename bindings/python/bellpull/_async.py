"""The calls of `_blocking` for asyncio. They have no `timeout`: use `asyncio.timeout`."""

import asyncio
from typing import Self, TypeVar

from bellpull._common import (
    EVERY_BIT,
    Address,
    BaseEndpoint,
    BaseListener,
    BaseWorker,
    Memory,
    Message,
    as_text,
)
from bellpull._loop import connect, run

_Buffer = TypeVar("_Buffer", bound=Memory)


class AsyncEndpoint(BaseEndpoint):
    """One connection, from `AsyncWorker.connect` or `AsyncListener.accept`."""

    __slots__ = ()

    async def send(self, data: Memory, tag: int = 0) -> None:
        """As `Endpoint.send`. If it is cancelled, the message arrives whole or not at all."""
        await run(self._core.send(self._peer, tag, data))

    async def recv(self, tag: int = 0) -> bytes:
        """As `Endpoint.recv`. If it is cancelled, the message stays for the next receive."""
        return (await run(self._core.recv(self._peer, tag, EVERY_BIT)))[2]

    async def recv_into(self, buffer: Memory, tag: int = 0) -> int:
        """As `recv`, into the start of `buffer`. Returns the message's length in bytes."""
        return (await run(self._core.recv_into(self._peer, tag, EVERY_BIT, buffer)))[2]

    async def flush(self) -> None:
        """As `Endpoint.flush`."""
        await run(self._core.flush(self._peer))

    async def close(self) -> None:
        """As `Endpoint.close`. If it is cancelled, the close goes on."""
        if op := self._core.close_endpoint(self._peer):
            await run(op)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *rest: object) -> None:
        try:
            await self.close()
        except OSError:
            if kind is None:
                raise


class AsyncListener(BaseListener):
    """An address that takes connections, from `AsyncWorker.listen`."""

    __slots__ = ()

    async def accept(self) -> AsyncEndpoint:
        """As `Listener.accept`. If it is cancelled, the connection stays for the next."""
        return AsyncEndpoint(self._core, await run(self._door.accept()))


class AsyncWorker(BaseWorker):
    """A `Worker` for asyncio. Any number of tasks and event loops may share one."""

    __slots__ = ()

    def listen(self, address: Address) -> AsyncListener:
        """As `Worker.listen`."""
        return AsyncListener(self._core, self._core.listen(as_text(address)))

    async def connect(self, address: Address) -> AsyncEndpoint:
        """As `Worker.connect`."""
        return AsyncEndpoint(self._core, await connect(self._core, as_text(address)))

    async def recv(self, tag: int = 0, *, mask: int = EVERY_BIT) -> Message[AsyncEndpoint, bytes]:
        """As `Worker.recv`."""
        peer, tag, data = await run(self._core.recv(None, tag, mask))
        return Message(AsyncEndpoint(self._core, peer), tag, data, len(data))

    async def recv_into(
        self, buffer: _Buffer, tag: int = 0, *, mask: int = EVERY_BIT
    ) -> Message[AsyncEndpoint, _Buffer]:
        """As `Worker.recv_into`."""
        peer, tag, nbytes = await run(self._core.recv_into(None, tag, mask, buffer))
        return Message(AsyncEndpoint(self._core, peer), tag, buffer, nbytes)

    async def close(self) -> None:
        """As `Worker.close`."""
        await asyncio.to_thread(self._core.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
