import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PATIENCE

import bellpull

DOCS = Path(__file__).parents[3] / "docs"
EXAMPLES = {
    f"{page}-{number}": code
    for page in ["python", "dask"]
    for number, code in enumerate(
        re.findall(r"(?ms)^```python\n(.*?)^```", (DOCS / f"{page}.md").read_text())
    )
}


def python(*arguments, cwd):
    run = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
        timeout=4 * PATIENCE,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manuals_examples_run(name, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    assert python("example.py", cwd=tmp_path).stderr == ""


def test_the_stubs_match_the_module_and_the_examples_type_check(tmp_path):
    python("-m", "mypy.stubtest", "bellpull._native", cwd=tmp_path)
    names = [name for name in EXAMPLES if name.startswith("python")]
    for name in names:
        (tmp_path / f"{name.replace('-', '_')}.py").write_text(EXAMPLES[name])
    assert len(names) >= 3
    python("-m", "mypy", "--strict", ".", cwd=tmp_path)


def test_it_is_an_installed_abi3_wheel():
    assert Path(bellpull.__file__).is_relative_to(sys.prefix)
    assert "Tag: cp311-abi3-" in importlib.metadata.distribution("bellpull").read_text("WHEEL")
    assert bellpull.__version__ == importlib.metadata.version("bellpull")


def test_the_api_is_what_was_promised():
    def members(name):
        kind = getattr(bellpull, name)
        return " ".join(it for it in dir(kind) if not it.startswith("_") and it not in dir(OSError))

    worker = "close connect counters listen recv recv_into"
    listener = "accept address close"
    endpoint = "close closed counters flush recv recv_into send transport"
    assert {name: members(name) for name in bellpull.__all__} == {
        "Worker": worker,
        "AsyncWorker": worker,
        "Listener": listener,
        "AsyncListener": listener,
        "Endpoint": endpoint,
        "AsyncEndpoint": endpoint,
        "Message": "data endpoint nbytes tag",
        "ClosedError": "",
        "TruncatedError": "",
    }
