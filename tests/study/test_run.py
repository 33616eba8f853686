import hashlib
import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import gpustat
from gpustat import study
from tests.support import ROOT


def uniform(rng, size, **cell):
    return {"u": rng.random(size), "z": rng.normal(size=size)}


def z_test(rng, size, n, truth):
    estimate, error = truth + rng.normal(size=size) / n**0.5, n**-0.5
    return {
        "estimate": estimate,
        "low": estimate - 1.959964 * error,
        "high": estimate + 1.959964 * error,
        "shrunk_estimate": estimate / 2,
        "pvalue": 2 * stats.norm.sf(abs(estimate) / error),
    }


def draws(grid, **options):
    return study.run(uniform, grid, **{"replicates": 7, "block": 3, "rng": 1} | options).to_frame()


def test_a_block_has_the_documented_seed():
    digest = hashlib.sha256(b'1 {"kind": "a", "n": 20} 2').digest()
    expected = np.random.default_rng(int.from_bytes(digest[:16], "big")).random()
    frame = draws({"n": [20], "kind": "a"})
    assert list(frame) == ["n", "kind", "replicate", "u", "z"]
    assert (frame["replicate"].tolist(), frame["u"][6]) == (list(range(7)), expected)


@pytest.mark.parametrize(
    "grid",
    [
        {"p": [0.1 + 0.2], "n": [20.0], "lags": [[1.0, 2]]},
        {"n": np.array([20], np.uint8), "p": np.float32([0.3]), "lags": np.array([[1, 2]])},
        [{"lags": (1, 2), "n": 20, "p": 0.3}],
        pd.DataFrame({"n": [20], "p": [0.3], "lags": [(1, 2)]}),
    ],
)
def test_a_cell_is_the_same_however_it_is_spelled(grid):
    assert draws(grid)["u"].equals(draws({"n": 20, "p": 0.3, "lags": [(1, 2)]})["u"])


def test_other_cells_blocks_and_seeds_have_other_draws():
    grid = {"v": [1, True, "1", None, "None", 1.5, (1,), float("inf")]}
    assert pd.concat([draws(grid), draws(grid, rng=2)])["u"].is_unique


def test_more_cells_or_replicates_leave_the_earlier_ones():
    more = draws({"n": [5, 3, 1]}, replicates=20).query("n == 3 and replicate < 7")
    pd.testing.assert_frame_equal(more.reset_index(drop=True), draws({"n": [3]}))


def test_a_result_repeats_from_its_seed_and_pickles():
    result = pickle.loads(pickle.dumps(study.run(uniform, replicates=5)))
    assert result.to_frame().equals(study.run(uniform, replicates=5, rng=result.seed).to_frame())
    assert repr(result).startswith("Study of uniform: 5 replicates in 1 cell(s)")


def test_the_summary_agrees_with_theory():
    grid = {"n": [4, 25], "truth": [0.0, 0.5]}
    table = study.run(z_test, grid, replicates=250_000, block=50_000, rng=1).summary()
    error, shift = table["n"] ** -0.5, table["truth"] * table["n"] ** 0.5
    theory = {
        "bias": 0,
        "rmse": error,
        "coverage": 0.95,
        "power": stats.norm.sf(1.959964 - shift) + stats.norm.cdf(-1.959964 - shift),
        "shrunk_bias": -table["truth"] / 2,
        "shrunk_rmse": np.hypot(table["truth"], error) / 2,
        "estimate": table["truth"],
    }
    for name, value in theory.items():
        assert (abs(table[name] - value) < 4 * table[f"{name}_mc_error"]).all(), name
    np.testing.assert_allclose(table["width"], 2 * 1.959964 * error)


def test_monte_carlo_errors_are_the_spread_between_studies():
    def trial(rng, size, repeat):
        return z_test(rng, size, 9, 0.5)

    table = study.run(trial, {"repeat": range(400)}, replicates=300, block=300, rng=1).summary(0.5)
    for name in "bias", "rmse", "shrunk_rmse", "coverage", "power", "pvalue":
        assert table[f"{name}_mc_error"].mean() == pytest.approx(table[name].std(), rel=0.12)


def test_gaps_are_left_out_and_counted_and_truth_has_several_forms():
    def trial(rng, size, bias):
        return {
            "estimate": [1, 2, np.nan, 6],
            "low": [0, 2.5, np.nan, -np.inf],
            "high": np.ma.array([3, 4, 5, 7], mask=[0, 0, 0, 1]),
            "label": ["a", "b", "c", "d"],
        }

    result = study.run(trial, {"bias": [2]}, replicates=4)
    assert "coverage" not in result.summary()
    assert result.to_frame()["label"].tolist() == ["a", "b", "c", "d"]
    for truth in 2, "bias", lambda bias: bias:
        row = result.summary(truth).iloc[0]
        assert row[["bias", "bias_", "bias__missing", "coverage", "coverage_missing"]].tolist() == [
            *(2, 1, 1, 0.5, 2)
        ]
    with pytest.raises(gpustat.InputError, match="truth must be one of"):
        result.summary("beta")


