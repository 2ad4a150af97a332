"""One of Dask's connections, on one endpoint."""

import weakref
from contextlib import suppress
from typing import Any, TypeVar

from distributed.comm import core as dask_core
from distributed.comm.core import CommClosedError
from distributed.comm.utils import from_frames, to_frames

from bellpull._common import EVERY_BIT
from bellpull._dask import wire
from bellpull._loop import run
from bellpull._native import Core, Op, Peer

_T = TypeVar("_T")


def close_in_background(core: Core, peer: Peer) -> None:
    if op := core.close_endpoint(peer):
        op.start()


class Comm(dask_core.Comm):
    def __init__(self, core: Core, peer: Peer, local: str, remote: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._core, self._peer = core, peer
        # `distributed.comm.connect` reads these two by name.
        self._local_addr, self._peer_addr = local, remote
        # It is alive until this side closes.
        self._finalizer = weakref.finalize(self, close_in_background, core, peer)
        self._finalizer.atexit = False
        self._receive: Op[object] | None = None
        # A head that `closed` has found.
        self._ahead: bytes | None = None
        self._transport = core.transport(peer)

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def same_host(self) -> bool:
        return self._transport == "shm" or super().same_host

    @property
    def extra_info(self) -> dict[str, str]:
        return {"transport": self._transport}

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        """As on `tcp://`, it does not wait for the reader: the worker keeps the frames meanwhile."""
        self._check_open()
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            # Only a compressor needs shards, and the reader would have to join them by a copy.
            frame_split_size=None if self.handshake_options.get("compression") else wire.LONGEST,
        )
        messages = wire.pack(frames)
        try:
            self._core.post(self._peer, wire.TAG, messages)
        except OSError as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: {error}") from error
        return sum(message.nbytes for message in messages)

    async def read(self, deserializers: Any = None) -> Any:
        self._check_open()
        try:
            frames = await self._read_frames()
        except OSError as error:
            why = error if self._finalizer.alive else "this side has closed it"
            self.abort()
            raise CommClosedError(f"in {self!r}: {why}") from error
        except BaseException:
            # Dask counts on a cancelled read closing the comm.
            self.abort()
            raise
        return await from_frames(
            frames,
            deserialize=self.deserialize,
            deserializers=deserializers,
            allow_offload=self.allow_offload,
        )

    async def _read_frames(self) -> list[memoryview]:
        head, self._ahead = self._ahead, None
        if head is None:
            _, _, head = await self._run(self._core.recv(self._peer, wire.TAG, EVERY_BIT))
        frames, empty = wire.unpack(head)
        for frame in empty:
            op = self._core.recv_into(self._peer, wire.TAG, EVERY_BIT, frame)
            if (await self._run(op))[2] != frame.nbytes:
                raise ConnectionError("a frame is shorter than its head says")
        return frames

    async def _run(self, receive: Op[_T]) -> _T:
        self._check_open()
        self._receive = receive
        try:
            return await run(receive)
        finally:
            self._receive = None

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise CommClosedError(f"{self!r} is closed")

    def _stop_reading(self) -> None:
        self._ahead = None
        if self._receive is not None:
            self._receive.abandon()

    async def close(self) -> None:
        if self._finalizer.detach():
            self._stop_reading()
            if op := self._core.close_endpoint(self._peer):
                with suppress(OSError):
                    await run(op)

    def abort(self) -> None:
        self._stop_reading()
        self._finalizer()

    def closed(self) -> bool:
        """One that the peer has closed counts as open until its last message has been read."""
        is_idle = self._finalizer.alive and self._receive is None and self._ahead is None
        if is_idle and not self._core.is_open(self._peer):
            try:
                _, _, self._ahead = self._core.recv(self._peer, wire.TAG, EVERY_BIT).wait(0)
            except (OSError, RuntimeError):
                self.abort()
        return not self._finalizer.alive
