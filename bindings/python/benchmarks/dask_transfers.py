"""One Dask worker fetches arrays of 256 MiB from another, in GB/s.

The time is the client's, from submitting a task that needs the array until it has the result.
"""

import logging
import statistics
import time

import numpy as np
from distributed import Client, LocalCluster, wait

SIZE = 256 << 20
# The receiver first tries each way of copying.
WARM_UP, ARRAYS = 6, 15


def _ends(array: np.ndarray) -> float:
    return float(array[0] + array[-1])


def transfers(scheme: str) -> float:
    cluster = LocalCluster(
        protocol=scheme,
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        memory_limit=0,
        silence_logs=logging.ERROR,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    times = []
    with cluster, Client(cluster) as client:
        source, target = client.nthreads()
        for number in range(WARM_UP + ARRAYS):
            array = client.submit(np.full, SIZE // 8, float(number), workers=source)
            wait(array)
            start = time.perf_counter()
            assert client.submit(_ends, array, workers=target).result() == 2 * number
            times.append(time.perf_counter() - start)
    return SIZE / statistics.median(times[WARM_UP:]) / 1e9
