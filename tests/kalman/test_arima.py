"""ARIMA's own kernels, and AutoARIMA."""

import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.seasonal import STL
from statsmodels.tsa.stattools import kpss

from gpustat import ConvergenceWarning, DataWarning, InputError, datasets, kalman
from gpustat.kalman import ARIMA, AutoARIMA
from gpustat.kalman._kernels.arima import cuda as arima_cuda
from gpustat.kalman._specifications import auto_arima_search
from tests.kalman.test_ledger import counts_of
from tests.oracles import gaussian

PASSENGERS = np.log(datasets.airline().to_numpy())
MIXED = ARIMA((2, 1, 2), (1, 0, 1, 12))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture
def few_candidates(monkeypatch):
    """For the simulator."""
    caches = auto_arima_search.candidates, auto_arima_search._plan
    for cached in caches:
        cached.cache_clear()
    monkeypatch.setattr(auto_arima_search, "MAX_TERMS", 2)
    yield
    for cached in caches:
        cached.cache_clear()


def test_gaps_anywhere_give_the_likelihood_of_the_general_filter(device):
    y, x = np.tile(PASSENGERS[:40], (5, 1)), noise(40, 1)
    y[1, [20, 21, 30]] = y[2, [0, 2, 4, 25]] = y[3, [3, 39]] = y[4, 1::4] = np.nan
    specification = ARIMA((1, 1, 0), (0, 1, 1, 4), mean=True)
    with pytest.warns(ConvergenceWarning, match="apart"):  # The last never shows one quarter.
        fit = kalman.fit(specification, y, regressors=x)
    assert fit.status.tolist() == ["ok"] * 4 + ["collinear"]
    assert fit.observations[:4].tolist() == [35, 32, 31, 33]
    model = specification.model(fit.params[:4], regressors=x)
    assert_allclose(fit.loglik[:4], kalman.loglik(model, y[:4], device="cpu"), 1e-10)
    for name in fit.params:
        for sign in (-1, 1):
            moved = fit.params[:4].assign(**{name: fit.params[name] + sign * fit.se[name] / 50})
            model = specification.model(moved, regressors=x)
            assert (kalman.loglik(model, y[:4], device="cpu") < fit.loglik[:4]).all()


def test_a_trend_that_differencing_removes_but_for_rounding_is_collinear(device):
    with pytest.warns(ConvergenceWarning, match="apart"):
        fit = kalman.fit(ARIMA((0, 1, 1), (0, 1, 1, 4)), noise(30), regressors=np.arange(30) / 12)
    assert fit.status == "collinear"


def test_errors_of_a_profiled_regression_are_those_of_the_whole_information():
    x = noise(70, 2) + 3
    y = x @ [1, -2] + np.convolve(noise(72, seed=1), [1, 0.9, 0.4], "valid")
    fit = kalman.fit(ARIMA((1, 0, 1)), y, regressors=x)
    estimates, se = fit.params.to_numpy()[0], fit.se.to_numpy()[0]

    def loglik(shift):
        p = estimates + shift
        return gaussian.arma_loglik(y - p[2] - x @ p[3:5], [1, -p[0]], [1, p[1]], p[5])

    steps = np.diag(se / 1000)
    hessian = [
        [loglik(a + b) - loglik(a - b) - loglik(b - a) + loglik(-a - b) for b in steps]
        for a in steps
    ]
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(np.negative(hessian)))) / 500, 1, 1e-3)


def test_moving_averages_of_any_order_end_invertible(device):
    y = np.diff(noise(3, 33), 3)
    fit = kalman.fit(ARIMA((0, 0, 3), mean=False), y)
    assert fit.converged.all()
    for series, loglik, (*ma, variance) in zip(y, fit.loglik, fit.params.to_numpy(), strict=True):
        assert np.abs(np.roots([1, *ma])).max() < 1 + 1e-4
        assert_allclose(loglik, gaussian.arma_loglik(series, [1], [1, *ma], variance))


