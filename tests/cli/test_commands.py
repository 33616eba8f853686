import dataclasses
import re

import numpy as np
import pytest

from gpustat import bench
from gpustat._backend import cuda as launcher
from gpustat._backend import gpu
from gpustat.bench import _check, _suites
from tests.bench.conftest import brief  # noqa: F401
from tests.bench.machines import simulate
from tests.support import declared_kernels


@pytest.mark.usefixtures("brief")
def test_demo_prints_the_known_answers(run):
    status, out, _ = run("demo", "--quick", "--threads", "1")
    assert status == 0
    for answer in ("0.76861", "-632.546", "0.723165", "global 282, local 285"):
        assert answer in out
    assert len(re.findall(r"cpu .* \w+/s", out)) == 4


def test_info_says_what_is_usable(run):
    status, out, _ = run("info")
    assert status == 0
    assert re.search(r"simd .* bits\ncpu .*\ncuda:0 ", out)


@pytest.mark.usefixtures("brief")
def test_bench_verifies_every_workload_and_saves_a_record(run, tmp_path):
    status, out, _ = run("bench", "--quick", "--rounds", 1, "--json", tmp_path / "record.json")
    assert status == 0, out
    table = bench.load(tmp_path / "record.json").to_frame()
    assert table["name"].tolist() == list(bench.WORKLOADS)
    assert (table[["throughput", "share"]] > 0).all(axis=None)
    assert len(re.findall(r"/s +[\d.]+% \w+", out)) == len(table)


@pytest.mark.usefixtures("brief")
def test_a_wrong_answer_gets_no_score(run, monkeypatch):
    trial = bench.WORKLOADS["kalman-2x1"]("quick")
    wrong = dataclasses.replace(trial, run=lambda: trial.run() * 1.000001)
    monkeypatch.setitem(bench.WORKLOADS, "kalman-2x1", lambda size: wrong)
    status, out, _ = run("bench", "kalman-2*")
    assert status == 1
    assert "WRONG" in out
    assert "steps/s" not in out


def test_compare_and_report(run, tmp_path):
    old, new, page = tmp_path / "old.json", tmp_path / "<new>.json", tmp_path / "page.html"
    rng = np.random.default_rng(1)
    simulate(rng, workloads=2).save(old)
    simulate(rng, workloads=2, slowdown=[1, 2]).save(new)
    status, out, _ = run("bench", "compare", old, new)
    assert status == 1
    assert re.search(r"job-0 .* same\njob-1 .* SLOWER\n1 same, 1 slower", out)
    assert run("bench", "compare", new, old)[0] == 0
    assert run("bench", "compare", old, new, "--tolerance", 2)[0] == 0
    assert run("bench", "report", old, new, "--out", page) == (0, "", "")
    assert run("bench", "report", old, new)[1] == page.read_text(encoding="utf-8")
    assert "&lt;new&gt;" in page.read_text(encoding="utf-8")
    assert "2. old" in run("bench", "report", old, old)[1]
    assert run("bench", "report", old, "--out", old)[0] == 2
    assert bench.load(old).is_right


def test_check_launches_every_kernel_and_finds_no_difference(run, cuda, monkeypatch):
    launched, start = set(), launcher._Loaded.start  # A launch of no blocks never starts.
    monkeypatch.setattr(
        launcher._Loaded,
        "start",
        lambda k, *args: launched.add((k._kernel.file, k._kernel.name)) or start(k, *args),
    )
    status, out, _ = run("check", "--device", "auto", "--threads", 1)
    assert status == 0, out
    assert launched == declared_kernels()


def test_check_notices_a_faulty_kernel(run, cuda, monkeypatch):
    source = launcher._with_headers
    monkeypatch.setattr(
        launcher, "_with_headers", lambda *args: source(*args).replace("round < 10", "round < 9")
    )
    monkeypatch.setattr(launcher, "_load", launcher._Loaded)
    first = next(_suites.resample.cases())
    monkeypatch.setattr(_check, "cases", lambda: [first])
    status, out, _ = run("check", "--device", "cuda", "--threads", 1)
    assert status == 1
    assert "DIFFERENT" in out


def test_check_without_a_gpu(run, monkeypatch):
    monkeypatch.setattr(gpu, "probe", lambda index: gpu.Probe(problem="no driver"))
    assert run("check", "--device", "auto") == (0, "There is no GPU to check: no driver\n", "")
    assert run("check", "--device", "cuda")[0] == 2


@pytest.mark.parametrize(
    "args",
    [
        ["bench", "nothing"],
        ["info", "--threads", "0"],
        ["demo", "--fast"],
        ["bench", "--json", "no/such.json"],
        ["bench", "--quick", "--large"],
        ["bench", "--rounds", "0"],
        ["bench", "compare", __file__, __file__],
        ["bench", "report", "no/such.json"],
    ],
)
def test_bad_input_is_one_line_and_status_2(run, args):
    status, out, err = run(*args)
    assert (status, out) == (2, "")
    assert re.fullmatch(r"error: .*\n", err)
