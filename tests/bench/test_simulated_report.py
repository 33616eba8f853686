"""`make gpu-report`, in the simulator. This file's name keeps it out of the report's own tests."""

import os
import subprocess
import sys
import time

import pytest

from benchmarks.gpu_report import stages, workers
from gpustat import bench
from tests.support import ROOT

# It runs the program that follows its four options. Its memcheck then reports a fault.
SANITIZER = """#!/bin/sh
tool=$2; shift 4
echo "========= COMPUTE-SANITIZER"
"$@"
if [ $tool = memcheck ]; then
  echo "========= Invalid __global__ read of size 8 bytes in /home/someone/ceilings.cu:7"
  echo "========= ERROR SUMMARY: 1 error"
else
  echo "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
fi
"""
TESTS = """
def test_right_simulated(): pass
def test_wrong_simulated(): assert 1 == 2
def test_optional_simulated(): import an_absent_library
def test_on_the_cpu(): assert False
def test_crash_simulated(): import os; os._exit(9)
"""


def report(*args, **environment):
    command = [sys.executable, "-m", "benchmarks.gpu_report", *map(str, args)]
    options = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run(command, timeout=600, **options)


@pytest.mark.usefixtures("simulator")
def test_every_stage_reaches_one_record(tmp_path):
    (sanitizer := tmp_path / "compute-sanitizer").write_text(SANITIZER)
    sanitizer.chmod(0o755)
    selection = "--cases", "ceiling of float64", "--tests", "none", "--workloads", "permutation"
    done = report(
        *("--simulate", "--size", "quick", "--out", tmp_path / "report.json", *selection),
        PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
    )
    assert done.returncode == 1, done.stdout + done.stderr
    record = bench.load(tmp_path / "report.json")
    assert {stage.name: stage.status for stage in record.outcomes} == {
        "check": "passed",
        "memcheck": "failed",
        "racecheck": "passed",
        "tests": "skipped",
        "ledger": "passed",
        "bench": "passed",
    }, done.stdout + done.stderr
    assert "Invalid __global__ read of size 8 bytes in PATH" in record.outcomes[1].notes[1]
    assert "without a GPU" in record.title
    (measurement,), prediction = record.measurements, record.predictions["permutation"]
    assert (measurement.device, len(measurement.seconds)) == ("cuda:0", 3)
    assert min(prediction.launches, prediction.overhead_seconds, prediction.seconds) > 0


def test_a_worker_reports_each_test_and_outlives_a_crash(tmp_path):
    (first := tmp_path / "test_first.py").write_text(TESTS)
    (second := tmp_path / "test_second.py").write_text("import another_absent_library")
    pool, start = [workers.Worker()], time.monotonic()
    results = workers.share(pool, "test", [str(first), str(second)], start + 600, True)
    workers.stop_all(pool)
    assert [result[1:3] for result in results] == [
        ("passed", ""),
        ("failed", "assert 1 == 2"),
        ("skipped", "an_absent_library is not installed"),
        ("failed", "its process ended with status 9"),
        ("skipped", "another_absent_library is not installed"),
    ]
    outcome = stages._outcome("tests", start, results)
    assert (outcome.status, outcome.notes[0]) == ("failed", "2 failed, 1 passed, 2 skipped")
    assert str(tmp_path) not in str(outcome)


def test_a_job_that_hangs_is_cut_short():
    pool, start = [workers.Worker(wrapper=["sh", "-c", "sleep 600"])], time.monotonic()
    outcome = stages._outcome("check", start, workers.share(pool, "check", "ab", start + 0.5))
    assert outcome.status == "cut short"
    assert outcome.notes == [
        "2 cut short",
        "cut short (still running at the deadline): a",
        "cut short (not reached): b",
    ]


def test_without_a_card_it_says_so_and_writes_nothing(tmp_path):
    done = report("--out", tmp_path / "report.json", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert done.stderr.startswith("There is no GPU to report on: ")
    assert not list(tmp_path.iterdir())
