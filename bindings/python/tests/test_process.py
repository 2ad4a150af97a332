"""The GIL, signals, forks and exits."""

import signal
import time

import pytest
from helpers import LARGE, PATIENCE, child

import bellpull


@pytest.fixture
def listener():
    with bellpull.Worker() as worker:
        yield worker.listen("127.0.0.1:0")


def test_a_wait_does_not_hold_the_gil():
    # Nothing takes the GIL from the main thread, so the other runs only if that lets go.
    program = """
        import threading
        from helpers import connected
        near, far = connected(bellpull.Worker(spin_time="never"))
        sys.setswitchinterval(1000)
        go = threading.Event()
        threading.Thread(target=lambda: (go.wait(), near.send(b"ding"))).start()
        go.set()
        print(far.recv(timeout=30))
    """
    with child(program) as process:
        assert process.communicate(timeout=PATIENCE)[0] == "b'ding'\n"


@pytest.mark.parametrize("spin_time", ["200 us", "never"])
def test_ctrl_c_ends_any_wait_and_the_endpoint_goes_on(listener, spin_time):
    program = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = bellpull.Worker(spin_time=sys.argv[2])
        peer = worker.connect(sys.argv[1])
        for wait in [
            peer.recv,
            lambda: peer.recv_into(bytearray(8)),
            lambda: peer.send(bytes(1 << 20), tag=1),
            worker.listen("127.0.0.1:0").accept,
        ]:
            try:
                print("waiting")
                wait()
            except KeyboardInterrupt:
                pass
        print("free")
        peer.send(peer.recv())
    """
    with child(program, listener.address, spin_time) as process:
        peer = listener.accept(timeout=PATIENCE)
        for _ in range(4):
            assert process.stdout.readline() == "waiting\n"
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "free\n"
        peer.send(b"ding")
        assert peer.recv(timeout=PATIENCE) == b"ding"


def test_ctrl_c_ends_asyncio_run():
    program = """
        import asyncio, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            async with bellpull.AsyncWorker() as worker:
                print("waiting")
                await worker.recv()
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """
    with child(program) as process:
        assert process.stdout.readline() == "waiting\n"
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "interrupted\n"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_killed_peer_fails_what_waits_on_it(listener, transport):
    program = (
        "peer = bellpull.Worker(transports=sys.argv[2]).connect(sys.argv[1]); print(); input()"
    )
    with child(program, listener.address, transport) as process:
        peer = listener.accept(timeout=PATIENCE)
        process.stdout.readline()
        process.kill()
        for call in [peer.recv, lambda timeout: peer.send(bytes(LARGE), timeout=timeout)]:
            with pytest.raises(ConnectionError):
                call(timeout=PATIENCE)
        assert peer.closed


def test_an_exit_delivers_and_closes_though_a_daemon_thread_waits(listener, capfd):
    program = """
        import atexit, threading
        atexit.register(lambda: [peer.send(bytes([n])) for n in range(200)])
        worker = bellpull.Worker(transports="tcp")
        peer = worker.connect(sys.argv[1])
        threading.Thread(target=peer.recv, daemon=True).start()
    """
    with child(program, listener.address) as process:
        peer = listener.accept(timeout=PATIENCE)
        assert process.wait(PATIENCE) == 0
    assert [peer.recv(timeout=PATIENCE)[0] for _ in range(200)] == list(range(200))
    with pytest.raises(bellpull.ClosedError):
        peer.recv(timeout=PATIENCE)
    assert capfd.readouterr().err == ""


def test_a_forked_child_leaves_its_parents_worker_alone(listener):
    program = """
        import os
        worker = bellpull.Worker()
        peer = worker.connect(sys.argv[1])
        if os.fork() == 0:
            try:
                peer.send(b"from the child")
            except RuntimeError as error:
                bellpull.Worker().connect(sys.argv[1]).send(str(error).encode())
            worker.close()
            sys.exit()
        peer.send(b"%d" % os.wait()[1])
    """
    with child(program, listener.address):
        parent, forked = listener.accept(timeout=PATIENCE), listener.accept(timeout=PATIENCE)
        assert b"before a fork" in forked.recv(timeout=PATIENCE)
        assert parent.recv(timeout=PATIENCE) == b"0"


def test_the_log_goes_to_standard_error(monkeypatch, capfd):
    monkeypatch.setenv("BELLPULL_LOG", "info")
    with child("print(bellpull.Worker().listen('127.0.0.1:0').address)") as process:
        address = process.communicate(timeout=PATIENCE)[0].strip()
    assert address and address in capfd.readouterr().err
