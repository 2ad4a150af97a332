"""Listening and connecting."""

import asyncio
import functools
import inspect
import ipaddress
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from distributed.comm import core as dask_core
from distributed.comm import registry
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import CommClosedError
from distributed.comm.utils import ensure_concrete_host
from distributed.utils import ensure_ip, get_ip

from bellpull._common import EVERY_BIT
from bellpull._dask import wire
from bellpull._dask.comm import Comm, close_in_background
from bellpull._loop import connect, run
from bellpull._native import ClosedError, Core, Door, Peer

PREFIX = "bellpull://"
LONGEST_HELLO = 512

logger = logging.getLogger("distributed.comm.bellpull")


class _Workers(NamedTuple):
    """Two workers that call each other get one connection, and Dask needs two. So one only calls."""

    calling: Core
    listening: Core


_by_process: dict[int, _Workers] = {}
_lock = threading.Lock()


def _workers() -> _Workers:
    with _lock:
        if os.getpid() not in _by_process:
            # An event loop that spins would take the GIL and the processor from Dask's tasks.
            core = Core({"spin_time": None if os.environ.get("BELLPULL_SPIN_TIME") else 0})
            _by_process[os.getpid()] = _Workers(core, core.sibling())
        return _by_process[os.getpid()]


def _check_encryption(address: str, arguments: dict[str, Any]) -> None:
    if arguments.get("require_encryption"):
        raise RuntimeError(
            f"Dask is configured to require encryption, and {PREFIX}{address} has none"
        )


def _own_host_towards(host: str) -> str:
    host = ensure_ip(host)
    return host if ipaddress.ip_address(host).is_loopback else str(get_ip(host))


@functools.lru_cache(64)
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


class Connector(dask_core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _check_encryption(address, arguments)
        host, port = parse_host_port(address)
        core = _workers().calling
        try:
            peer = await connect(core, unparse_host_port(host, port))
        except OSError as error:
            # A worker tries again for ever, and would not say that a secret or a transport is wrong.
            if error.errno is None:
                _warn_once(str(error))
            raise
        try:
            local = unparse_host_port(_own_host_towards(host), 0)
            core.post(peer, wire.TAG, [wire.HELLO + local.encode()])
            return Comm(core, peer, PREFIX + local, PREFIX + address, deserialize)
        except BaseException:
            close_in_background(core, peer)
            raise


class Listener(dask_core.BaseListener):
    # A worker reads it, for its log.
    prefix = PREFIX

    def __init__(
        self,
        address: str,
        handler: Callable[[Comm], object],
        deserialize: bool,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **arguments: Any,
    ) -> None:
        super().__init__()
        _check_encryption(address, arguments)
        host, self._port = parse_host_port(address, default_port)
        self._host = host or "0.0.0.0"
        self._handler = handler
        self._deserialize, self._allow_offload = deserialize, allow_offload
        self._default_host = default_host
        self._door: Door | None = None
        # The event loop keeps only weak references.
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        core = _workers().listening
        self._door = core.listen(unparse_host_port(self._host, self._port))
        self._host, self._port = parse_host_port(self._door.address)
        self._spawn(self._accept(core, self._door))

    def stop(self) -> None:
        door, self._door = self._door, None
        if door is not None:
            # Dask's handshake has no time-out, so a caller that is left open would wait for ever.
            with suppress(OSError):
                while True:
                    close_in_background(_workers().listening, door.accept().wait(0))
            door.close()

    def _spawn(self, coroutine: Any) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, core: Core, door: Door) -> None:
        try:
            while True:
                self._spawn(self._serve(core, await run(door.accept())))
        except ClosedError:
            pass
        except OSError as error:
            logger.error("%s takes no more connections: %s", self.listen_address, error)

    async def _serve(self, core: Core, peer: Peer) -> None:
        try:
            comm = await self._greet(core, peer)
        except BaseException as error:
            close_in_background(core, peer)
            if not isinstance(error, OSError | ValueError):
                raise
            logger.info("A connection to %s ended in its handshake: %s", self.listen_address, error)
            return
        if inspect.isawaitable(handling := self._handler(comm)):
            await handling

    async def _greet(self, core: Core, peer: Peer) -> Comm:
        hello = bytearray(LONGEST_HELLO)
        _, _, length = await run(core.recv_into(peer, wire.TAG, EVERY_BIT, hello))
        remote = hello[len(wire.HELLO) : length].decode("ascii")
        if not hello.startswith(wire.HELLO) or not remote.isprintable():
            raise ValueError("the caller is not this version of Dask's back end")
        if self._door is None:
            raise CommClosedError("the listener has stopped")
        comm = Comm(core, peer, self.listen_address, PREFIX + remote, self._deserialize)
        comm.allow_offload = self._allow_offload
        await self.on_connection(comm)
        return comm

    def get_host_port(self) -> tuple[str, int]:
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(self._host, self._port)

    @property
    def contact_address(self) -> str:
        host = ensure_concrete_host(self._host, default_host=self._default_host)
        return PREFIX + unparse_host_port(host, self._port)


class Backend(registry.Backend):
    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(
        self, loc: str, handle_comm: Callable[[Comm], object], deserialize: bool, **arguments: Any
    ) -> Listener:
        return Listener(loc, handle_comm, deserialize, **arguments)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(_own_host_towards(parse_host_port(loc)[0]))
