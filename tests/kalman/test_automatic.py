"""Exponential smoothing, Theta, Box-Cox and the automatic forecaster."""

import pickle
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from gpustat import ConvergenceWarning, InputError, kalman
from tests.kalman.test_ledger import counts_of
from tests.oracles import ets as oracle
from tests.support import case, expected

FORMS = list(product("AM", ["N", "A", "Ad"], "NAM"))
quiet = pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")


def parameters(kinds):
    error, trend, seasonal = kinds
    params = {"alpha": 0.4, "level": 100.0, "sigma2": 4.0 if error == "A" else 4e-4}
    if trend != "N":
        params |= {"beta": 0.05, "slope": 1.0} | ({"phi": 0.9} if trend == "Ad" else {})
    if seasonal != "N":
        indices = np.array([10, -5, -15, 10.0])
        indices = indices if seasonal == "A" else 1 + indices / 100
        params |= {"gamma": 0.2} | {f"season{j}": s for j, s in enumerate(indices, 1)}
    return params


def simulated(kinds, steps, series=1, seed=1):
    params = parameters(kinds)
    states = first_states(params)
    noise = np.random.default_rng(seed).standard_normal((steps, series))
    return oracle.simulate(kinds, params, states, noise).T


def first_states(params):
    seasons = [value for name, value in params.items() if name.startswith("season")]
    return params["level"], params.get("slope", 0), seasons or [0]


@pytest.mark.parametrize("kinds", FORMS, ids="".join)
def test_given_parameters_give_the_textbooks_states_and_moments(device, kinds):
    params, y = parameters(kinds), simulated(kinds, 23)[0]
    y[[5, 11]] = np.nan
    fit = kalman.ETS(*kinds, 4).apply(params, y)
    means, loglik, states = oracle.smooth(kinds, params, y)
    np.testing.assert_allclose(fit.fitted(), means, 1e-12)
    assert fit.loglik == pytest.approx(loglik, 1e-12)

    forecast = fit.forecast(10)
    path = oracle.simulate(kinds, params, states, np.zeros((10, 1)))
    np.testing.assert_allclose(forecast.mean, path, 1e-12)
    noise = np.random.default_rng(2).standard_normal((10, 40_000))
    variances = oracle.simulate(kinds, params, states, noise).var(axis=1)
    np.testing.assert_allclose(forecast.var[:, 0], variances, 4 * np.sqrt(2 / 40_000))


def statsmodels_ets(kinds, y):
    module = pytest.importorskip("statsmodels.tsa.exponential_smoothing.ets")
    error, trend, seasonal = ({"A": "add", "M": "mul", "N": None}[kind[0]] for kind in kinds)
    return module.ETSModel(pd.Series(y), error, trend, kinds[1] == "Ad", seasonal, 4)


@pytest.mark.parametrize("kinds", [form for form in FORMS if form[2] != "M"], ids="".join)
def test_given_parameters_equal_statsmodels(kinds):
    """It divides a multiplicative season's error by the new level, where R and we do not."""
    params, y = parameters(kinds), simulated(kinds, 30)[0]
    order = ["alpha", "beta", "gamma", "phi", "level", "slope", *(f"season{j}" for j in "4321")]
    theirs = statsmodels_ets(kinds, y).smooth([params[name] for name in order if name in params])
    del params["sigma2"]
    ours = kalman.ETS(*kinds, 4).apply(params, y)
    assert ours.loglik == pytest.approx(theirs.llf, 1e-12)
    np.testing.assert_allclose(ours.forecast(9).mean[:, 0], theirs.forecast(9), 1e-12)
    if kinds[0] == "A":
        reference = theirs.get_prediction(30, 38).forecast_variance
        np.testing.assert_allclose(ours.forecast(9).var[:, 0], reference, 1e-10)


@pytest.mark.parametrize("kinds", ["ANN", "MAN", "AAA", ("M", "Ad", "A")], ids="".join)
def test_a_fit_is_as_likely_as_statsmodels(kinds):
    y = simulated(kinds, 48, 2)
    with warnings.catch_warnings(action="ignore"):
        theirs = [statsmodels_ets(kinds, row).fit(disp=False).llf for row in y]
    fit = kalman.fit(kalman.ETS(*kinds, 4), y)
    assert (fit.loglik > np.array(theirs) - 1e-3).all()
    again = fit.specification.apply(fit.params, y)
    np.testing.assert_allclose(again.loglik, fit.loglik, 1e-9)


