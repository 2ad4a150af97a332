import asyncio
import inspect
import os
import runpy
import tempfile
from pathlib import Path

import pytest
from helpers import TRANSPORTS, connected

import bellpull

GUARD = Path(__file__).with_name("guard")
SOCKET_LOG = tempfile.NamedTemporaryFile("r")  # noqa: SIM115

for name in list(os.environ):
    if name.startswith("BELLPULL_") and not name.startswith("BELLPULL_TEST_"):
        del os.environ[name]
os.environ["BELLPULL_TEST_SOCKET_LOG"] = SOCKET_LOG.name
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(GUARD.parent)])
runpy.run_path(str(GUARD / "sitecustomize.py"))


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    assert SOCKET_LOG.read() == ""


def pytest_unconfigure():
    SOCKET_LOG.close()


@pytest.fixture
def socket_log():
    return SOCKET_LOG


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs each `async def` test on a new event loop."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    names = inspect.signature(test).parameters
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True


@pytest.fixture(params=TRANSPORTS)
def settings(request):
    return TRANSPORTS[request.param]


@pytest.fixture
def worker(settings):
    with bellpull.Worker(**settings) as worker:
        yield worker


@pytest.fixture
def pair(worker):
    return connected(worker)


@pytest.fixture
def shm():
    with bellpull.Worker(transports="shm") as worker:
        yield connected(worker)
