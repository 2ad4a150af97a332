"""Runs each benchmark in turns with its peer, which is the first row, and prints the medians."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

Rows = dict[str, Callable[[], float]]


def _rows(name: str, program: str) -> tuple[str, Rows]:
    """The processes that a benchmark starts import this file again, so it imports little."""
    if name == "round_trips":
        import round_trips

        return "µs", {
            "asyncio streams": round_trips.streams,
            "asyncio, shm": partial(round_trips.with_asyncio, "shm"),
            "blocking, shm": partial(round_trips.blocking, "shm"),
            "asyncio, tcp": partial(round_trips.with_asyncio, "tcp"),
            "blocking, tcp": partial(round_trips.blocking, "tcp"),
        }
    if name == "arrays":
        import arrays

        return "GB/s", {
            "perf, heap": partial(arrays.rust, program, "heap"),
            "perf, pool": partial(arrays.rust, program, "pool"),
            "asyncio": arrays.with_asyncio,
            "blocking": arrays.blocking,
        }
    import dask_transfers

    return "GB/s", {it: partial(dask_transfers.transfers, it) for it in ["tcp://", "bellpull://"]}


def main() -> None:
    names = ["round_trips", "arrays", "dask"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}")
    parser.add_argument("--bellpull", default="bellpull", help="a release build of the command")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    if not set(arguments.names) <= set(names) or arguments.turns < 1:
        parser.error(f"it takes at least one turn, of {', '.join(names)}")
    for name in arguments.names or names:
        unit, rows = _rows(name, arguments.bellpull)
        turns = [[measure() for measure in rows.values()] for _ in range(arguments.turns)]
        medians = [statistics.median(row) for row in zip(*turns, strict=True)]
        print(name)
        for label, median, *each in zip(rows, medians, *turns, strict=True):
            speed = medians[0] / median if unit == "µs" else median / medians[0]
            spread = f"{min(each):.2f} to {max(each):.2f}"
            print(f"  {label:16} {median:7.2f} {unit:4} {speed:6.2f}× as fast   ({spread})")


if __name__ == "__main__":
    main()