def test_a_series_gets_the_same_bits_in_any_batch():
    gappy = np.where(np.arange(144) % 17 == 5, np.nan, PASSENGERS)
    y = [PASSENGERS[:90], noise(144).cumsum(), gappy, PASSENGERS[70:]]
    for specification in MIXED, AutoARIMA(12):
        together = kalman.fit(specification, y)
        for row in (0, 2):
            alone = kalman.fit(specification, y[row])
            assert alone.loglik == together.loglik[row]
            assert_array_equal(alone.params.iloc[0], together.params.iloc[row].dropna())


def test_the_highest_of_many_maxima_is_found():
    truth = {"ar1": 0.5, "ar2": 0.2, "ma1": -0.3, "ma2": -0.4, "sar1": 0.9, "sma1": -0.7}
    model = MIXED.model(truth | {"sigma2": 1})
    y = kalman.simulate(model, 70, series=20, rng=1).y
    fit = kalman.fit(MIXED, y)
    for part in ARIMA((1, 1, 2), (1, 0, 1, 12)), ARIMA((2, 1, 1), (1, 0, 1, 12)):
        assert (fit.loglik > kalman.fit(part, y).loglik - 1e-3).all()
    assert (fit.loglik > kalman.loglik(model, y)).all()


def test_differences_follow_the_published_tests():
    time, rng = np.arange(96), np.random.default_rng(0)
    shocks = rng.normal(size=(3, 12, 96))
    y = np.vstack([shocks[0], shocks[1].cumsum(axis=1), shocks[2].cumsum(axis=1).cumsum(axis=1)])
    y += np.outer(np.tile([0, 0.5, 4], 12), np.sin(np.pi * time / 2))
    orders = kalman.fit(AutoARIMA(4), y).orders
    for series, (d, seasonal_d) in zip(y, orders[["d", "D"]].to_numpy(), strict=True):
        parts = STL(series, 4, seasonal=11, seasonal_deg=0).fit()
        assert seasonal_d == (parts.resid.var() < 0.36 * (parts.resid + parts.seasonal).var())
        values = series[4:] - series[:-4] if seasonal_d else series
        with warnings.catch_warnings(action="ignore"):
            rejects = [kpss(np.diff(values, n), nlags=2)[0] > 0.463 for n in (0, 1)]
        assert d == [*rejects, False].index(False)
    assert (set(orders["d"]), set(orders["D"])) == ({0, 1, 2}, {0, 1})


def test_the_choice_has_the_least_aicc_and_forecasts_as_that_model():
    x = pd.DataFrame({"price": noise(123, seed=2)})
    model = ARIMA((2, 0, 0)).model({"ar1": 0.5, "ar2": -0.6, "mean": [7, 0], "sigma2": 1})
    y = kalman.simulate(model, 120, rng=1).y[..., 0] + 3 * x["price"].to_numpy()[:120]
    fit = kalman.fit(AutoARIMA(), y, regressors=x[:120])
    assert fit.orders["mean"].tolist() == [True, False]
    assert fit.params["mean"].isna().tolist() == [False, True]
    rivals = [ARIMA((p, 0, q), mean=m) for p in range(4) for q in range(2) for m in (False, True)]
    assert (fit.aicc < kalman.fit(rivals, y, regressors=x[:120]).aicc.min(axis=1) + 1e-6).all()
    ahead = fit.forecast(3, regressors=x[120:])
    for chosen in fit.chosen():
        (row,) = chosen.params.index
        direct = kalman.fit(chosen.specification, y[row], regressors=x)
        assert fit.to_frame()["specification"][row] == repr(direct.specification)
        assert_allclose([chosen.aicc[row], fit.aicc[row]], direct.aicc)
        assert_allclose(fit.se.iloc[row].dropna(), direct.se.iloc[0], 1e-3)
        assert_allclose(ahead.mean[row], direct.forecast(3).mean, 0, 1e-4)
        df = 120 - (direct.params.size - 1)
        assert_allclose(ahead.var[row], direct.forecast(3).var * 120 / df, 1e-4)