def test_a_failed_block_is_recorded_counted_and_can_be_rerun():
    def trial(rng, size, n):
        if (u := rng.random()) < 0.4 or n == 0:
            raise ArithmeticError(u)
        return {"u": np.full(size, u)}

    with pytest.warns(gpustat.DataWarning, match="of 20 blocks failed.*ArithmeticError"):
        result = study.run(trial, {"n": [0, 1]}, replicates=48, block=5, rng=1)
    table, failure = result.summary(), result.failures[-1]
    assert (table["replicates"] + table["failed"]).tolist() == [48, 48]
    assert table["failed"][0] == 48 > table["failed"][1] == 48 - len(result.to_frame()) > 0
    assert failure.block * 5 not in set(result.to_frame()["replicate"])
    assert "raise ArithmeticError(u)" in failure.traceback
    with pytest.raises(ArithmeticError) as caught:
        failure.rerun(trial)
    assert failure.error == f"ArithmeticError: {caught.value}"


def test_a_trial_may_reuse_its_array_and_gets_the_device(device):
    buffer = np.empty(3)

    def trial(rng, size):
        buffer[:] = rng.random(size)
        return {"u": buffer, "on": [gpustat._backend.settings.default_device()] * size}

    with gpustat.config(device="auto"):
        result = study.run(trial, replicates=9, block=3, device=device)
    assert result.to_frame()["u"].is_unique
    assert {*result.to_frame()["on"]} == {result.device} == {device}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"n": []}}, "no cells"),
        ({"grid": {"n": [1, 1.0]}}, "twice"),
        ({"grid": {"n": [np.nan]}}, r"grid\['n'\]"),
        ({"grid": {"f": [np.mean]}}, "give anything else a name"),
        ({"grid": {"replicate": [1]}}, "cannot have the name"),
        ({"grid": {"size": [1]}}, "cannot be called"),
        ({"grid": [1, 2]}, "dict of lists"),
        ({"grid": dict.fromkeys("abc", range(10**5))}, "limit"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**12}, "make block larger"),
        ({"block": 2.5}, "block"),
        ({"rng": "one"}, "rng"),
        ({"out": 3}, "must be a path"),
        ({"trial": None}, "cannot be called"),
        ({"trial": lambda rng, size: rng.random(size)}, "dict of arrays"),
        ({"trial": lambda rng, size: {"x": 1.0}}, r"shape \(\)"),
        ({"trial": lambda rng, size: {"x": [None] * size}}, "real numbers"),
        ({"trial": lambda rng, size, n: {"n": np.ones(size)}, "grid": {"n": 1}}, "name 'n'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(gpustat.InputError, match=message):
        study.run(**{"trial": uniform} | options)


def test_the_picture_shows_the_summary():
    result = study.run(z_test, {"truth": [0, 0.5], "n": [16, 4, 9]}, replicates=50, rng=1)
    table = result.summary().sort_values("n").query("truth == 0.5")
    figure = result.plot()
    assert [ax.get_ylabel() for ax in figure.axes[::2]] == ["bias", "rmse", "coverage", "power"]
    assert figure.axes[1].get_title() == "truth = 0.5"
    shrunk = figure.axes[1].containers[1]
    assert shrunk.get_label() == "shrunk"
    np.testing.assert_array_equal(shrunk[0].get_xydata(), table[["n", "shrunk_bias"]])
    lines = result.plot("power", x="truth").axes[0].containers
    assert [line.get_label() for line in lines] == ["n = 16", "n = 4", "n = 9"]
    for grid in None, {"name": ["$\\bad$", None]}:
        study.run(uniform, grid, replicates=3).plot("u").canvas.draw()
    pyplot.close("all")
    with pytest.raises(gpustat.InputError, match="measures"):
        result.plot("size")


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize(
    ("name", "cell", "replicates", "holds"),
    [
        (
            "bootstrap_coverage",
            {"n": 10, "sigma": 1},
            300,
            "percentile_coverage + 0.05 < studentized_coverage < 0.95",
        ),
        (
            "wrong_dynamics",
            {"assumed_persistence": 0.5},
            10,
            "james_stein_risk < observations_risk < kalman_risk",
        ),
        ("heritability", {"truth": 0.6}, 6, "abs(bias) < 0.15"),
    ],
)
def test_examples(name, cell, replicates, holds):
    example = runpy.run_path(str(ROOT / f"examples/{name}.py"))
    result = study.run(example["trial"], cell, replicates=replicates, rng=1)
    assert not result.failures
    assert result.summary().eval(holds).all()
    pyplot.close(example["picture"](result))
