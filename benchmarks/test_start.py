"""How long a newcomer waits: whole processes, with an empty cache and with a full one."""

import os
import re
import statistics
import subprocess
import sys
import time
from functools import partial

import pytest

from benchmarks.conftest import seconds
from tests.support import ROOT, python

README = (ROOT / "README.md").read_text(encoding="utf-8")
FORECAST = """
from gpustat import datasets, kalman
print(kalman.fit(kalman.Auto(12), datasets.airline()).forecast(12))
"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GPUSTAT_DEVICE", "cpu")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # It would slow the later runs.


@pytest.mark.parametrize(
    ("name", "code", "target"),
    [
        ("The README's example", re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], 5),
        ("An automatic forecast", FORECAST, None),
    ],
    ids=["readme", "forecast"],
)
def test_a_first_run(record, name, code, target):
    first, *later = (seconds(partial(python, code)) for _ in range(4))
    ratio = first / (warm := statistics.median(later))
    figure, goal = f"{first:.1f} s, and {warm:.1f} s in later runs", f"{target} later runs"
    record(name, figure, goal if target else "none", ratio <= (target or ratio))


def test_the_demos_first_result(record):
    start, command = time.perf_counter(), [sys.executable, "-u", "-m", "gpustat", "demo"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as demo:
        assert any(line.startswith("Scores:") for line in demo.stdout)
        taken = time.perf_counter() - start
        demo.kill()
    record("The first result of the demo", f"{taken:.1f} s", "10 s", taken <= 10)


def test_warming_everything(record):
    taken = seconds(partial(subprocess.run, [sys.executable, "-m", "gpustat", "warm"], check=True))
    record(f"Compiling ahead by warm, on {os.cpu_count()} cores", f"{taken:.0f} s", "none", True)
