import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import gpustat
from gpustat import study
from gpustat._cli import main
from tests.support import ROOT, case

calls = []
OPTIONS = {"grid": {"n": [1, 2]}, "replicates": 10, "block": 4, "rng": 1}


def trial(rng, size, n):
    calls.append(n)
    u = rng.random(size)
    return {"u": n * u, "small": u < 0.5, "side": np.where(u < 0.5, "low", "high")}


def run(out=None, **changes):
    calls.clear()
    return study.run(**{"trial": trial, "out": out} | OPTIONS | changes)


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("**/[!.]*") if path.is_file()}


def assert_same(result, expected):
    pd.testing.assert_frame_equal(result.to_frame(), expected.to_frame(), check_exact=True)


def test_a_study_resumes_and_grows_by_only_the_blocks_that_it_lacks(tmp_path):
    larger = {"grid": {"n": [3, 2, 1]}, "replicates": 13}
    expected, expected_larger = run(), run(**larger)
    assert_same(run(tmp_path), expected)
    assert_same(run(tmp_path, rng=None, block=None), expected)
    assert sorted(calls) == [1, 2]  # One block of each cell is replayed.
    assert_same(run(tmp_path, **larger), expected_larger)
    assert sorted(calls) == [1, 1, 2, 2, 3, 3, 3, 3]
    assert_same(run(tmp_path), expected)
    assert study.load(tmp_path).summary()["replicates"].tolist() == [13, 13, 13]
    assert len(pd.read_parquet(tmp_path / "blocks").groupby(["n", "replicate"])) == 48


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rng": 2}, "seed 1, not 2"),
        ({"block": 5}, "block size 4, not 5"),
        ({"trial": lambda rng, size, n: {"u": rng.random(size)}}, "another trial.*its code"),
    ],
)
def test_another_study_is_refused_and_changes_nothing(tmp_path, change, message):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(gpustat.InputError, match=message):
        run(tmp_path, replicates=20, **change)
    assert contents(tmp_path) == before


def test_other_files_are_left_alone(tmp_path):
    (file := tmp_path / "thesis.tex").write_text("years of work")
    for out in tmp_path, file:
        with pytest.raises(gpustat.InputError, match="other than a study"):
            run(out)
    with pytest.raises(gpustat.InputError, match="holds no study"):
        study.load(tmp_path)
    assert list(tmp_path.iterdir()) == [file]


def test_a_fixed_trial_redoes_only_the_failed_blocks(tmp_path):
    def broken(rng, size, n):
        return trial(rng, size, n) if n == 1 else 1 / 0

    with pytest.warns(gpustat.DataWarning):
        failures = run(tmp_path, trial=broken).failures
    assert study.load(tmp_path).failures == failures
    fixed = run(tmp_path)
    assert (calls, list(tmp_path.glob("failures/*"))) == ([1, 2, 2, 2], [])
    assert_same(run(tmp_path), fixed)
    assert_same(run(), fixed)


def test_a_trial_that_never_worked_needs_no_vouching(tmp_path):
    with pytest.raises(gpustat.InputError, match="dict of arrays"):
        run(tmp_path, trial=lambda rng, size, n: None)
    assert_same(run(tmp_path), run())


def test_a_trial_that_fills_its_own_cache_is_still_the_same(tmp_path):
    cache = {}

    def caching(rng, size, n):
        return {"u": cache.setdefault(n, n**0.5) * rng.random(size)}

    assert_same(run(tmp_path, trial=caching), run(tmp_path, trial=caching))


@pytest.mark.parametrize("failing", range(1, 8))
def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch, failing):
    writes = []

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) >= failing:
            os.ftruncate(descriptor, 9)
            raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"No space left.*resumes"):
            run(tmp_path)
    resumed = run(tmp_path, same_trial=True)
    assert len(calls) == 6 - max(failing - 2, 0)
    assert_same(resumed, run())


