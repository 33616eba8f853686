"""Cross-validation equals a fit and a forecast for each window, scored by the textbook."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import ConvergenceWarning, InputError, kalman
from gpustat.kalman._fitting import validation

LEVEL, WALK = kalman.Structural("level"), kalman.ARIMA((0, 1, 0))


def walks(count=2, steps=40):
    rng = np.random.default_rng(5)
    return 50 + rng.normal(size=(count, steps)).cumsum(axis=1) + rng.normal(size=(count, steps))


def test_a_random_walk_is_scored_as_by_hand():
    y = np.array([1.0, 3, 2, 6, 4, 5, 25])
    result = kalman.cross_validate(WALK, y, steps=2, windows=2, stride=1)
    # From 6 the errors are 2 and 1, and from 4 they are 1 and 21.
    assert_allclose(result.mean[..., 0], [[6, 6], [4, 4]])
    assert_allclose(result.mase, (3 / (7 / 3) + 22 / (9 / 4)) / 4)
    assert_allclose(result.smape, 200 * np.mean([2 / 10, 1 / 11, 1 / 9, 21 / 29]))
    assert_allclose(result.rmse, np.sqrt((4 + 1 + 1 + 441) / 4))
    assert result.coverage == 0.75
    assert_allclose(result.to_frame("horizon")["rmse"], np.sqrt([2.5, 221]))
    assert result.to_frame("window")["coverage"].tolist() == [1, 0.5]
    assert result.forecasts.index.tolist() == [(1, 4), (1, 5), (2, 5), (2, 6)]
    assert "2 windows of 2 steps" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize("specification", [LEVEL, [LEVEL, WALK]], ids=str)
def test_each_window_equals_its_own_fit(specification, monkeypatch):
    y, x = walks(), np.random.default_rng(6).normal(size=(2, 40, 1))
    y = y + 2 * x[..., 0]
    y[0, [7, 35]] = y[1, 37:] = np.nan
    monkeypatch.setattr(validation, "MAX_BATCH_BYTES", 3 * 16 * 40)  # Three windows at a time.
    result = kalman.cross_validate(specification, y, steps=3, windows=2, regressors=x, level=0.8)
    table = result.forecasts
    for series, window, end in (0, 1, 34), (0, 2, 37), (1, 1, 31), (1, 2, 34):
        fit = kalman.fit(specification, y[series, :end], regressors=x[series, :end])
        expected = fit.forecast(3, regressors=x[series, end : end + 3]).to_frame(0.8)
        rows, names = table.loc[series, window], ["mean", "low", "high"]
        assert_allclose(rows[names], expected[names], 1e-6)
        assert_allclose(rows["actual"], y[series, end : end + 3])
    assert result.to_frame()["forecasts"].tolist() == [5, 6]


@pytest.mark.parametrize("model", [kalman.Auto(4), kalman.BoxCox(kalman.Theta(4))], ids=str)
def test_an_automatic_model_sees_nothing_of_its_window(model):
    y = walks()
    first = kalman.cross_validate(model, y, steps=3, windows=2).forecasts.xs(1, level="window")
    expected = kalman.fit(model, y[:, :34]).forecast(3).to_frame()
    assert_allclose(first[["mean", "low", "high"]], expected[["mean", "low", "high"]], 1e-6)


def test_a_gpu_gives_the_same_scores(cuda):
    on_gpu = kalman.cross_validate(LEVEL, cuda.asarray(y := walks(steps=16)), windows=2)
    on_cpu = kalman.cross_validate(LEVEL, y, windows=2, device="cpu")
    assert on_gpu.device == "cuda:0"
    assert_allclose(on_gpu.to_frame(), on_cpu.to_frame(), 1e-4)


def test_a_long_frame_keeps_its_names_and_dates():
    months, y = pd.date_range("2020-01-01", periods=40, freq="MS"), walks()
    parts = {"b": pd.Series(y[0], months), "a": pd.Series(y[1], months)[5:30].drop(months[28])}
    frame = pd.concat(parts, names=["unique_id", "ds"]).rename("y").reset_index()
    frame["price"] = np.sin(np.arange(len(frame)))
    columns = {"series": "unique_id", "time": "ds", "values": "y", "regressors": ["price"]}
    result = kalman.cross_validate(LEVEL, frame, steps=2, windows=2, **columns)
    assert result.mase.index.tolist() == ["b", "a"]
    last = result.forecasts.loc["a"].loc[2]
    assert last.index.tolist() == list(months[28:30])
    assert last["cutoff"].tolist() == [months[27]] * 2
    assert last["mean"].isna().tolist() == [True, False]  # An absent row has no price.
    assert last["actual"].iloc[1] == y[1, 29]


def test_mase_takes_the_season_of_the_model():
    y, seasonal_walk = walks(1)[0], kalman.ARIMA((0, 0, 0), (0, 1, 0, 4))
    result = kalman.cross_validate(seasonal_walk, y, steps=4, windows=1)
    changes = np.abs(y[4:] - y[:-4])
    assert_allclose(result.mase, changes[-4:].mean() / changes[:-4].mean())
    assert kalman.cross_validate([LEVEL, seasonal_walk], y).period == 4
    assert kalman.cross_validate(kalman.Structural("level", 3), y).period == 3


def test_a_custom_model_is_told_the_series_and_not_the_window():
    def build(noise, series):
        entries = {"transition": 1.0, "design": 1.0, "obs_cov": np.array([1.0, 50.0])[series]}
        return {k: kalman.matrix([[v]]) for k, v in (entries | {"state_cov": noise}).items()}

    y, custom = walks(), kalman.Custom(build, {"noise": 1.0}, bounds={"noise": (0, None)})
    result = kalman.cross_validate(custom, y, windows=3)
    assert_allclose(result.mean[:, 0], kalman.fit(custom, y[:, :37]).forecast().mean, 1e-6)


def test_a_short_series_loses_only_its_early_windows():
    y = walks()
    with pytest.warns(ConvergenceWarning, match="2 of 6 windows"):
        result = kalman.cross_validate(WALK, [y[0], y[1, :10]], steps=5)
    assert result.status[1].tolist() == ["too short", "too short", "ok"]
    assert result.to_frame()["forecasts"].tolist() == [15, 5]
    assert len(result.forecasts) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [({"steps": 20, "windows": 2}, "nothing to fit"), ({"windows": 0}, "windows must be")],
)
def test_impossible_windows_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        kalman.cross_validate(WALK, walks(), **options)


def test_a_refusal_names_the_series_and_not_the_window():
    y = pd.DataFrame({"sales": walks()[0], "profit": walks()[1] - 50})
    with pytest.raises(InputError, match="series 'profit'"):
        kalman.cross_validate(kalman.BoxCox(WALK, 0), y)
