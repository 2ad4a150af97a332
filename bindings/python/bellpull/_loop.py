"""Runs native operations on an asyncio event loop.

The coroutine polls its operation itself, and takes the result in that same step. So there is no
moment at which a cancellation could find a message that has been received and not yet returned.
"""

import asyncio
import ipaddress
import itertools
from typing import TypeVar
from weakref import WeakKeyDictionary

from bellpull._native import Bell, Core, Op, Peer, resolve

_T = TypeVar("_T")


class _Sleepers:
    """One event loop's coroutines that wait to be woken from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = Bell()
        self.numbers = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self.wake)

    def wake(self) -> None:
        for number in self.bell.take():
            future = self.futures.get(number)
            if future is not None and not future.done():
                future.set_result(None)


_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, _Sleepers] = WeakKeyDictionary()


async def _until_done(op: Op[object]) -> None:
    loop = asyncio.get_running_loop()
    sleepers = _by_loop.get(loop) or _by_loop.setdefault(loop, _Sleepers(loop))
    while True:
        number = next(sleepers.numbers)
        if op.sleep(sleepers.bell, number):
            future = sleepers.futures[number] = loop.create_future()
            try:
                await future
            finally:
                del sleepers.futures[number]
        else:
            await asyncio.sleep(0)
        if op.step():
            return


async def run(op: Op[_T]) -> _T:
    if op.start():
        return op.result()
    try:
        await _until_done(op)
    except asyncio.CancelledError:
        await _wind_up(op)
        raise
    except BaseException:
        op.abandon()
        raise
    return op.result()


async def _wind_up(op: Op[object]) -> None:
    """Waits a little for a cancelled operation to give its buffer back."""
    op.interrupt()
    if op.step():
        return
    timer = asyncio.get_running_loop().call_later(Op.GRACE, op.abandon)
    try:
        await _until_done(op)
    finally:
        timer.cancel()
        op.abandon()


def _is_numeric(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


async def connect(core: Core, address: str) -> Peer:
    """Looks a host's name up on another thread."""
    if _is_numeric(address.rpartition(":")[0].strip("[]")):
        return await run(core.connect(resolve(address)))
    return await run(core.connect(await asyncio.to_thread(resolve, address)))
