"""`warm` leaves kernels in the cache for later processes."""

import subprocess
import sys
from functools import partial

from gpustat._cli import _warming
from gpustat.bench import _check, _suites
from tests.support import ROOT

LATER = "from gpustat import resample; resample.jackknife(([3.0, 1, 4, 1, 5, 9, 2, 6],), 'mean')"


def test_a_later_process_compiles_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    wanted = [job for job in _warming.examples("resample") if job.args[1] == "jackknife"]
    monkeypatch.setattr(_warming, "examples", lambda part: wanted)
    for kind in ("cases", "workloads"):
        monkeypatch.setattr(_warming, kind, lambda part: [])
    assert run("warm", "resample") == (0, "The kernels of resample are compiled for the CPU.\n", "")
    cached = set(tmp_path.rglob("*.nbc"))
    subprocess.run([sys.executable, "-c", LATER], cwd=ROOT, check=True)
    assert set(tmp_path.rglob("*.nbc")) == cached != set()


def test_every_workload_and_suite_is_warmed():
    def names(kind):
        return {job.args[0] for part in _warming.FAMILY_OF_PART for job in kind(part)}

    assert names(_warming.workloads) == set(_suites.WORKLOADS)
    assert names(_warming.cases) == {suite.__name__ for suite in _suites.SUITES}


def test_a_failure_is_named(run, monkeypatch):
    monkeypatch.setattr(_warming, "examples", lambda _: [partial(_warming._run_workload, "absent")])
    status, _, errors = run("warm", "io")
    assert (status, errors) == (1, "failed: absent on cpu: KeyError: 'absent'\n")


def test_check_compiles_for_both_devices_first(run, cuda, monkeypatch):
    devices = []
    monkeypatch.setattr(_warming, "run", lambda jobs, device: devices.append(device))
    monkeypatch.setattr(_check, "cases", list)
    assert run("check", "--device", "cuda:0", "--threads", 2)[0] == 0
    assert devices == ["cpu", "cuda:0"]
