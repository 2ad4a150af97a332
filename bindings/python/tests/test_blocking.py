import errno
import socket

import pytest
from helpers import LARGE, PATIENCE, connected, eventually, in_thread, noise

import bellpull


@pytest.mark.parametrize("length", [0, 1, 8192, 8193, 32768, 32769, 65537, LARGE])
def test_messages_arrive_whole(pair, settings, length):
    near, far = pair
    assert near.transport == far.transport == settings["transports"]
    data, room = noise(length), bytearray(length + 1)
    sent = in_thread(lambda: [near.send(data), near.send(data)])
    assert far.recv(timeout=PATIENCE) == data
    assert far.recv_into(room, timeout=PATIENCE) == length
    assert room == data + b"\0"
    sent.result(PATIENCE)


def test_tags_choose_and_order_is_kept(pair):
    near, far = pair
    for number in range(100):
        near.send(bytes([number]), tag=2**64 - 1 - number % 2)
    assert [far.recv(2**64 - 2)[0] for _ in range(50)] == list(range(1, 100, 2))
    assert [far.recv(2**64 - 1)[0] for _ in range(50)] == list(range(0, 100, 2))


def test_a_worker_receives_from_anyone_and_can_reply(worker):
    (first, first_far), (second, second_far) = connected(worker), connected(worker)
    first.send(b"one", 0x1201)
    second.send(b"two", 0x3402)
    room = bytearray(8)
    assert worker.recv_into(room, 0x3400, mask=0xFF00) == bellpull.Message(
        second_far, 0x3402, room, 3
    )
    message = worker.recv(mask=0)
    assert message == bellpull.Message(first_far, 0x1201, b"one", 3)
    assert len({first_far, message.endpoint, second_far}) == 2
    message.endpoint.send(room[:3])
    assert first.recv() == b"two"


def test_a_long_message_is_truncated_and_the_next_is_not(pair):
    near, far = pair
    near.send(b"ding dong")
    near.send(b"next")
    room = bytearray(4)
    with pytest.raises(bellpull.TruncatedError):
        far.recv_into(room)
    assert (room, far.recv()) == (b"ding", b"next")


def test_a_call_that_times_out_has_had_no_effect(worker, pair):
    near, far = pair
    room = bytearray(8)
    for call in [
        far.recv,
        worker.recv,
        worker.listen("127.0.0.1:0").accept,
        lambda timeout: far.recv_into(room, timeout=timeout),
    ]:
        for timeout in [0, 0.02]:
            with pytest.raises(TimeoutError):
                call(timeout=timeout)
    with pytest.raises(TimeoutError):
        near.send(noise(LARGE), timeout=0.02)
    near.send(b"ding")
    near.flush(timeout=PATIENCE)
    assert (far.recv(timeout=PATIENCE), room) == (b"ding", bytes(8))


def test_a_time_out_of_zero_finds_what_has_arrived(shm):
    near, far = shm
    for _ in range(1000):
        near.send(b"ding")
    eventually(lambda: far.counters()["messages_received"] == 1000)
    assert {far.recv(timeout=0) for _ in range(1000)} == {b"ding"}


def test_what_was_sent_outlives_a_close(pair):
    near, far = pair
    with near:
        near.send(b"last")
    eventually(lambda: far.closed)
    assert far.recv() == b"last"
    near.close()
    for call in [far.recv, near.recv, near.flush, near.counters, lambda: near.send(b"")]:
        with pytest.raises(bellpull.ClosedError):
            call()


def test_closing_ends_the_calls_of_other_threads(worker, pair):
    listener, other = worker.listen("127.0.0.1:0"), worker.listen("127.0.0.1:0")
    accept = in_thread(listener.accept)
    calls = [in_thread(call) for call in [other.accept, worker.recv, pair[0].recv]]
    with pytest.raises(TimeoutError):
        accept.result(0.1)
    listener.close()
    assert isinstance(accept.exception(PATIENCE), bellpull.ClosedError)
    assert not any(call.done() for call in calls)
    worker.close()
    assert all(isinstance(call.exception(PATIENCE), bellpull.ClosedError) for call in calls)
    with bellpull.Worker() as successor:
        assert successor.listen(other.address).address == other.address
    pair[0].close()
    assert pair[0].closed


def test_threads_share_a_worker(pair):
    near, far = pair

    def ask(tag):
        for number in range(50):
            data = noise(number * 1500, tag)
            near.send(data, tag)
            assert near.recv(tag) == data

    def echo(tag):
        for _ in range(50):
            far.send(far.recv(tag), tag)

    for thread in [in_thread(role, tag) for tag in range(4) for role in [ask, echo]]:
        thread.result(PATIENCE)


def test_counters_count(worker, pair):
    near, far = pair
    near.send(b"ding")
    far.recv()
    assert (near.counters()["bytes_sent"], near.counters()["bytes_received"]) == (4, 0)
    assert worker.counters()["bytes_received"] == 4


def test_bad_addresses_and_arguments_are_refused(shm):
    with bellpull.Worker() as worker, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError):
            worker.connect(deaf.getsockname())
        with pytest.raises(OSError) as taken:
            worker.listen(deaf.getsockname())
        assert taken.value.errno == errno.EADDRINUSE
        for call in [worker.listen, worker.connect]:
            with pytest.raises(ValueError, match="HOST:PORT"):
                call("127.0.0.1")
    for timeout in [-1, float("nan")]:
        with pytest.raises(ValueError, match="time-out"):
            shm[0].send(b"", timeout=timeout)
    for tag in [-1, 2**64]:
        with pytest.raises(OverflowError):
            shm[0].send(b"", tag)
    assert shm[0].counters()["messages_sent"] == 0


def test_keywords_go_over_variables(monkeypatch):
    monkeypatch.setenv("BELLPULL_TRANSPORTS", "tcp")
    assert connected(bellpull.Worker(transports=None))[0].transport == "tcp"
    worker = bellpull.Worker(
        transports=["shm", "tcp"],
        receive_window=1 << 20,
        peer_timeout=2.5,
        connect_timeout=float("inf"),
        spin_time="1 ms",
        helper_thread=True,
    )
    assert connected(worker)[0].transport == "shm"


def test_bad_settings_are_reported(monkeypatch):
    with pytest.raises(ValueError, match="receive_window"):
        bellpull.Worker(recieve_window=1 << 20)
    with pytest.raises(ValueError, match="peer_timeout"):
        bellpull.Worker(peer_timeout=-1)
    monkeypatch.setenv("BELLPULL_FROM_THE_FUTURE", "1")
    with pytest.warns(RuntimeWarning, match="BELLPULL_FROM_THE_FUTURE"):
        bellpull.Worker()


def test_a_secret_is_the_same_as_text_and_as_bytes():
    listener = bellpull.Worker(secret="sixteen or more bytes").listen("127.0.0.1:0")
    with pytest.raises(ConnectionError):
        bellpull.Worker(secret="some other long secret").connect(listener.address)
    near = bellpull.Worker(secret=b"sixteen or more bytes").connect(listener.address)
    near.send(b"ding")
    assert listener.accept().recv() == b"ding"
