import asyncio
import re

import numpy as np
import pytest
from gpu_arrays import Interface, Tensor, new_stream
from helpers import PATIENCE, async_pair, child, noise, transfer


@pytest.mark.parametrize("kind", [Interface, Tensor])
@pytest.mark.parametrize("length", [64, 1 << 20])
def test_messages_go_between_the_gpu_and_the_host(pair, kind, length):
    data = noise(length)
    first, second, host = kind(bytes(length)), kind(bytes(length)), bytearray(length)
    for source, target in [(data, first), (first, second), (second, host)]:
        assert transfer(*pair, source, target) == length
    assert first.tobytes() == second.tobytes() == host == data


def test_a_send_waits_for_the_arrays_stream(pair):
    near, far = pair
    stream = new_stream()
    array = Interface(bytes(64), stream=stream)
    array.fill_later(7, stream)
    near.send(array)
    assert far.recv() == b"\7" * 64


@pytest.mark.parametrize(
    "make",
    [Tensor, lambda data: Interface(data, version=2), lambda data: Interface(data, stream=1)],
)
def test_a_send_waits_for_the_default_stream(shm, make):
    near, far = shm
    array = make(bytes(64))
    array.fill_later(7, None)
    near.send(array)
    assert far.recv() == b"\7" * 64
    assert getattr(array, "stream", 1) == 1


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"strides": (2, 32)}, "not contiguous"),
        ({"strides": (4,)}, "impossible shape"),
        ({"shape": (-1, -4)}, "impossible shape"),
        ({"shape": (2**62, 4)}, "impossible shape"),
        ({"shape": None}, "has no shape"),
        ({"typestr": "|O8"}, "has type"),
        ({"mask": object()}, "mask"),
        ({"stream": 0}, "stream 0"),
        ({"data": (0, False)}, "null pointer"),
        ({"data": (4096, True)}, "read-only"),
    ],
)
def test_a_bad_target_is_refused_and_nothing_is_lost(shm, fields, words):
    near, far = shm
    near.send(b"ding")
    with pytest.raises(BufferError, match=words):
        far.recv_into(Interface(bytes(64), **fields))
    good = Interface(bytes(64), strides=(4, 2))
    assert far.recv_into(good) == 4
    assert good.tobytes() == b"ding" + bytes(60)


def test_a_pointer_that_is_not_the_gpus_is_refused(shm):
    host = np.zeros(64, "u1")
    for fields in [{"data": (host.ctypes.data, False)}, {"shape": (1 << 30,)}]:
        with pytest.raises(ValueError):
            shm[0].send(Interface(bytes(64), **fields))


@pytest.mark.parametrize("length", [64, 1 << 20])
async def test_a_cancelled_receive_leaves_its_message(settings, length):
    async with async_pair(settings) as (_, near, far):
        array = Interface(bytes(length))
        task = asyncio.create_task(far.recv_into(array))
        await asyncio.sleep(0.01)
        near._core.send(near._peer, 0, noise(length)).wait(PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        array.fill_later(0, None)
        assert task.cancelled() and array.tobytes() == bytes(length)
        assert await far.recv_into(array) == length
        assert array.tobytes() == noise(length)


def test_with_no_gpu_the_error_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    program = """
        from helpers import connected
        class Array:
            __cuda_array_interface__ = dict(version=3, shape=(8,), typestr="|u1", data=(4096, 0))
        try:
            connected(bellpull.Worker())[0].send(Array())
        except OSError as error:
            print(error)
    """
    with child(program) as process:
        assert re.search("CUDA|NVIDIA", process.communicate(timeout=PATIENCE)[0])
