import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import bellpull

# For what is sure to come. No test takes this long unless it fails.
PATIENCE = 60
LARGE = (1 << 20) + 3
MODEL = "model:connectx-6-dx"
TRANSPORTS = {
    "shm": {"transports": "shm"},
    "tcp": {"transports": "tcp"},
    "rc": {"device": MODEL, "transports": "rc"},
    "ud": {"device": MODEL, "transports": "ud"},
}


def noise(length, seed=0):
    return np.random.default_rng(seed).bytes(length)


def connected(worker):
    with worker.listen("127.0.0.1:0") as listener:
        return worker.connect(listener.address), listener.accept(timeout=PATIENCE)


@contextlib.asynccontextmanager
async def async_pair(settings):
    async with asyncio.timeout(PATIENCE), bellpull.AsyncWorker(**settings) as worker:
        with worker.listen("127.0.0.1:0") as listener:
            near, far = await asyncio.gather(worker.connect(listener.address), listener.accept())
        yield worker, near, far


def in_thread(call, *arguments, **keywords):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call, *arguments, **keywords)
    pool.shutdown(wait=False)
    return future


def transfer(near, far, source, target):
    sent = in_thread(near.send, source)
    length = far.recv_into(target, timeout=PATIENCE)
    sent.result(PATIENCE)
    return length


def eventually(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def child(program, *arguments):
    """Another interpreter, with `sys`, `time` and `bellpull` imported."""
    program = "import sys, time, bellpull\n" + textwrap.dedent(program)
    command = [sys.executable, "-u", "-c", program, *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
