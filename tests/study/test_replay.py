"""A resumed study notices a trial that gives other answers, and no other change."""

import itertools
import shutil

import numpy as np
import pytest

from gpustat import InputError, study
from gpustat.study import _replay
from tests.support import case

OPTIONS = {"grid": {"n": [1, 2, 3]}, "block": 5, "rng": 1}
clock = itertools.count()


def original(rng, size, n):
    x = rng.normal(size=size)
    return {"x": x, "large": x > 0, "sign": np.where(x > 0, "+", "-"), "truth": np.zeros(size)}


def edited(**edits):
    """The original trial, with each output named set to a function of `x` and `n`."""

    def trial(rng, size, n):
        outputs = original(rng, size, n)
        return outputs | {name: edit(outputs["x"], n) for name, edit in edits.items()}

    return trial


def timing(x, n):
    return np.full(len(x), next(clock) / 7)


def resumed(out, before, after, **options):
    study.run(before, replicates=10, out=out, **OPTIONS)
    return study.run(after, replicates=20, out=out, **OPTIONS | options).to_frame()


@pytest.mark.parametrize("replicates", [200, 400], ids=["finished", "growing"])
def test_a_change_to_a_file_that_the_trial_reads(tmp_path, replicates):
    def trial(rng, size):
        return {"estimate": float(mean.read_text()) + rng.normal(size=size)}

    (mean := tmp_path / "mean.txt").write_text("0")
    study.run(trial, replicates=200, rng=1, out=tmp_path / "run")
    mean.write_text("10")
    with pytest.raises(InputError, match=r"another trial.* gives estimate = .*same_trial=True"):
        study.run(trial, replicates=replicates, out=tmp_path / "run")
    assert len(study.load(tmp_path / "run").to_frame()) == 200


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (edited(x=lambda x, n: x * 1.0001), "gives x ="),
        (edited(x=lambda x, n: x + (n == 2)), "of n=2 now gives x ="),
        (edited(x=lambda x, n: np.where(x > 0, np.nan, x)), "gives x = nan"),
        (edited(x=lambda x, n: x.astype(str)), "gives x ="),
        (edited(large=lambda x, n: x < 0), "gives large ="),
        (edited(sign=lambda x, n: np.where(x > 0, "plus", "-")), r"sign = plus, not \+"),
        (edited(truth=lambda x, n: x * 0 + 1e-9), "truth = 1e-09, not 0.0"),
        (edited(y=lambda x, n: x), "the new output y"),
        (lambda rng, size, n: {"x": rng.normal(size=size)}, "lacks the output large"),
        (edited(x=lambda x, n: 1 / 0), "raises ZeroDivisionError"),
    ],
)
def test_other_answers_are_refused_by_name(tmp_path, trial, message):
    with pytest.raises(InputError, match=f"another trial.*{message}"):
        resumed(tmp_path, original, trial)


def test_new_cells_are_not_put_beside_another_trials(tmp_path):
    with pytest.raises(InputError, match="another trial"):
        resumed(tmp_path, original, edited(x=lambda x, n: -x), grid={"n": [4]})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x, n: x, lambda x, n: (x + 1000) - 1000),
        (lambda x, n: x.astype(np.float32), lambda x, n: x.astype(np.float32) + 10 - 10),
        (
            lambda x, n: np.where(x > 0, np.nan, np.inf),
            lambda x, n: np.where(x > 0, np.nan, np.inf),
        ),
        (timing, timing),
    ],
    ids=["rounding", "float32", "not finite", "timing"],
)
def test_rounding_and_timings_are_no_change(tmp_path, before, after):
    assert len(resumed(tmp_path, edited(y=before), edited(y=after))) == 60


def test_every_cell_that_grows_is_replayed(monkeypatch, tmp_path):
    monkeypatch.setattr(_replay, "MIN_CELLS", 1)
    study.run(original, {"n": range(4)}, replicates=2, block=2, out=tmp_path)
    for changed in range(4):
        trial = edited(x=lambda x, n, changed=changed: x + (n == changed))
        with pytest.raises(InputError, match=f"of n={changed} now gives x"):
            study.run(trial, {"n": [changed, (changed + 1) % 4]}, replicates=4, out=tmp_path)


def test_a_quick_trial_is_replayed_further(monkeypatch, tmp_path):
    monkeypatch.setattr(_replay, "SPARE_SECONDS", np.inf)
    calls = []
    trial = edited(y=lambda x, n: calls.append(n) or x)
    for _ in range(2):
        calls.clear()
        study.run(trial, {"n": 1}, replicates=5000, out=tmp_path)
    assert len(calls) == 5


def test_a_large_mean_hides_no_change(tmp_path):
    with pytest.raises(InputError, match="gives x ="):
        resumed(tmp_path, edited(x=lambda x, n: 1e7 + x), edited(x=lambda x, n: 1e7 + 2 * x))


def test_an_estimate_is_never_passed_over_like_a_timing(tmp_path):
    with pytest.raises(InputError, match="another ols_estimate each time"):
        resumed(tmp_path, edited(ols_estimate=timing), edited(ols_estimate=timing))


def test_a_timing_hides_no_change(tmp_path):
    with pytest.raises(InputError, match="gives x ="):
        resumed(tmp_path, edited(a=timing), edited(a=timing, x=lambda x, n: 2 * x))


def test_a_trial_that_ignores_its_seed_needs_vouching(tmp_path):
    elsewhere = np.random.default_rng(1)

    def trial(rng, size, n):
        return original(elsewhere, size, n)

    with pytest.raises(InputError, match="randomness from rng"):
        resumed(tmp_path, trial, trial)
    assert (
        len(study.run(trial, replicates=20, out=tmp_path, same_trial=True, **OPTIONS).to_frame())
        == 60
    )


@pytest.mark.parametrize(
    ("cells", "replicates", "block", "replayed"),
    [(30, 1, 1, 20), (1, 60, 1, 6), (2, 2000, 100, 2)],
)
def test_the_replay_is_a_small_part_of_a_slow_study(
    monkeypatch, tmp_path, cells, replicates, block, replayed
):
    monkeypatch.setattr(_replay, "SPARE_SECONDS", 0)
    calls = []
    trial = edited(y=lambda x, n: calls.append(n) or x)
    for _ in range(2):
        calls.clear()
        study.run(trial, {"n": range(cells)}, replicates=replicates, block=block, out=tmp_path)
    assert (len(calls), len(set(calls))) == (replayed, min(cells, replayed))


def test_a_folder_of_version_1_refuses_another_trial(tmp_path):
    def trial(rng, size, n, kind, lags):
        return {"x": np.zeros(size), "is_odd": np.arange(size) % 2 == 1, "label": [kind] * size}

    out = shutil.copytree(case("study/version_1"), tmp_path / "copy")
    with pytest.raises(InputError, match=r"gives x = 0\.0, not (1\.0|2\.5)"):
        study.run(trial, {"n": 1, "kind": "é", "lags": [(1, None)]}, replicates=4, out=out)