def test_kill_9_at_any_moment_and_a_second_process(tmp_path):
    """One interpreter forks the writers, which spares an import for each."""
    code = f"""
import os, sys
import filelock, pyarrow.parquet
from tests.study.test_folders import run
run()
while sys.stdin.readline():
    if not (child := os.fork()):
        run({str(tmp_path)!r}, replicates=10**4)
    print(child, flush=True)
    os.waitpid(child, 0)
    print("ended", flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as parent:
        for delay in np.random.default_rng(1).uniform(0, 0.005, 5):
            before = len(list(tmp_path.glob("blocks/*")))
            print(file=parent.stdin, flush=True)
            writer = int(parent.stdout.readline())
            try:
                deadline = time.monotonic() + 120
                while len(list(tmp_path.glob("blocks/*"))) == before:
                    assert time.monotonic() < deadline
                    time.sleep(0.005)
                with pytest.raises(gpustat.InputError, match="another process"):
                    run(tmp_path)
                time.sleep(delay)
            finally:
                os.kill(writer, signal.SIGKILL)
            assert parent.stdout.readline() == "ended\n"
    done = len(list(tmp_path.glob("blocks/*")))
    assert study.load(tmp_path).pending == 2 * 10**4 - 4 * done
    resumed = run(tmp_path, replicates=4 * done, same_trial=True)
    assert len(calls) == done
    assert_same(resumed, run(replicates=4 * done))


def test_damage_is_named_and_never_read_as_results(tmp_path):
    expected = run(tmp_path)
    block, other, *_ = sorted(tmp_path.glob("blocks/*"))
    whole, values = block.read_bytes(), pd.read_parquet(block)["u"].to_numpy().tobytes()
    flipped = whole.replace(values[8:16], values[:8])
    assert flipped != whole
    for damaged in b"", whole[:-20], flipped, other.read_bytes():
        block.write_bytes(damaged)
        with pytest.raises(gpustat.InputError, match=f"{block.name} is damaged"):
            run(tmp_path)
    block.unlink()
    assert_same(run(tmp_path), expected)

    manifest = tmp_path / "manifest.json"
    record = json.loads(manifest.read_text())
    for text in "", "[]", *(json.dumps(record | {name: None}) for name in ("seed", "cells")):
        manifest.write_text(text)
        with pytest.raises(gpustat.InputError, match=r"manifest\.json is damaged"):
            run(tmp_path)
    manifest.write_text(json.dumps(record | {"version": 2}))
    with pytest.raises(gpustat.InputError, match="upgrade"):
        study.load(tmp_path)


def test_a_folder_of_version_1_opens_and_grows(tmp_path):
    """It must never be made again. Its trial gave `x`, `is_odd` and `label` as below."""

    def counting(rng, size, n, kind, lags):
        return {
            "x": n + np.arange(size) / 2,
            "is_odd": np.arange(size) % 2 == 1,
            "label": [kind] * size,
        }

    stored = study.load(case("study/version_1"))
    frame, (failure,) = stored.to_frame(), stored.failures
    assert (stored.name, stored.seed, stored.block, stored.pending) == ("counting", 2027, 2, 0)
    assert frame.to_dict("list") == {
        "n": [1, 1, 1, 2.5, 2.5],
        "kind": ["é"] * 5,
        "lags": [(1, None)] * 5,
        "replicate": [0, 1, 2, 0, 1],
        "x": [1, 1.5, 1, 2.5, 3],
        "is_odd": [False, True, False, False, True],
        "label": ["é"] * 5,
    }
    assert (failure.cell["n"], failure.block, failure.error) == (2.5, 1, "ValueError: on purpose")
    out = shutil.copytree(case("study/version_1"), tmp_path / "copy")
    grid = {"n": [1, 2.5], "kind": "é", "lags": [(1, None)]}
    assert len(study.run(counting, grid, replicates=4, out=out).to_frame()) == 8


SCRIPT = """
import os
grid, replicates = {"n": [1, 2], "name": ["=1+1"]}, 6
def trial(rng, size, n, name):
    if n == 3 and "FIXED" not in os.environ:
        raise KeyError(n)
    return {"estimate": n + rng.normal(size=size)}
"""


def test_the_command(tmp_path, capsys, monkeypatch):
    def command(*args):
        with pytest.raises(SystemExit) as ending:
            main(["study", *map(str, args)])
        return ending.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "s.py").write_text(SCRIPT)
    status, printed, _ = command("s.py", "--out", "runs", "--seed", 1, "--truth", "n")
    assert (status, "12 replicates in 2 cell(s)" in printed, "rmse" in printed) == (0, True, True)
    assert command("runs", "--truth", "n", "--summary", "s.csv", "--plot", "s.png")[1] == printed
    assert pd.read_csv("s.csv")["name"].tolist() == ["'=1+1"] * 2
    assert (tmp_path / "s.png").stat().st_size

    with pytest.warns(gpustat.DataWarning):
        study.run(lambda rng, size: 1 / 0, replicates=1, out="failed")
    assert command("failed")[0] == 1
    with pytest.raises(gpustat.DataWarning):
        command("s.py:trial", "--out", "runs", "--grid", "n=3")
    seed = study.load("runs").failures[0].seed
    with pytest.raises(KeyError):
        command("s.py", "--out", "runs", "--rerun", seed)
    monkeypatch.setenv("FIXED", "1")
    assert "without an exception" in command("s.py", "--out", "runs", "--rerun", seed)[1]

    for args, message in [
        (["absent.py"], "no file or folder"),
        (["s.py:other"], "no function other"),
        (["s.csv"], "s.csv failed"),
        (["s.py", "--grid", "n"], "--grid"),
        (["s.py", "--out", "runs", "--seed", 2], "seed 1, not 2"),
        (["s.py", "--out", "runs", "--rerun", 5], "no failed block"),
        (["runs", "--replicates", 9], "give its Python file"),
        (["s.py", "--scheduler", ""], "--scheduler"),
    ]:
        status, printed, errors = command(*args)
        assert (status, printed, errors.count("\n")) == (2, "", 1)
        assert message in errors