def test_intervals_cover():
    model = ARIMA((1, 1, 0), (0, 0, 1, 4)).model({"ar1": 0.5, "sma1": 0.5, "sigma2": 1})
    y = kalman.simulate(model, 104, series=150, rng=1).y
    low, high = kalman.fit(AutoARIMA(4), y[:, :100]).forecast(4).interval()
    assert 0.9 < ((low < y[:, 100:]) & (y[:, 100:] < high)).mean() < 0.98


def test_poor_series_get_plain_models_or_say_why():
    line, season = 3 + 0.1 * np.arange(30), np.tile([1, 5, 2, 8], 8)
    y = [line * 0 + 7, line, season, [100, 102, 101], [5, 6], [np.nan], [1, 2, 3, np.inf]]
    with pytest.warns(ConvergenceWarning):
        fit = kalman.fit(AutoARIMA(4), y)
    assert fit.status.tolist() == [*["exact"] * 3, "ok", "too short", "too short", "not finite"]
    with pytest.warns(DataWarning, match="no fit"):
        ahead = fit.forecast(2).mean[..., 0]
    assert_allclose(ahead[:4], [[7, 7], [6, 6.1], [1, 5], [101, 101]])
    assert np.isnan(ahead[4:]).all()
    with pytest.warns(ConvergenceWarning), pytest.warns(DataWarning):
        assert np.isnan(kalman.fit(AutoARIMA(4), [5, 6]).forecast(2).mean).all()
    with pytest.raises(InputError, match="period"):
        AutoARIMA(0)


def test_no_series_give_no_forecasts():
    fit = kalman.fit(AutoARIMA(4), np.empty((0, 40)))
    assert fit.forecast(3).mean.shape == (0, 3, 1)
    assert fit.to_frame().empty


def test_labels_units_and_plots():
    passengers = np.log(datasets.airline())
    frame = pd.DataFrame({"all": passengers, "tiny": passengers * 1e-9, "old": passengers[:"1954"]})
    fit = pickle.loads(pickle.dumps(kalman.fit(AutoARIMA(12), frame)))
    assert fit.to_frame()["specification"][:2].tolist() == ["ARIMA(0,1,1)(0,1,1)[12]"] * 2
    assert "3 converged" in repr(fit)
    assert fit.forecast(2).to_frame().loc["old"].index[-1] == pd.Timestamp("1955-02-01")
    axes = fit.plot("old", steps=6)
    assert_allclose(axes[0].lines[1].get_ydata(), fit.forecast(6).mean[2, :, 0])
    pyplot.close("all")


@pytest.mark.usefixtures("few_candidates")
def test_the_devices_choose_alike(cuda, monkeypatch):
    monkeypatch.setattr(arima_cuda, "MIN_UNROLLED_STEPS", 0)
    y = np.vstack([PASSENGERS[::3][:32], noise(32).cumsum(), noise(32) + 5, np.full(32, 2)])
    y = np.vstack([y, y[0]])
    y[1, 9] = y[4, 1::4] = np.nan  # The last is seasonal, but never shows one quarter.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ours, theirs = (kalman.fit(AutoARIMA(4), y, device=name) for name in ("cuda", "cpu"))
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), rtol=1e-4)
    assert ours.orders["D"].tolist() == [1, 0, 0, 0, 0]
    assert ours.status.tolist() == ["ok"] * 3 + ["exact", "ok"]


@pytest.mark.usefixtures("simulator", "few_candidates")
def test_all_candidates_take_a_fixed_number_of_launches():
    fits = (partial(kalman.fit, AutoARIMA(), noise(size, 14), device="cuda") for size in (1, 9))
    few, many = map(counts_of, fits)
    assert few["launches"] == many["launches"] <= 12
    assert few["waits"] == many["waits"] <= 3
