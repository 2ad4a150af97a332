"""Boots the guest, passes on what its command prints, and ends everything."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from . import host, machine
from .host import Process, RunError
from .options import Options, parse

POLL_SECONDS = 0.02
SERVER_START_SECONDS = 30
CONSOLE_LINES = 30
KILLED_BY = 128


def await_sockets(server: Process) -> None:
    """The server prints its one JSON object once it listens."""
    assert server.stdout is not None
    if not select.select([server.stdout], [], [], SERVER_START_SECONDS)[0]:
        raise RunError(f"the model did not start in {SERVER_START_SECONDS} s")
    if b'"cards"' not in server.stdout.readline():
        bad_usage = server.wait() == host.BAD_USAGE
        status = host.BAD_USAGE if bad_usage else host.GUEST_FAILED
        raise RunError("the model did not start", status)


def pass_on(streams: list[tuple[BinaryIO, BinaryIO]]) -> None:
    """Copies what the guest has appended to its output files."""
    for source, sink in streams:
        sink.write(source.read())
        sink.flush()


def await_status(options: Options, job: Path, running: dict[str, Process]) -> int:
    """Follows the guest until its command has ended."""
    deadline = time.monotonic() + options.timeout
    with open(job / "stdout", "rb") as stdout, open(job / "stderr", "rb") as stderr:
        streams: list[tuple[BinaryIO, BinaryIO]]
        streams = [(stdout, sys.stdout.buffer), (stderr, sys.stderr.buffer)]
        while True:
            ended = [
                name for name, process in running.items() if process.poll() is not None
            ]
            # The guest writes its status last, so all output is in the files by then.
            done = (job / "status").exists()
            pass_on(streams)
            if done:
                return int((job / "status").read_text())
            if ended:
                raise RunError(
                    f"{ended[0]} stopped before the command ended{last_words(job)}"
                )
            if time.monotonic() > deadline:
                late = f"the command did not end in {options.timeout} s (see --timeout)"
                raise RunError(late + last_words(job), host.TIMED_OUT)
            time.sleep(POLL_SECONDS)


def last_words(job: Path) -> str:
    """The end of the kernel's console and of QEMU's own messages."""
    lines: list[str] = []
    for log in (job / "console", job / "qemu"):
        if log.exists():
            lines += log.read_text(errors="replace").splitlines()[-CONSOLE_LINES:]
    return "".join("\n  " + "".join(filter(str.isprintable, line)) for line in lines)


def run(options: Options) -> int:
    """Returns the status of the command."""
    bellpull = host.bellpull()
    with ExitStack() as stack:
        job = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="bellpull-guest-"))
        )
        # The guest opens this folder to its users; the one around it stays private.
        job /= "job"
        job.mkdir()
        running = {}
        if options.cards:
            command = machine.server_command(options, bellpull)
            running["the model"] = stack.enter_context(
                host.child(command, job, subprocess.PIPE)
            )
            await_sockets(running["the model"])
        parts = host.fetch()
        machine.write_job(options, parts, bellpull, job)
        if options.console:
            (job / "console").touch()
            stack.callback(shutil.copyfile, job / "console", options.console)
        log = stack.enter_context(open(job / "qemu", "wb"))
        command = machine.qemu_command(options, parts, job)
        running["the guest"] = stack.enter_context(
            host.child(command, job, log, stderr=log, stop=signal.SIGKILL)
        )
        return await_status(options, job, running)


def leave(number: int, _frame: FrameType | None) -> None:
    """Unwinds, so that the processes end and the job folder goes."""
    sys.exit(KILLED_BY + number)


def main() -> int:
    """Returns the runner's exit status."""
    options = parse(sys.argv[1:])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    try:
        return run(options)
    except RunError as error:
        print(f"tests/guest/run: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return KILLED_BY + signal.SIGPIPE
    except OSError as error:
        print(f"tests/guest/run: {error}", file=sys.stderr)
        return host.GUEST_FAILED