def test_standard_errors_are_those_of_the_observed_information():
    y = simulated("MNN", 200)[0]
    fit = kalman.fit(kalman.ETS("multiplicative", None, None), y)
    best, steps = fit.params[["alpha", "level"]].to_numpy()[0], np.diag([1e-3, 1e-2])

    def loglik(offset):
        return oracle.smooth("MNN", dict(zip(["alpha", "level"], best + offset, strict=True)), y)[1]

    differences = [
        [loglik(a + b) + loglik(-a - b) - loglik(a - b) - loglik(b - a) for a in steps]
        for b in steps
    ]
    covariance = steps @ np.linalg.inv(-np.array(differences) / 4) @ steps
    np.testing.assert_allclose(
        fit.se[["alpha", "level"]].iloc[0], np.sqrt(covariance.diagonal()), 1e-3
    )


def test_a_warm_start_finds_the_same_maximum():
    y, specification = simulated("AAN", 60, 3), kalman.ETS("A", "A")
    warm = kalman.fit(specification, y, start=kalman.fit(specification, y[:, :-1]))
    np.testing.assert_allclose(warm.loglik, kalman.fit(specification, y).loglik, atol=1e-5)


def test_theta_is_smoothing_with_half_the_slope_after_classical_decomposition(device):
    y, times = simulated("MAM", 40)[0], np.arange(40)
    ratios = y[2:-2] / np.convolve(y, [1 / 8, 1 / 4, 1 / 4, 1 / 4, 1 / 8], "valid")
    indices = np.roll(ratios.reshape(-1, 4).mean(axis=0), 2)
    indices = np.tile(indices / indices.mean(), 10)
    adjusted = y / indices
    drift = np.polyfit(times, adjusted, 1)[0] / 2

    def smoothed(point):
        return oracle.smooth(
            "AAN", {"alpha": point[0], "level": point[1], "slope": drift}, adjusted
        )

    best = optimize.minimize(lambda x: -smoothed(x)[1], [0.5, 100], bounds=[(0.1, 0.99), (0, 200)])
    fit = kalman.fit(kalman.Theta(4), y)
    assert fit.loglik == pytest.approx(-best.fun - np.log(indices).sum(), abs=1e-2)
    reference = (smoothed(best.x)[2][0] + drift * np.arange(1, 9)) * indices[:8]
    np.testing.assert_allclose(fit.forecast(8).mean[:, 0], reference, 1e-4)


@pytest.mark.parametrize("kinds", ["ANN", "AAA", "MAM"])
def test_the_automatic_choice_finds_the_season_and_its_intervals_cover(kinds):
    y = simulated(kinds, 104, 1000)
    fit = kalman.fit(kalman.AutoETS(4), y[:, :100])
    assert np.mean([(form[-2] == "N") == (kinds[2] == "N") for form in fit.form]) > 0.9
    low, high = fit.forecast(4).interval()
    assert 0.92 < ((low[..., 0] < y[:, 100:]) & (y[:, 100:] < high[..., 0])).mean() < 0.98


@pytest.mark.parametrize("name", ["AutoETS", "Theta"])
def test_real_series_are_forecast_as_well_as_by_statsforecast(name):
    data = pd.read_csv(case("kalman/m3_monthly_sample") / "data.csv")
    past, future = data[data.is_test == 0], data.y[data.is_test == 1].to_numpy().reshape(-1, 18)
    fit = kalman.fit(getattr(kalman, name)(12), past, series="unique_id", time="t", values="y")
    mean, theirs = fit.forecast(18).mean[..., 0], expected("kalman/m3_monthly_sample")["models"]
    errors = np.abs(future - mean)
    scales = past.groupby("unique_id").y.apply(lambda y: y.diff(12).abs().mean())
    assert 200 * np.mean(errors / (future + np.abs(mean))) < 1.02 * theirs[name]["smape"]
    assert np.mean(errors.mean(axis=1) / scales) < 1.02 * theirs[name]["mase"]


