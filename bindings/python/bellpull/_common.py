"""What the blocking classes and those for asyncio have in common: all that does not wait."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

from bellpull._native import Core, Door, Peer

EVERY_BIT = 2**64 - 1


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _HasDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class _HasCudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


Memory: TypeAlias = _HasBuffer | _HasDLPack | _HasCudaArray
Address: TypeAlias = str | tuple[str, int]
Setting: TypeAlias = str | bytes | float | Sequence[str] | PathLike[str] | None

_Endpoint_co = TypeVar("_Endpoint_co", covariant=True)
_Data_co = TypeVar("_Data_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Message(Generic[_Endpoint_co, _Data_co]):
    """What a worker has received."""

    endpoint: _Endpoint_co
    """Where it came from, and where a reply can go."""
    tag: int
    data: _Data_co
    """New `bytes` from `recv`, or the buffer that `recv_into` was given."""
    nbytes: int
    """Its length."""


def as_text(address: Address) -> str:
    if isinstance(address, str):
        return address
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class BaseWorker:
    __slots__ = ("__weakref__", "_core")

    def __init__(self, **settings: Setting) -> None:
        """Each keyword is a `BELLPULL_*` setting in lower case, and goes over that variable."""
        self._core = Core(settings)

    def counters(self) -> dict[str, int]:
        """The sums over all endpoints, with those that are gone."""
        return self._core.counters(None)


class BaseListener:
    __slots__ = ("__weakref__", "_core", "_door")

    def __init__(self, core: Core, door: Door) -> None:
        self._core = core
        self._door = door

    @property
    def address(self) -> str:
        """`HOST:PORT`, with the port that was chosen if 0 was asked for."""
        return self._door.address

    def close(self) -> None:
        """Frees the address. The endpoints that were accepted stay open."""
        self._door.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<bellpull.{type(self).__name__} on {self.address}>"


class BaseEndpoint:
    __slots__ = ("__weakref__", "_core", "_peer")

    def __init__(self, core: Core, peer: Peer) -> None:
        self._core = core
        self._peer = peer

    @property
    def transport(self) -> str:
        """Which one the connection has: `shm`, `rc`, `dc`, `ud` or `tcp`."""
        return self._core.transport(self._peer)

    @property
    def closed(self) -> bool:
        """Whether either side has closed it, or it has failed. Messages may still be waiting."""
        return not self._core.is_open(self._peer)

    def counters(self) -> dict[str, int]:
        """This connection's counters."""
        return self._core.counters(self._peer)

    def __eq__(self, other: object) -> bool:
        return self._peer == other._peer if isinstance(other, BaseEndpoint) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._peer)

    def __repr__(self) -> str:
        return f"<bellpull.{self._peer!r}>"
