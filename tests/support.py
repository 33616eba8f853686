"""Reference cases, the list of CUDA kernels, child processes, and a local cluster."""

import doctest
import gzip
import json
import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[1]


def case(name):
    """A reference case's folder. Those that we may not redistribute lie beside the checkout."""
    for folder in (ROOT / "tests/data", ROOT.parent / "shared/reference"):
        if (folder / name).is_dir():
            return folder / name
    pytest.skip(f"the reference case {name} is not part of the repository, and is not beside it")


def expected(name):
    return json.loads((case(name) / "expected.json").read_text())


def assert_examples_hold(text, name):
    """Run the `>>>` examples of a text, and compare what they print."""
    examples = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    runner = doctest.DocTestRunner(None, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    runner.run(examples, out=report.append)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert not runner.failures, "".join(report)


def fasta(path):
    text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
    records = (record.split("\n", 1) for record in f"\n{text}".split("\n>")[1:])
    return {header.split()[0]: "".join(body.split()) for header, body in records}


def declared_kernels():
    """The file and name of every `__global__` function."""
    folder, head = ROOT / "kernels", r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)"
    return {
        (path.relative_to(folder).as_posix(), name)
        for path in folder.rglob("*.cu*")
        for name in re.findall(head, path.read_text())
    }


def python(code, **environment):
    """Run code in a fresh interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def two_workers(folder):
    """A client of two one-thread worker processes on loopback."""
    from distributed import Client, LocalCluster

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "local_directory": folder,
        "env": {"GPUSTAT_DEVICE": "cpu"},
    }
    with (
        mock.patch.dict(os.environ),  # Dask changes it for its workers to inherit.
        LocalCluster(**options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client
