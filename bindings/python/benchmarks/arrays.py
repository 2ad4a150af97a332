"""A stream of 64 MiB arrays in shared memory, one at a time, in GB/s."""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable

import numpy as np
from common import CPUS, other_side

import bellpull

SIZE = 64 << 20
# The receiver first tries each way of copying.
WARM_UP, ARRAYS = 16, 40


def _rate(start: float) -> float:
    return SIZE * ARRAYS / (time.perf_counter() - start) / 1e9


def rust(program: str, memory: str) -> float:
    command = [program, "perf", "--json", "--transport", "shm", "--test", "tag_bw"]
    command += ["--memory", memory, "--size", str(SIZE), "--iters", str(ARRAYS), "--window", "1"]
    command += ["--cpus", f"{CPUS[0]},{CPUS[:2][-1]}"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return float(json.loads(output)["gb_per_s"])


def _receive_blocking(announce: Callable[[str], None]) -> None:
    with bellpull.Worker(transports="shm") as worker:
        listener, array = worker.listen("127.0.0.1:0"), np.zeros(SIZE // 8)
        announce(listener.address)
        peer = listener.accept()
        for _ in range(WARM_UP + ARRAYS):
            peer.recv_into(array)
        peer.send(array.sum().tobytes())


def blocking() -> float:
    with other_side(_receive_blocking) as address, bellpull.Worker() as worker:
        peer, array = worker.connect(address), np.ones(SIZE // 8)
        for _ in range(WARM_UP):
            peer.send(array)
        start = time.perf_counter()
        for _ in range(ARRAYS):
            peer.send(array)
        rate = _rate(start)
        assert peer.recv() == array.sum().tobytes()
        return rate


def _receive_async(announce: Callable[[str], None]) -> None:
    async def receive() -> None:
        async with bellpull.AsyncWorker(transports="shm") as worker:
            listener, array = worker.listen("127.0.0.1:0"), np.zeros(SIZE // 8)
            announce(listener.address)
            peer = await listener.accept()
            for _ in range(WARM_UP + ARRAYS):
                await peer.recv_into(array)
            await peer.send(array.sum().tobytes())

    asyncio.run(receive())


def with_asyncio() -> float:
    async def send(address: str) -> float:
        async with bellpull.AsyncWorker() as worker:
            peer, array = await worker.connect(address), np.ones(SIZE // 8)
            for _ in range(WARM_UP):
                await peer.send(array)
            start = time.perf_counter()
            for _ in range(ARRAYS):
                await peer.send(array)
            rate = _rate(start)
            assert await peer.recv() == array.sum().tobytes()
            return rate

    with other_side(_receive_async) as address:
        return asyncio.run(send(address))