def test_an_answer_depends_on_neither_its_batch_nor_its_units():
    y = [row[: 30 + 3 * number] for number, row in enumerate(simulated("MAM", 70, 13))]
    together = kalman.fit(kalman.AutoETS(4), y).forecast(5)
    for number in (0, 12):
        alone = kalman.fit(kalman.AutoETS(4), y[number]).forecast(5)
        np.testing.assert_array_equal(alone.mean, together.mean[number])
    for unit in (2.0**-40, 2.0**40):
        scaled = kalman.fit(kalman.AutoETS(4), [unit * row for row in y]).forecast(5)
        np.testing.assert_allclose(scaled.var, unit**2 * together.var, 1e-12)


def poor_series():
    rng, regular = np.random.default_rng(3), simulated("AAA", 24)[0]
    return {
        "ok": regular,
        "gaps": np.where(np.arange(24) % 7 == 3, np.nan, regular),
        "short": np.array([3.0, 5, 4]),
        "constant": np.full(20, 7.5),
        "intermittent": rng.poisson(3, 40) * (rng.random(40) < 0.3),
        "too short": np.full(5, np.nan),
        "not finite": np.append(regular, np.inf),
    }


@pytest.mark.parametrize("specification", [kalman.AutoETS(4), kalman.Theta(4)], ids=repr)
def test_poor_series_get_simple_models_and_say_so(device, specification):
    series = poor_series()
    with pytest.warns(ConvergenceWarning, match="intermittent"):
        fit = kalman.fit(specification, list(series.values()))
    assert list(fit.status) == list(series)
    forecast = fit.forecast(4)
    mean, var = (dict(zip(series, a[..., 0], strict=True)) for a in (forecast.mean, forecast.var))
    np.testing.assert_allclose(mean["gaps"], mean["ok"], 0.03)
    walk = (2**2 + 1**2) / 2 * (1 + 1 / 3) * np.arange(1, 5)
    np.testing.assert_allclose([mean["short"], var["short"]], [[4] * 4, walk], 1e-3)
    assert (mean["constant"] == 7.5).all()
    assert not var["constant"].any()
    assert np.ptp(mean["intermittent"]) == 0
    assert mean["intermittent"][0] == pytest.approx(series["intermittent"].mean(), 0.5)
    assert np.isnan([mean["too short"], mean["not finite"]]).all()


@quiet
def test_exact_patterns_are_continued():
    times = np.arange(36.0)
    y = np.array([3 + 2 * times, np.tile([0, 0, 5, 8], 9), times + np.tile([1, -1], 18)])
    fit = kalman.fit(kalman.AutoETS(4), y[:, :32])
    np.testing.assert_allclose(fit.forecast(4).mean[..., 0], y[:, 32:], atol=1e-6)


def test_one_huge_value_does_not_make_the_variances_explode():
    y = np.append(np.random.default_rng(5).normal(10, 1, 58), [1e4, 10])
    assert kalman.fit(kalman.AutoETS(), y).forecast(6).var.max() < 2 * y.var()


@quiet
def test_one_model_says_which_series_it_cannot_fit():
    y = simulated("MNM", 20)[0]
    fit = kalman.fit(kalman.ETS("M", "N", "M", 4), [y, y - 100, y[:7], np.full(20, 2.0)])
    assert list(fit.status) == ["ok", "not positive", "too short", "exact"]
    assert np.isfinite(fit.forecast().mean.ravel()).tolist() == [True, False, False, True]


def test_missing_values_at_the_ends_of_an_array_are_steps():
    y = simulated("AAA", 30)[0]
    padded = kalman.fit(kalman.AutoETS(4), np.pad(y, (3, 2), constant_values=np.nan)).forecast(4)
    plain = kalman.fit(kalman.AutoETS(4), y).forecast(6)
    np.testing.assert_array_equal([padded.mean, padded.var], [plain.mean[2:], plain.var[2:]])


def test_a_season_that_is_never_observed_is_forecast_as_an_average_one(device):
    y = np.where(np.arange(24) % 4 == 1, np.nan, simulated("ANA", 24)[0])
    mean = kalman.fit(kalman.ETS("A", "N", "A", 4), y).forecast(4).mean.ravel()
    assert mean[1] == pytest.approx(mean[[0, 2, 3]].mean(), abs=5)


def test_a_list_of_forms_is_chosen_from_by_aicc():
    y = np.concatenate([simulated("ANN", 60), simulated("ANA", 60)])
    fit = kalman.fit([kalman.ETS(), kalman.ETS("A", "N", "A", 4)], y)
    assert fit.choice.tolist() == [0, 1]
    np.testing.assert_array_equal(fit.forecast(3).mean[1], fit.fits[1].forecast(3).mean[1])
    assert fit.to_frame()["form"].tolist() == ["ETS(A,N,N)", "ETS(A,N,A)"]


