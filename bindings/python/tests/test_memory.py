import array
import gc
import mmap
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import LARGE, PATIENCE, eventually, in_thread, noise, transfer


class DLPack:
    """Has no other protocol."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **arguments):
        return self.inner.__dlpack__(**arguments)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class OldDLPack(DLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [np.asarray, DLPack, OldDLPack])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1, 5), (512, 300)])
def test_arrays_are_sent_and_filled(pair, wrap, shape):
    source, target = np.random.default_rng(0).random(shape), np.zeros(shape)
    assert transfer(*pair, wrap(source), wrap(target)) == source.nbytes
    assert (source == target).all()


@pytest.mark.parametrize("wrap", [np.asarray, DLPack])
def test_a_slice_is_filled_and_its_neighbours_are_not(shm, wrap):
    source, target = np.arange(40).reshape(10, 4), np.zeros((5, 4), int)
    transfer(*shm, wrap(read_only(source)[3:5]), wrap(target[1:3]))
    assert target.ravel().tolist() == [0] * 4 + list(range(12, 20)) + [0] * 8


@pytest.mark.parametrize(
    "source",
    [
        bytearray(b"ding"),
        memoryview(b"ding dong")[5:],
        array.array("d", [1.5, 2.5]),
        np.array(["2024-02-29"], "datetime64[ns]"),
        np.array([(1, 2.0)], [("Open", "i4"), ("O", "f4")]),
    ],
)
def test_any_exporter_will_do(shm, source):
    expected = source.tobytes() if hasattr(source, "tobytes") else source
    with mmap.mmap(-1, 4096) as target:
        assert target[: transfer(*shm, source, target)] == expected


@pytest.mark.parametrize(
    "bad, error, words",
    [
        (np.zeros(8)[::2], BufferError, "not contiguous"),
        (np.zeros(8)[::-1], BufferError, "not contiguous"),
        (np.zeros((2, 3)).T, BufferError, "not contiguous"),
        (memoryview(bytearray(8))[::2], BufferError, "not contiguous"),
        (DLPack(np.zeros((4, 4))[:, :2]), BufferError, "not contiguous"),
        (OldDLPack(np.zeros((2, 3)).T), BufferError, "not contiguous"),
        (np.array([object()]), BufferError, "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), BufferError, "Python objects"),
        (np.zeros(1, [("a", "M8[s]"), ("b", "O")]), BufferError, "Python objects"),
        ("text", TypeError, "str has no bytes"),
        ([1, 2], TypeError, "list has no bytes"),
    ],
)
def test_what_is_not_plain_bytes_is_refused_and_nothing_is_lost(shm, bad, error, words):
    near, far = shm
    with pytest.raises(error, match=words):
        near.send(bad)
    near.send(b"ding")
    with pytest.raises(error, match=words):
        far.recv_into(bad)
    assert far.recv() == b"ding"


@pytest.mark.parametrize("bad", [bytes(8), read_only(np.zeros(8)), DLPack(read_only(np.zeros(8)))])
def test_a_read_only_target_is_refused_and_nothing_is_lost(shm, bad):
    near, far = shm
    near.send(b"ding")
    with pytest.raises(BufferError, match="read-only"):
        far.recv_into(bad)
    assert far.recv() == b"ding"


@pytest.mark.parametrize("wrap", [np.asarray, DLPack])
def test_the_receiver_reads_the_senders_own_bytes(shm, wrap):
    near, far = shm
    source, target = np.zeros(LARGE, "u1"), np.zeros(LARGE, "u1")
    # The array changes after the offer has arrived, and before it is received.
    send = near._core.send(near._peer, 0, wrap(source))
    assert not send.start()
    near.send(b"", tag=1)
    far.recv(tag=1)
    source[:] = 7
    tracemalloc.start()
    far.recv_into(wrap(target))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    send.wait(PATIENCE)
    assert (target == 7).all() and peak < LARGE / 10


@pytest.mark.parametrize("wrap", [np.asarray, DLPack, OldDLPack])
def test_a_buffer_lives_while_it_is_in_flight_and_no_longer(pair, wrap):
    near, far = pair
    source = np.frombuffer(noise(LARGE), "u1").copy()
    alive = weakref.ref(source)
    send = near._core.send(near._peer, 0, wrap(source))
    send.start()
    del source, send
    gc.collect()
    assert alive() is not None
    assert far.recv() == noise(LARGE)
    eventually(lambda: near.counters() and alive() is None)


def test_a_buffer_that_was_refused_is_let_go(shm):
    with mmap.mmap(-1, 4096, prot=mmap.PROT_READ) as target, pytest.raises(BufferError):
        shm[0].recv_into(target)
    assert target.closed


def test_a_buffer_cannot_be_resized_until_its_call_has_returned(pair):
    near, far = pair
    room = bytearray(8)

    def is_pinned():
        try:
            room.append(0)
        except BufferError:
            return True
        return False

    received = in_thread(far.recv_into, room)
    eventually(is_pinned)
    near.send(b"ding")
    assert received.result(PATIENCE) == 4
    assert not is_pinned() and room.startswith(b"ding")
