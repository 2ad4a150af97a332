"""Tagged messages over ConnectX cards, shared memory and TCP, from host or GPU memory.

A `Worker` has calls that block, and an `AsyncWorker` has the same for asyncio.
"""

import os

from bellpull import _native
from bellpull._async import AsyncEndpoint, AsyncListener, AsyncWorker
from bellpull._blocking import Endpoint, Listener, Worker
from bellpull._common import Message
from bellpull._native import ClosedError, TruncatedError

__all__ = [
    "AsyncEndpoint",
    "AsyncListener",
    "AsyncWorker",
    "ClosedError",
    "Endpoint",
    "Listener",
    "Message",
    "TruncatedError",
    "Worker",
]
__version__: str = _native.VERSION

os.register_at_fork(after_in_child=_native.forked)
