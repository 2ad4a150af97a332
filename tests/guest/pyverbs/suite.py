"""Runs rdma-core's pyverbs suite in the guest, and prints OUTCOME, TEST, REASON for each test.

Arguments are the suite's own: its options, then the tests to run, if not all of them.
"""

import gzip
import importlib
import pathlib
import random
import sys
import tempfile
import unittest
from types import TracebackType

SUITE = pathlib.Path("/usr/share/doc/rdma-core/tests")

Raised = (
    tuple[type[BaseException], BaseException, TracebackType] | tuple[None, None, None]
)


class Report(unittest.TestResult):
    """One line for each test on standard output, and the tracebacks on standard error."""

    def say(self, outcome: str, test: unittest.TestCase, reason: str = "") -> None:
        name = test.id().removeprefix("tests.")
        print(outcome, name, " ".join(reason.split()), sep="\t", flush=True)

    def startTest(self, test: unittest.TestCase) -> None:
        # Tests pick sizes and flags at random, and skip when they pick one that a card lacks.
        random.seed(test.id())

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.say("pass", test)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self.say("skip", test, reason)

    def addError(self, test: unittest.TestCase, err: Raised) -> None:
        super().addError(test, err)
        self.say("fail", test, str(err[1]))
        print(test.id(), self.errors[-1][1], sep="\n", file=sys.stderr, flush=True)

    def addFailure(self, test: unittest.TestCase, err: Raised) -> None:
        self.addError(test, err)

    def addSubTest(
        self, test: unittest.TestCase, subtest: unittest.TestCase, err: Raised | None
    ) -> None:
        if err is not None:
            self.addError(test, err)


def unpack(folder: pathlib.Path) -> None:
    """Debian ships the suite as documentation, with its larger files compressed."""
    folder.mkdir()
    for file in SUITE.glob("*.py"):
        (folder / file.name).write_bytes(file.read_bytes())
    for file in SUITE.glob("*.py.gz"):
        (folder / file.stem).write_bytes(gzip.decompress(file.read_bytes()))


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        unpack(pathlib.Path(root, "tests"))
        sys.path[:0] = [root, f"{root}/tests"]
        # This takes its options out of sys.argv.
        importlib.import_module("args_parser").parser.parse_args()
        suite = importlib.import_module("tests")
        loader = unittest.TestLoader()
        if names := sys.argv[1:]:
            loader.loadTestsFromNames(names, suite).run(Report())
        else:
            loader.loadTestsFromModule(suite).run(Report())


if __name__ == "__main__":
    main()