@pytest.mark.parametrize(
    "specification",
    [
        kalman.ETS("A", "N", "A", 4),
        kalman.Theta(4),
        kalman.Auto(4),
        kalman.BoxCox(kalman.AutoETS(4)),
    ],
    ids=repr,
)
def test_results_have_names_and_dates_and_can_be_drawn_and_pickled(specification):
    dates, y = pd.date_range("2010-01-01", periods=40, freq="QS"), simulated("MAM", 40, 2)
    parts = [
        pd.DataFrame({"id": name, "ds": dates, "y": row})[:steps]
        for name, row, steps in zip("ab", y, (40, 36), strict=True)
    ]
    fit = kalman.fit(specification, pd.concat(parts), series="id", time="ds", values="y")
    table = fit.forecast(2).to_frame()
    assert table.loc["b"].index.tolist() == dates[36:38].tolist()
    assert list(table) == ["mean", "var", "low", "high"]
    assert fit.to_frame()["status"].to_dict() == {"a": "ok", "b": "ok"}
    assert repr(fit).startswith(repr(specification))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).forecast(2).to_frame(), table)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    axes = fit.plot("b", steps=2)
    np.testing.assert_allclose(axes[0].lines[-1].get_ydata(), table.loc["b", "mean"])
    pyplot.close(axes[0].figure)


def test_auto_is_the_mixture_of_its_members():
    fit = kalman.fit(kalman.Auto(4), simulated("MAM", 40, 3))
    parts = [member.forecast(5) for member in fit.fits]
    means, variances = np.array([[part.mean, part.var] for part in parts]).swapaxes(0, 1)
    np.testing.assert_allclose(fit.forecast(5).mean, means.mean(axis=0))
    np.testing.assert_allclose(fit.forecast(5).var, variances.mean(axis=0) + means.var(axis=0))


def test_auto_passes_its_start_to_its_members():
    y = simulated("MAM", 40, 9)
    earlier = kalman.fit(kalman.Auto(4), y[:, :-1])
    warm = kalman.fit(kalman.Auto(4), y, start=earlier)
    for member, start in zip(warm.fits[:2], earlier.fits, strict=False):
        alone = kalman.fit(member.specification, y, start=start)
        pd.testing.assert_frame_equal(member.params, alone.params, check_exact=True)
    cold = kalman.fit(kalman.Auto(4), y)
    np.testing.assert_allclose(warm.forecast(4).mean, cold.forecast(4).mean, 1e-2)


def test_auto_forecasts_poor_series_without_arima_or_a_second_warning():
    series = poor_series()
    with pytest.warns(ConvergenceWarning):
        fit = kalman.fit(kalman.Auto(4), list(series.values()))
    assert list(fit.status) == list(series)
    assert (fit.weights["arima"] > 0).tolist() == [True] * 2 + [False] * 5
    assert fit.to_frame()["arima"].notna().tolist() == [True] * 2 + [False] * 5
    assert np.isfinite(fit.forecast(3).var).all(axis=(1, 2)).tolist() == [True] * 5 + [False] * 2


def test_auto_leaves_regressors_to_arima_unless_it_has_no_fit():
    rng = np.random.default_rng(6)
    offers = np.stack([rng.random(40) < 0.3, np.zeros(40)])[..., None]
    y = 50 + 20 * offers[..., 0] + rng.normal(size=(2, 40))
    with pytest.warns(ConvergenceWarning, match="collinear"):
        fit = kalman.fit(kalman.Auto(), y, regressors=offers)
    assert fit.weights.to_numpy().tolist() == [[0, 0, 1], [0.5, 0.5, 0]]
    forecast = fit.forecast(2, regressors=[0, 1])
    np.testing.assert_allclose(forecast.mean[..., 0], [[50, 70], [50, 50]], atol=1.5)


def test_auto_keeps_a_long_season_when_it_has_regressors():
    rng = np.random.default_rng(7)
    offers, season = rng.normal(size=181), np.resize(rng.normal(50, 10, 53), 181)
    y = season + 3 * offers + rng.normal(0, 0.1, 181)
    forecast = kalman.fit(kalman.Auto(53), y[:175], regressors=offers).forecast(6)
    np.testing.assert_allclose(forecast.mean[:, 0], y[175:], atol=0.6)


