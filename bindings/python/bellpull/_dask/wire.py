"""Dask's frames as messages, all with one tag so that they keep their order.

A caller's first message is `HELLO` and its address. From then on, each of Dask's messages is a
head, followed by each of its long frames. A head has the number of frames, the length of each, and
then the bytes of the short ones. Numbers are little-endian, of 8 bytes.
"""

import struct
from collections.abc import Sequence

from distributed.protocol.utils import host_array

TAG = 0
HELLO = b"bellpull-dask 1 "
# Up to here, copying a frame costs less than a message of its own.
SHORT = 32 << 10
LONGEST = 64 << 30


def pack(frames: Sequence[bytes | bytearray | memoryview]) -> list[memoryview]:
    """The messages to send. Long frames are not copied, unless they have gaps."""
    views = [memoryview(frame) for frame in frames]
    views = [view if view.c_contiguous else memoryview(view.tobytes("A")) for view in views]
    lengths = [view.nbytes for view in views]
    if max(lengths, default=0) > LONGEST:
        raise ValueError(f"a frame has {max(lengths)} bytes, and the limit is 64 GiB")
    numbers = struct.pack(f"<Q{len(views)}Q", len(views), *lengths)
    head = b"".join([numbers, *(view for view in views if view.nbytes <= SHORT)])
    return [memoryview(head), *(view for view in views if view.nbytes > SHORT)]


def unpack(head: bytes) -> tuple[list[memoryview], list[memoryview]]:
    """All the frames, and those of them that have yet to be received.

    Each is writable, and has memory of its own, so that one array does not keep another's.
    """
    count = int.from_bytes(head[:8], "little")
    at = 8 + 8 * count
    lengths = struct.unpack_from(f"<{count}Q", head, 8) if at <= len(head) else ()
    if at + sum(n for n in lengths if n <= SHORT) != len(head) or any(n > LONGEST for n in lengths):
        raise ConnectionError("the peer sent something that is not a message of Dask's")
    frames, empty, view = [], [], memoryview(head)
    for length in lengths:
        if length <= SHORT:
            frames.append(memoryview(bytearray(view[at : at + length])))
            at += length
        else:
            frames.append(host_array(length))
            empty.append(frames[-1])
    return frames, empty
