"""Two processes, each on a processor of its own."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import TypeAlias

CPUS = sorted(os.sched_getaffinity(0))
Server: TypeAlias = Callable[[Callable[[str], None]], None]


def _serve(server: Server, pipe: Connection) -> None:
    os.sched_setaffinity(0, CPUS[1:2] or CPUS)
    server(pipe.send)


@contextmanager
def other_side(server: Server) -> Iterator[str]:
    """Runs `server`, which calls its argument with its address, and gives that address."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(server, theirs))
    process.start()
    theirs.close()
    os.sched_setaffinity(0, CPUS[:1])
    try:
        yield ours.recv()
        process.join(10)
    finally:
        os.sched_setaffinity(0, CPUS)
        process.kill()