def test_box_cox_at_zero_is_lognormal(device):
    y = simulated("MNN", 30, 2)
    forecast = kalman.fit(kalman.BoxCox(kalman.Theta(), 0), y).forecast(3)
    logs = kalman.fit(kalman.Theta(), np.log(y)).forecast(3)
    law = stats.lognorm(np.sqrt(logs.var), scale=np.exp(logs.mean))
    np.testing.assert_allclose([forecast.mean, forecast.var], law.stats(), 1e-6)
    np.testing.assert_allclose(forecast.interval(0.8), law.interval(0.8), 1e-6)
    np.testing.assert_allclose(forecast.median, law.median(), 1e-6)


@quiet
def test_box_cox_at_one_keeps_zeros_and_small_units():
    y = [poor_series()["intermittent"], 1e-20 * simulated("MNN", 30)[0]]
    fit, plain = (
        kalman.fit(spec, y) for spec in (kalman.BoxCox(kalman.Theta(), 1), kalman.Theta())
    )
    assert list(fit.status) == ["intermittent", "ok"]
    np.testing.assert_allclose(fit.forecast(2).mean, plain.forecast(2).mean, 1e-12)


def test_box_cox_chooses_guerreros_power(device):
    rng, trend = np.random.default_rng(4), np.linspace(10, 300, 50)
    y = [trend + trend**share * rng.normal(0, 0.1, 50) for share in (0.4, 0.7)]
    y = [y[0], y[1][:43], y[0] - 100]

    def variation(power, row):
        blocks = row[len(row) % 4 :].reshape(-1, 4)
        return stats.variation(blocks.std(axis=1) / blocks.mean(axis=1) ** (1 - power))

    reference = [optimize.fminbound(variation, 0, 1, (row,)) for row in y[:2]]
    fit = kalman.fit(kalman.BoxCox(kalman.Theta(4)), y)
    np.testing.assert_allclose(fit.power, [*reference, 1], atol=0.0051)
    plain = kalman.fit(kalman.Theta(4), y[2]).forecast(2)
    np.testing.assert_allclose(fit.forecast(2).mean[2], plain.mean, 1e-6)
    np.testing.assert_allclose(fit.forecast(2).var[2], plain.var, 1e-6)


@pytest.mark.parametrize(
    "specification", [kalman.ETS("M", "A", "M", 4), kalman.AutoETS(4)], ids=repr
)
def test_both_devices_fit_alike(cuda, specification):
    y = simulated("MAM", 24, 2)
    there = kalman.fit(specification, cuda.asarray(y))
    here = kalman.fit(specification, y, device="cpu")
    assert list(there.form) == list(here.form)
    np.testing.assert_allclose(there.params, here.params, 1e-4, 1e-5)
    np.testing.assert_allclose(there.se, here.se, 1e-2)
    np.testing.assert_allclose(
        there.forecast(5).var.get(), here.forecast(5, device="cpu").var, 1e-4
    )


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("specification", "families"),
    [(kalman.AutoETS(4), 1), (kalman.Auto(), 3)],
    ids=repr,
)
def test_the_requests_to_a_gpu_do_not_grow_with_the_batch(specification, families):
    y = simulated("ANN", 12, 5)
    few, many = (counts_of(partial(kalman.fit, specification, y[:size])) for size in (1, 5))
    for kind, limit in {"launches": 12, "waits": 3, "copies": 4}.items():
        assert few[kind] == many[kind] <= families * limit, kind


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kalman.ETS("A", "M"), "trend"),
        (lambda: kalman.ETS("A", "N", "A"), "period"),
        (lambda: kalman.Auto(0), "period"),
        (lambda: kalman.ETS().apply({"alpha": 0.5}, [1, 2]), "must have alpha, level"),
        (lambda: kalman.fit(kalman.Theta(), np.ones(9), regressors=np.ones(9)), "no regressors"),
        (lambda: kalman.fit(kalman.BoxCox(kalman.Theta(), 0), [1, 0, 2]), "above 0"),
        (lambda: kalman.fit(kalman.BoxCox(kalman.Theta(), -1), [1e14, 2e14]), "below 1e-10"),
        (lambda: kalman.BoxCox("log"), "not str"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
