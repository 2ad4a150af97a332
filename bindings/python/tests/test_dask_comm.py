import asyncio
import contextlib
import gc
import socket

import numpy as np
import pytest
from distributed.comm import CommClosedError, connect, get_local_address_for, listen
from distributed.protocol import to_serialize
from distributed.protocol.serialize import ToPickle
from helpers import PATIENCE, eventually

import bellpull
from bellpull._dask.backend import Connector, _workers

ANY_PORT = "bellpull://127.0.0.1:0"


@contextlib.asynccontextmanager
async def listening():
    accepted = asyncio.Queue()
    async with asyncio.timeout(PATIENCE), listen(ANY_PORT, accepted.put) as listener:
        yield listener.contact_address, accepted.get


@contextlib.asynccontextmanager
async def comms():
    async with listening() as (address, accept):
        near, far = await connect(address), await accept()
        yield near, far
        await near.close()
        await far.close()


async def until(is_so):
    while not is_so():
        await asyncio.sleep(0.005)


async def test_arrays_of_every_size_arrive_writable_and_writes_wait_for_no_reader():
    arrays = [np.arange(length) for length in [0, 1, 4096, 4097, 9 << 20]]
    arrays += [np.arange(60_000).reshape(200, 300).T, np.arange(60_000)[::2]]
    async with comms() as (near, far):
        assert near.extra_info == {"transport": "shm"} and near.same_host
        for comm in [near, far]:
            await comm.write({"data": [to_serialize(it) for it in arrays]})
            await comm.write({"data": ToPickle(arrays)})
        for comm in [near, far, near, far]:
            for sent, got in zip(arrays, (await comm.read())["data"], strict=True):
                assert np.array_equal(sent, got) and got.flags.writeable and got.flags.aligned


async def test_connections_that_cross_stay_apart():
    async with listening() as (first, accept_first), listening() as (second, accept_second):
        callers = await asyncio.gather(*(connect(address) for address in [first, second] * 10))
        for number, caller in enumerate(callers):
            await caller.write(number)
        hosts = [await accept() for accept in [accept_first, accept_second] * 10]
        for host in hosts:
            await host.write(await host.read())
        assert [await caller.read() for caller in callers] == list(range(20))
        assert callers[0].peer_address == hosts[0].local_address == first
        assert callers[0].local_address == hosts[0].peer_address


async def test_a_comm_is_closed_once_its_last_message_has_been_read():
    async with comms() as (near, far):
        await near.write("one")
        await near.write("two")
        await near.close()
        await until(lambda: not far._core.is_open(far._peer))
        for expected in ["one", "two"]:
            assert not far.closed()
            assert await far.read() == expected
        assert far.closed() and near.closed()
        for call in [far.read(), far.write(1), near.read(), near.write(1)]:
            with pytest.raises(CommClosedError):
                await call


async def test_an_abort_ends_the_reads_of_both_sides():
    async with comms() as (near, far):
        reads = asyncio.gather(near.read(), far.read(), return_exceptions=True)
        await asyncio.sleep(0.01)
        near.abort()
        assert [type(error) for error in await reads] == [CommClosedError] * 2


async def test_a_comm_that_is_forgotten_closes():
    async with listening() as (address, accept):
        await connect(address)
        far = await accept()
        gc.collect()
        await until(far.closed)


async def test_a_stranger_is_turned_away_and_the_listener_goes_on():
    async with listening() as (address, accept), bellpull.AsyncWorker() as worker:
        for messages in [[b"GET /"], [bytes(1000)], [b"bellpull-dask 1 127.0.0.1:0", b"\xff" * 9]]:
            stranger = await worker.connect(address.removeprefix("bellpull://"))
            for message in messages:
                await stranger.send(message)
            await until(lambda stranger=stranger: stranger.closed)
        near = await connect(address)
        await near.write("ding")
        assert await (await accept()).read() == "ding"


async def test_a_listener_that_has_stopped_leaves_no_caller_waiting():
    received = _workers().listening.counters(None)["messages_received"]
    async with listening() as (address, _):
        # This blocks the loop, so nothing accepts it.
        caller = bellpull.Worker().connect(address.removeprefix("bellpull://"))
        caller.send(b"")
        eventually(lambda: _workers().listening.counters(None)["messages_received"] > received)
    with pytest.raises(bellpull.ClosedError):
        caller.recv(timeout=PATIENCE)
    with pytest.raises(OSError, match="Timed out trying to connect"):
        await connect(address, timeout=0.2)


async def test_a_caller_that_lacks_the_secret_says_so_once(caplog):
    listener = bellpull.Worker(secret="sixteen or more bytes").listen("127.0.0.1:0")
    for _ in range(2):
        with pytest.raises(OSError, match="secret"):
            await Connector().connect(listener.address)
    assert ["secret" in message for message in caplog.messages] == [True]


async def test_it_never_stands_in_for_encryption():
    with pytest.raises(RuntimeError, match="encryption"):
        listen(ANY_PORT, print, require_encryption=True)
    with pytest.raises(RuntimeError, match="encryption"):
        await connect("bellpull://127.0.0.1:1", require_encryption=True)


def test_loopback_needs_no_datagram_socket_and_the_guard_would_see_one(socket_log):
    assert get_local_address_for("bellpull://127.0.0.1:1") == "bellpull://127.0.0.1"
    assert socket_log.read() == ""
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
    assert "socket.bind" in socket_log.read()
