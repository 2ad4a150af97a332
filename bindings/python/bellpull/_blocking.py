"""Calls that block their thread, without the GIL."""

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
from bellpull._native import resolve

_Buffer = TypeVar("_Buffer", bound=Memory)


class Endpoint(BaseEndpoint):
    """One connection, from `Worker.connect` or `Listener.accept`. It lasts until it is closed."""

    __slots__ = ()

    def send(self, data: Memory, tag: int = 0, *, timeout: float | None = None) -> None:
        """Returns when `data` is free again: for a large message, once it has been received."""
        self._core.send(self._peer, tag, data).wait(timeout)

    def recv(self, tag: int = 0, *, timeout: float | None = None) -> bytes:
        """The peer's oldest message with this tag."""
        return self._core.recv(self._peer, tag, EVERY_BIT).wait(timeout)[2]

    def recv_into(self, buffer: Memory, tag: int = 0, *, timeout: float | None = None) -> int:
        """As `recv`, into the start of `buffer`. Returns the message's length in bytes."""
        return self._core.recv_into(self._peer, tag, EVERY_BIT, buffer).wait(timeout)[2]

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits until all that was sent has arrived."""
        self._core.flush(self._peer).wait(timeout)

    def close(self) -> None:
        """Delivers what was sent, and frees the endpoint. It raises if some may not have arrived."""
        if op := self._core.close_endpoint(self._peer):
            op.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        try:
            self.close()
        except OSError:
            # It would hide the error that caused it.
            if kind is None:
                raise


class Listener(BaseListener):
    """An address that takes connections, from `Worker.listen`."""

    __slots__ = ()

    def accept(self, *, timeout: float | None = None) -> Endpoint:
        """Waits for the next connection."""
        return Endpoint(self._core, self._door.accept().wait(timeout))


class Worker(BaseWorker):
    """Listens, connects and receives. Any number of threads may share one."""

    __slots__ = ()

    def listen(self, address: Address) -> Listener:
        """Takes connections on this TCP address, which carries only their set-up."""
        return Listener(self._core, self._core.listen(as_text(address)))

    def connect(self, address: Address, *, timeout: float | None = None) -> Endpoint:
        """Connects to a listener, by the best transport that both sides have."""
        return Endpoint(self._core, self._core.connect(resolve(as_text(address))).wait(timeout))

    def recv(
        self, tag: int = 0, *, mask: int = EVERY_BIT, timeout: float | None = None
    ) -> Message[Endpoint, bytes]:
        """The oldest message from any endpoint whose tag is `tag` in the bits of `mask`."""
        peer, tag, data = self._core.recv(None, tag, mask).wait(timeout)
        return Message(Endpoint(self._core, peer), tag, data, len(data))

    def recv_into(
        self, buffer: _Buffer, tag: int = 0, *, mask: int = EVERY_BIT, timeout: float | None = None
    ) -> Message[Endpoint, _Buffer]:
        """As `recv`, into the start of `buffer`."""
        peer, tag, nbytes = self._core.recv_into(None, tag, mask, buffer).wait(timeout)
        return Message(Endpoint(self._core, peer), tag, buffer, nbytes)

    def close(self) -> None:
        """Closes its listeners and endpoints. Calls that are waiting raise `ClosedError`."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
