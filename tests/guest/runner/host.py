"""Processes on the host: none outlives the runner."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

GUEST = Path(__file__).resolve().parent.parent
CHECKOUT = GUEST.parent.parent

BAD_USAGE = 2
TIMED_OUT = 124
GUEST_FAILED = 125

PR_SET_PDEATHSIG = 1
GRACE_SECONDS = 5

Process = subprocess.Popen[bytes]


class RunError(Exception):
    """The command did not run to its end."""

    def __init__(self, message: str, status: int = GUEST_FAILED) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def child(
    command: Sequence[str | Path],
    cwd: Path,
    stdout: int | IO[bytes],
    stderr: int | IO[bytes] | None = None,
    stop: signal.Signals = signal.SIGTERM,
) -> Iterator[Process]:
    """Starts a process that gets `stop` when the block ends, or when the runner is killed."""
    libc = ctypes.CDLL(None)
    runner = os.getpid()

    def follow_runner() -> None:
        libc.prctl(PR_SET_PDEATHSIG, int(stop))
        if os.getppid() != runner:
            os._exit(GUEST_FAILED)

    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=follow_runner,  # noqa: PLW1509 (the runner has one thread)
        )
    except OSError as error:
        raise RunError(f"cannot start {command[0]}: {error.strerror}") from error
    try:
        yield process
    finally:
        process.send_signal(stop)
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def output_of(command: Sequence[str | Path], failure: str) -> list[str]:
    """The lines that a command prints."""
    with child(command, CHECKOUT, subprocess.PIPE) as process:
        printed = process.communicate()[0]
    if process.returncode != 0:
        raise RunError(failure)
    return os.fsdecode(printed).splitlines()


def fetch() -> dict[str, Path]:
    """Fills the cache, and returns where each part of the guest lies."""
    lines = output_of([GUEST / "fetch"], "the guest could not be fetched")
    return {
        name: Path(path) for name, _, path in (line.partition("=") for line in lines)
    }


def bellpull() -> Path:
    """The command that serves the cards and that the guest finds on its PATH."""
    if named := os.environ.get("BELLPULL_BIN"):
        if not (found := shutil.which(os.path.abspath(named))):
            raise RunError(
                f"BELLPULL_BIN is {named!r}, which is not a program", BAD_USAGE
            )
        return Path(found).resolve()
    build = ["cargo", "build", "--quiet", "--release", "--package", "bellpull-tools"]
    lines = output_of(
        [*build, "--message-format=json-render-diagnostics"], "the build failed"
    )
    built = [path for line in lines if (path := json.loads(line).get("executable"))]
    return Path(built[-1]).resolve()
