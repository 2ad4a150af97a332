"""A scheduler here, and two workers in processes of their own."""

import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, wait
from helpers import PATIENCE, eventually

from bellpull._dask.backend import _workers

# By default the cluster gives up on a worker that takes 15 s to start again.
SLOW_MACHINE = {"distributed.deploy.lost-worker-timeout": "5 minutes"}


def bytes_received():
    return _workers().calling.counters(None)["bytes_received"]


def transports(dask_worker):
    return {comm.extra_info["transport"] for comm in dask_worker._comms}


@pytest.fixture(scope="module", params=["shm", "tcp"])
def client(request):
    # This process reads its settings once, and keeps all transports. Only the workers insist on one.
    _workers()
    with pytest.MonkeyPatch.context() as patch, dask.config.set(SLOW_MACHINE):
        patch.setenv("BELLPULL_TRANSPORTS", request.param)
        cluster = LocalCluster(
            protocol="bellpull://",
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster) as client:
            assert client.scheduler.address.startswith("bellpull://127.0.0.1:")
            assert list(client.run(transports).values()) == [{request.param}] * 2
            yield client
            processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
            nannies = list(cluster.workers.values())
            workers = [nanny.process.process for nanny in nannies]
            start = time.monotonic()
    # Waiting out a connect's time-out takes 30 s, and a nanny kills a worker that does not leave.
    assert time.monotonic() - start < 20
    assert not any(process.is_running() for process in processes)
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_transpose_and_sum(client):
    numbers = np.arange(2000 * 2000).reshape(2000, 2000)
    x = da.arange(2000, chunks=500)[:, None] * 2000 + da.arange(2000, chunks=500)
    assert np.array_equal((x + x.T).sum(axis=0).compute(), (numbers + numbers.T).sum(axis=0))
    # Again, with every chunk made to cross from one worker to the other.
    holder, adder = before = client.run(bytes_received)
    x = client.persist(x, workers=[holder])
    wait(x)
    assert np.array_equal(client.compute(x + x.T, workers=[adder]).result(), numbers + numbers.T)
    assert client.run(bytes_received)[adder] - before[adder] > numbers.nbytes


@pytest.mark.parametrize("method", ["p2p", "tasks"])
def test_shuffle(client, method):
    dice = np.random.default_rng(0)
    frame = pd.DataFrame({"key": dice.integers(1000, size=200_000), "value": dice.random(200_000)})
    with dask.config.set({"dataframe.shuffle.method": method}):
        shuffled = dd.from_pandas(frame, npartitions=8).shuffle("key")
        parts = client.gather(client.compute(shuffled.to_delayed()))
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), frame)
    assert sum(part["key"].nunique() for part in parts) == frame["key"].nunique()
    assert all(len(part) for part in parts)


def test_a_killed_worker_is_replaced_and_its_work_is_done_again(client):
    pids = client.run(os.getpid)
    victim, survivor = pids
    anywhere = {"allow_other_workers": True, "pure": False}
    parts = [client.submit(np.full, 1 << 20, n, workers=victim, **anywhere) for n in range(4)]
    wait(parts)
    assert any(victim in holders for holders in client.who_has(parts).values())
    # Stopped first, so that the kill finds the survivor in the middle of its fetch.
    os.kill(pids[victim], signal.SIGSTOP)
    total = client.submit(lambda *parts: int(np.sum(parts)), *parts, workers=survivor)
    eventually(
        lambda: client.run(
            lambda dask_worker: len(dask_worker.state.in_flight_workers), workers=[survivor]
        )[survivor]
    )
    os.kill(pids[victim], signal.SIGKILL)
    assert total.result(PATIENCE) == 6 << 20
    client.wait_for_workers(2, timeout=PATIENCE)
    assert victim not in client.nthreads()
