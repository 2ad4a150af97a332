"""The mean time of a round trip of 8 bytes between two processes, in microseconds."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from common import other_side

import bellpull

MESSAGE = b"12345678"
WARM_UP, TRIPS = 1000, 5000


async def _time(trip: Callable[[], Awaitable[bytes]]) -> float:
    for _ in range(WARM_UP):
        await trip()
    start = time.perf_counter()
    for _ in range(TRIPS):
        assert await trip() == MESSAGE
    return (time.perf_counter() - start) / TRIPS * 1e6


def _echo_streams(announce: Callable[[str], None]) -> None:
    async def serve() -> None:
        done = asyncio.Event()

        async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            for _ in range(WARM_UP + TRIPS):
                writer.write(await reader.readexactly(len(MESSAGE)))
            writer.close()
            done.set()

        server = await asyncio.start_server(echo, "127.0.0.1", 0)
        announce(str(server.sockets[0].getsockname()[1]))
        await done.wait()

    asyncio.run(serve())


def streams() -> float:
    async def ask(port: str) -> float:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

        async def trip() -> bytes:
            writer.write(MESSAGE)
            return await reader.readexactly(len(MESSAGE))

        result = await _time(trip)
        writer.close()
        return result

    with other_side(_echo_streams) as port:
        return asyncio.run(ask(port))


def _echo_async(transport: str, announce: Callable[[str], None]) -> None:
    async def serve() -> None:
        async with bellpull.AsyncWorker(transports=transport) as worker:
            listener = worker.listen("127.0.0.1:0")
            announce(listener.address)
            peer = await listener.accept()
            for _ in range(WARM_UP + TRIPS):
                await peer.send(await peer.recv())

    asyncio.run(serve())


def with_asyncio(transport: str) -> float:
    async def ask(address: str) -> float:
        async with bellpull.AsyncWorker(transports=transport) as worker:
            peer = await worker.connect(address)

            async def trip() -> bytes:
                await peer.send(MESSAGE)
                return await peer.recv()

            return await _time(trip)

    with other_side(partial(_echo_async, transport)) as address:
        return asyncio.run(ask(address))


def _echo_blocking(transport: str, announce: Callable[[str], None]) -> None:
    with bellpull.Worker(transports=transport) as worker:
        listener = worker.listen("127.0.0.1:0")
        announce(listener.address)
        peer = listener.accept()
        for _ in range(WARM_UP + TRIPS):
            peer.send(peer.recv())


def blocking(transport: str) -> float:
    server = partial(_echo_blocking, transport)
    with other_side(server) as address, bellpull.Worker(transports=transport) as worker:
        peer = worker.connect(address)

        async def trip() -> bytes:
            peer.send(MESSAGE)
            return peer.recv()

        return asyncio.run(_time(trip))
