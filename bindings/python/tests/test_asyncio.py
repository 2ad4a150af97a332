import asyncio
import random
import signal

import pytest
from helpers import LARGE, PATIENCE, async_pair, child, noise, stop

import bellpull


async def recv(endpoint, room):
    return await endpoint.recv()


async def recv_into(endpoint, room):
    length = await endpoint.recv_into(room)
    return bytes(room[:length])


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("receive", [recv, recv_into])
async def test_calls_keep_the_order_in_which_they_started(settings, receive):
    messages = [noise(100_000 if number % 50 == 7 else 16, number) for number in range(600)]
    async with async_pair(settings) as (_, near, far):
        receives = asyncio.gather(*(receive(far, bytearray(len(it))) for it in messages))
        await asyncio.gather(*map(near.send, messages))
        await near.flush()
        assert await receives == messages


async def test_a_worker_receives_from_anyone(settings):
    async with async_pair(settings) as (worker, near, far):
        await near.send(b"ding", 5)
        await near.send(b"dong", 6)
        assert await worker.recv(6) == bellpull.Message(far, 6, b"dong", 4)
        room = bytearray(8)
        assert await worker.recv_into(room, mask=0) == bellpull.Message(far, 5, room, 4)


@pytest.mark.parametrize("receive", [recv, recv_into])
@pytest.mark.parametrize("length", [16, LARGE])
async def test_a_receive_that_is_cancelled_with_its_message_gives_it_back(
    settings, receive, length
):
    async with async_pair(settings) as (_, near, far):
        room = bytearray(length)
        task = asyncio.create_task(receive(far, room))
        await asyncio.sleep(0.01)
        # The loop gets no turn between the message's arrival and the cancellation.
        near._core.post(near._peer, 0, [noise(length), b"second"])
        near._core.send(near._peer, 1, b"").wait(PATIENCE)
        far._core.recv(far._peer, 1, 1).wait(PATIENCE)
        await cancel(task)
        room[:] = bytes(length)
        assert await receive(far, room) == noise(length)
        assert await far.recv() == b"second"


@pytest.mark.parametrize("receive", [recv, recv_into])
async def test_no_message_is_lost_to_cancellations_at_any_moment(settings, receive):
    dice = random.Random(1)
    messages = [noise(dice.choice([8, 8, 5000, 200_000]), seed) for seed in range(200)]
    async with async_pair(settings) as (_, near, far):

        async def send_all():
            for message in messages:
                await near.send(message)
                for _ in range(dice.randrange(6)):
                    await asyncio.sleep(0)

        sender = asyncio.create_task(send_all())
        room, received, cancellations = bytearray(200_000), [], 0
        while len(received) < len(messages):
            task = asyncio.create_task(receive(far, room))
            for _ in range(dice.randrange(1, 5)):
                await asyncio.sleep(0)
            task.cancel()
            try:
                received.append(await task)
            except asyncio.CancelledError:
                if asyncio.current_task().cancelling():
                    raise
                cancellations += 1
                room[:] = bytes(len(room))
                if dice.random() < 0.3:
                    received.append(await receive(far, room))
        await sender
        assert received == messages and cancellations > 10


async def test_a_cancelled_receive_does_not_hang_on_a_sender_that_has_stopped():
    program = """
        peer = bellpull.Worker().connect(sys.argv[1])
        peer._core.post(peer._peer, 0, [b"x" * (1 << 20)])
        peer.send(b"", tag=1)
        sys.stdin.read()
    """
    async with asyncio.timeout(PATIENCE), bellpull.AsyncWorker(transports="tcp") as worker:
        listener = worker.listen("127.0.0.1:0")
        with child(program, listener.address) as sender:
            peer = await listener.accept()
            await peer.recv(tag=1)
            stop(sender)
            room = bytearray(1 << 20)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(peer.recv_into(room), 0.01)
            again = asyncio.create_task(peer.recv_into(room))
            await asyncio.sleep(0)
            sender.send_signal(signal.SIGCONT)
            assert (await again, room) == (1 << 20, b"x" * (1 << 20))


async def test_a_large_send_that_is_cancelled_is_taken_back(settings):
    async with async_pair(settings) as (_, near, far):
        task = asyncio.create_task(near.send(noise(LARGE)))
        await asyncio.sleep(0.01)
        await cancel(task)
        await near.send(b"instead")
        assert await far.recv() == b"instead"


async def test_a_cancelled_accept_loses_no_connection():
    async with asyncio.timeout(PATIENCE), bellpull.AsyncWorker() as worker:
        listener = worker.listen(("127.0.0.1", 0))
        task = asyncio.create_task(listener.accept())
        await asyncio.sleep(0.01)
        near = bellpull.Worker().connect(listener.address)
        near.send(b"ding")
        await cancel(task)
        assert await (await listener.accept()).recv() == b"ding"


async def test_a_task_that_never_has_to_wait_still_gives_way():
    async with async_pair({}) as (_, near, far):
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(200):
            await near.send(b"ding")
            await far.recv()
        assert other.done()


async def test_a_task_that_waits_leaves_the_loop_asleep(monkeypatch):
    async with async_pair({}) as (_, near, far):
        task = asyncio.create_task(far.recv())
        await asyncio.sleep(0.2)
        loop, calls = asyncio.get_running_loop(), []
        call_soon = loop.call_soon
        with monkeypatch.context() as patch:
            patch.setattr(loop, "call_soon", lambda *a, **k: calls.append(a) or call_soon(*a, **k))
            await asyncio.sleep(0.3)
        assert len(calls) < 200
        await near.send(b"ding")
        assert await task == b"ding"


async def test_closing_ends_the_tasks_that_wait(settings):
    async with async_pair(settings) as (worker, near, far):
        listener = worker.listen("127.0.0.1:0")
        calls = [far.recv(), near.recv_into(bytearray(1)), listener.accept(), worker.recv()]
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(0.01)
        async with near:
            pass
        await asyncio.wait(tasks[:2])
    await asyncio.wait(tasks)
    assert [type(task.exception()) for task in tasks] == [bellpull.ClosedError] * 4


def test_a_worker_outlives_its_event_loop_and_takes_host_names():
    worker = bellpull.AsyncWorker()
    listener = worker.listen("localhost:0")
    near = asyncio.run(worker.connect("localhost:" + listener.address.rpartition(":")[2]))
    far = asyncio.run(listener.accept())
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(far.recv(), 0.01))
    asyncio.run(near.send(b"ding"))
    assert asyncio.run(far.recv()) == b"ding"
