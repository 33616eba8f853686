import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import gpustat
from gpustat import ConvergenceWarning, DataWarning, InputError, datasets, kalman
from gpustat._backend import batch
from gpustat.kalman import ARIMA, Custom, Harmonics, Structural, matrix
from gpustat.kalman._fitting import task
from tests.kalman.cases import reference
from tests.oracles import gaussian

AIRLINE = ARIMA((0, 1, 1), seasonal=(0, 1, 1, 12))


def drifting_regression(system):
    def build(var_obs, var_intercept, var_slope):
        noise = matrix([[var_intercept, 0], [0, var_slope]])
        fixed = {"transition": np.eye(2), "design": [system["Z"]]}
        return fixed | {"state_cov": noise, "obs_cov": matrix([[var_obs]])}

    names = "var_obs", "var_intercept", "var_slope"
    return Custom(build, dict.fromkeys(names, 1), variances=names)


def spline(system):
    gaps = np.array(system["T"])[None, :, 0, 1]

    def build(var_obs, q):
        q = q[:, None]
        noise = matrix([[q * gaps**3 / 3, q * gaps**2 / 2], [q * gaps**2 / 2, q * gaps]])
        fixed = {"transition": matrix([[1, gaps], [0, 1]]), "design": [[1, 0]]}
        return fixed | {"state_cov": noise, "obs_cov": matrix([[var_obs]])}

    return Custom(build, {"var_obs": 1, "q": 1}, variances=["var_obs", "q"])


def three_levels(_):
    def build(**p):
        errors = matrix([[p[f"H{max(i, j)}{min(i, j)}"] for j in "123"] for i in "123"])
        noise = matrix([[p[f"Q{i}{i}"] * (i == j) for j in "123"] for i in "123"])
        return {"transition": np.eye(3), "design": np.eye(3), "state_cov": noise, "obs_cov": errors}

    variances = [f"{kind}{i}{i}" for kind in "HQ" for i in "123"]
    start = dict.fromkeys(variances, 1) | dict.fromkeys(["H21", "H31", "H32"], 0)
    return Custom(build, start, variances=variances, observed=3)


SPECIFICATIONS = {
    "nile_local_level": lambda _: Structural(),
    "nile_gaps": lambda _: Structural(),
    "ukdrivers_bsm": lambda _: Structural("linear", seasonal=12),
    "airline_sarima": lambda _: AIRLINE,
    "tvp_regression": drifting_regression,
    "mcycle_irregular": spline,
    "airquality_multivariate": three_levels,
}


def assert_stored_maximum(name, scales):
    _, y, answers = reference(name)
    fit = kalman.fit(SPECIFICATIONS[name](answers["system"]), y * scales[:, None, None])
    wanted, loglik = answers["mle"], answers["mle"]["cross_check"]["loglik_kfas_convention"]
    assert fit.converged.all()
    assert_allclose(fit.loglik + fit.observations * np.log(scales), loglik, 0, 1e-5)
    assert_allclose(fit.aic, 2 * len(wanted["params"]) - 2 * fit.loglik)
    for key, value in wanted["params"].items():
        units, se = 1 if "ma1" in key else scales**2, wanted["se_observed_information"][key]
        assert_allclose(fit.params[key] / units, value, 0, 1e-3 * (se or 0))
        assert_allclose(fit.se[key] / units, se or np.nan, 1e-3)


@pytest.mark.parametrize("name", SPECIFICATIONS)
def test_stored_maxima_in_any_units(real_device, name):
    assert_stored_maximum(name, np.array([1, 1e-9, 1e9]))


@pytest.mark.parametrize("name", ["nile_gaps", "airline_sarima", "mcycle_irregular"])
def test_stored_maxima_through_the_cuda_kernels(cuda, name):
    assert_stored_maximum(name, np.array([1.0]))


@pytest.mark.parametrize(
    ("name", "specification"),
    [
        ("airline_sarima", AIRLINE),
        ("births_daily_trig", Structural(seasonal=[Harmonics(7), Harmonics(365.25, 2)])),
    ],
)
def test_specifications_build_the_reference_models(name, specification):
    _, y, answers = reference(name)
    params = answers["params"]
    params |= {f"var_seasonal_{period}": params.get("var_seasonal") for period in (7, 365.25)}
    ahead = kalman.forecast(specification.model(params), y, answers["horizon"])
    assert_allclose(ahead.mean[0], answers["forecast_mean"], 1e-9)
    assert_allclose(ahead.var[0], np.array(answers["forecast_cov"])[:, 0], 1e-9)


def simulated(specification, params, steps, series, regressors=None):
    model = specification.model(params, regressors=regressors)
    return kalman.simulate(model, steps, series=series, rng=1).y[..., 0]


def test_seasonal_arma_with_regressors_and_gaps_against_a_plain_optimiser():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(83, 2)) * [1, 1e5], columns=["a", "b"])
    truth = {"ar1": 0.5, "ar2": -0.3, "ma1": 0.4, "sar1": 0.5, "mean": 9, "a": 2, "b": 1e-5}
    specification = ARIMA((2, 0, 1), (1, 0, 0, 4))
    y = simulated(specification, truth | {"sigma2": 2}, 80, 1, x)[0]
    y[[0, 17, 18, 50]] = np.nan
    fit = kalman.fit(specification, y, regressors=x[:80])

    def deviance(p):
        ar = np.convolve([1, -p[0], -p[1]], [1, 0, 0, 0, -p[3]])
        return -gaussian.arma_loglik(y - p[4] - x.to_numpy()[:80] @ p[5:7], ar, [1, p[2]], p[7])

    estimates, se = fit.params.to_numpy()[0], fit.se.to_numpy()[0]
    assert fit.loglik == pytest.approx(-deviance(estimates), abs=1e-8)
    better = optimize.minimize(lambda z: deviance(estimates + z * se / 10), np.ones(8), tol=1e-3)
    assert -better.fun < fit.loglik + 1e-7
    future = fit.forecast(3, regressors=x[80:][["b", "a"]])
    assert_allclose(future.mean, kalman.fit(specification, y, regressors=x).forecast(3).mean)
    assert_allclose(fit.components().mean[1:17, 0], (y - x.to_numpy()[:80] @ estimates[5:7])[1:17])
    with pytest.raises(InputError, match="future values"):
        fit.forecast(3)


def test_gaps_and_drift_agree_between_the_differenced_and_the_whole_state(device):
    specification = ARIMA((1, 1, 1), mean=True)
    x = np.random.default_rng(0).normal(size=(3, 60, 1))
    y = simulated(
        specification, {"ar1": 0.6, "ma1": 0.3, "mean": 1, "x1": 2, "sigma2": 1}, 60, 3, x
    )
    y[1, :5] = y[2, [7, 30]] = np.nan
    fit = kalman.fit(specification, y, regressors=x)
    assert fit.converged.all()
    assert_allclose(fit.loglik, kalman.loglik(fit.model, y), 1e-10)
    for s, first in (0, 0), (1, 5):
        p = fit.params.iloc[s]
        w = np.diff((y[s] - p.x1 * x[s, :, 0])[first:]) - p["mean"]
        assert_allclose(fit.loglik[s], gaussian.arma_loglik(w, [1, -p.ar1], [1, p.ma1], p.sigma2))


def test_a_regression_with_a_constant_level_is_least_squares():
    _, y, answers = reference("longley_illcond")
    x = np.array(answers["system"]["Z"])[:, 0, 1:]
    fit = kalman.fit(Structural("constant"), y, regressors=x)
    assert_allclose(fit.params.iloc[0, 0], answers["params"]["var_obs"], 1e-4)
    assert_allclose(fit.params.iloc[0, 1:], answers["smoothed_mean"][0][1:], 1e-9)
    assert_allclose(fit.se.iloc[0, 1:], np.sqrt(answers["smoothed_var"][0][1:]), 1e-4)


def test_a_random_walk_has_closed_forms():
    y = np.random.default_rng(0).normal(size=(2, 30)).cumsum(axis=1)
    fit, variance = kalman.fit(ARIMA((0, 1, 0)), y), (np.diff(y) ** 2).mean(axis=1)
    assert_allclose(fit.params["sigma2"], variance)
    assert_allclose(fit.se["sigma2"], variance * (2 / 29) ** 0.5)
    assert_allclose(fit.bic, np.log(29) - 2 * fit.loglik)
    assert_allclose(fit.forecast(3).var[..., 0], np.outer(variance, [1, 2, 3]))


@pytest.mark.parametrize(
    ("specification", "truth"),
    [
        (ARIMA((1, 1, 1)), {"ar1": 0.6, "ma1": 0.3, "sigma2": 2}),
        (
            ARIMA((2, 0, 2), mean=False),
            {"ar1": 1.2, "ar2": -0.7, "ma1": 0.5, "ma2": 0.4, "sigma2": 1},
        ),
        (Structural(), {"var_obs": 2, "var_level": 1}),
    ],
    ids=repr,
)
def test_intervals_cover_and_no_maximum_is_below_the_truth(specification, truth):
    y = simulated(specification, truth, 400, 300)
    fit = kalman.fit(specification, y)
    assert fit.converged.all()
    assert (fit.loglik >= kalman.loglik(fit.specification.model(truth), y)).all()
    covered = ((fit.params - pd.Series(truth)).abs() < 1.96 * fit.se).mean()
    assert covered.between(0.9, 0.99).all()


def test_a_cycle_is_found():
    truth = {"var_obs": 0.5, "var_level": 0.01, "var_cycle": 0.3, "cycle_damping": 0.95}
    periods, specification = np.array([5.5, 11, 30]), Structural(cycle=True)
    fit = kalman.fit(
        specification, simulated(specification, truth | {"cycle_period": periods}, 600, 3)
    )
    assert fit.converged.all()
    assert (abs(fit.params["cycle_period"] - periods) < 3 * fit.se["cycle_period"]).all()


def autoregression(phi, variance):
    arguments = {"transition": matrix([[phi]]), "state_cov": matrix([[variance]])}
    return arguments | {"design": 1, "obs_cov": 0, "diffuse": False}


def test_steps_to_and_past_a_unit_root_are_survived():
    y = np.random.default_rng(0).normal(size=(6, 200)).cumsum(axis=1) + np.arange(6)[:, None] * 300
    built_in = kalman.fit(ARIMA((1, 0, 0), mean=False), y)
    unbounded = kalman.fit(
        Custom(autoregression, {"phi": 0.5, "variance": 1}, variances=["variance"]), y
    )
    assert 0.9999997 < built_in.params["ar1"].max() < 1
    assert_allclose(unbounded.loglik, built_in.loglik, 0, 1e-5)
    for s, (phi, variance) in enumerate(built_in.params.to_numpy()):
        errors = np.append(y[s, 0] * (1 - phi**2) ** 0.5, y[s, 1:] - phi * y[s, :-1])
        deviance = (
            200 * np.log(2 * np.pi * variance) - np.log(1 - phi**2) + errors @ errors / variance
        )
        assert built_in.loglik[s] == pytest.approx(-deviance / 2, abs=1e-6)


def test_bounds_hold_and_build_can_know_the_series():
    def build(phi, variance, series):
        return autoregression(phi, variance) | {"obs_intercept": matrix([100.0 * series])}

    y = simulated(ARIMA((1, 0, 0)), {"ar1": [0.9, 0.2], "mean": [0, 100], "sigma2": 1}, 300, 2)
    start = {"phi": [0.1, 0.3], "variance": 5}
    fit = kalman.fit(Custom(build, start, bounds={"phi": (0, 0.5), "variance": (0, None)}), y)
    assert fit.converged.all()
    assert (fit.params["phi"][0], np.isnan(fit.se["phi"][0])) == (0.5, True)
    assert fit.forecast(50).mean[:, -1, 0] == pytest.approx([0, 100])


def test_build_gets_numpy_arrays_when_the_data_are_on_a_gpu(cuda):
    def build(log_variance, angle, series):
        assert type(log_variance) is type(angle) is type(series) is np.ndarray
        arguments = autoregression(np.tanh(angle), np.exp(log_variance))
        return arguments | {"obs_intercept": matrix([np.array([0.0, 5.0])[series]])}

    y = simulated(ARIMA((1, 0, 0)), {"ar1": [0.7, -0.3], "mean": [0, 5], "sigma2": 2}, 60, 2)
    fit = kalman.fit(Custom(build, {"log_variance": 0, "angle": 0}), cuda.asarray(y))
    assert fit.device == "cuda:0"
    assert fit.converged.all()
    ahead = fit.forecast().mean.get()
    for s, mean in enumerate([0, 5]):

        def deviance(p, w=y[s] - mean):
            return -gaussian.arma_loglik(w, [1, -np.tanh(p[1])], [1], np.exp(p[0]))

        best = optimize.minimize(deviance, [0, 0])
        assert_allclose(fit.params.iloc[s], best.x, atol=1e-4)
        assert_allclose(fit.loglik[s], -best.fun, atol=1e-6)
        assert_allclose(ahead[s], mean + np.tanh(best.x[1]) * (y[s, -1] - mean), atol=1e-3)


def test_a_fitted_model_follows_the_names_after_its_arrays_are_on_the_device(device):
    variances = {"var_obs": [1, 4, 0.2], "var_level": [0.5, 0.1, 3]}
    frame = pd.DataFrame(simulated(Structural(), variances, 30, 3).T, columns=list("abc"))
    fit = kalman.fit(Structural(), frame, device="cpu")
    model = fit.model
    for names in map(list, ["abc", "cab", "cb", "abc"]):
        result = kalman.smooth(model, frame[names])
        assert model._resident._entries
        for s, name in enumerate(names):
            var_obs, var_level = fit.params.loc[name]
            system = [[1]], [[1]], [[var_level]], [[var_obs]], [0], [0]
            loglik, means, _ = gaussian.condition(
                frame[[name]].to_numpy(),
                *(np.array([array] * 30, float) for array in system),
                *(np.zeros(1), np.eye(1), np.ones(1, bool)),
            )
            assert_allclose(result.loglik[name], loglik)
            assert_allclose(result.mean[s], means)


def test_overdifferenced_noise_has_its_root_on_the_circle_and_no_further():
    fit = kalman.fit(ARIMA((0, 1, 1)), np.random.default_rng(0).normal(size=(40, 100)))
    assert fit.converged.all()
    assert fit.params["ma1"].between(-1, -0.7).all()
    assert (fit.params["ma1"] < -0.9999).mean() > 0.4  # The known pile-up is 0.66.


@pytest.mark.parametrize(
    "specification", [AIRLINE, Structural("linear", 12), ARIMA((1, 0, 0))], ids=repr
)
def test_hopeless_series_say_why_and_leave_the_others_alone(specification):
    good = np.log(datasets.airline().to_numpy())
    y = [
        good,
        good * np.nan,
        good * 0 + 0.1,
        good * 0,
        good[:3],
        np.append(good[1:], np.inf),
        good[:20],
    ]
    with pytest.warns(ConvergenceWarning, match="2 of 7 series") as caught:
        fit = kalman.fit(specification, y)
    assert len(caught) == 1
    assert fit.status.tolist() == [
        "ok",
        "too short",
        "exact",
        "exact",
        "too short",
        "not finite",
        "ok",
    ]
    assert fit.params[1:6].isna().all(axis=None)
    assert_allclose(fit.params[:1], kalman.fit(specification, good).params, 1e-5)
    with pytest.warns(DataWarning, match="no fit"):
        ahead = fit.forecast(2)
    assert_array_equal(
        np.isfinite(ahead.mean).all(axis=(1, 2)), np.isin(fit.status, ["ok", "exact"])
    )
    assert_allclose(ahead.interval().high[2:4, :, 0], [[0.1, 0.1], [0, 0]], atol=1e-12)


def test_a_model_that_fits_exactly_wins_the_choice():
    y = [np.arange(20) * 1.25 + 1000, np.full(20, 3)]
    with pytest.warns(ConvergenceWarning, match="without error"):
        chosen = kalman.fit([Structural(), Structural("linear")], y)
    assert chosen.choice.tolist() == [1, 0]
    assert_allclose(chosen.forecast(2).mean[..., 0], [[1025, 1026.25], [3, 3]])


@pytest.mark.parametrize(
    "specification", [ARIMA((1, 1, 0)), ARIMA((1, 0, 0)), Structural("constant")]
)
def test_a_constant_regressor_is_collinear(specification):
    x = np.column_stack([np.ones(16), *np.random.default_rng(0).normal(size=(5, 16))])
    with pytest.warns(ConvergenceWarning, match="apart"):
        assert (
            kalman.fit(specification, datasets.nile().to_numpy()[:16], regressors=x).status
            == "collinear"
        )


def test_an_early_stop_is_not_called_converged():
    def build(var_obs):  # The likelihood still rises where this turns negative.
        return {"transition": 1, "design": 1, "state_cov": 1, "obs_cov": matrix([[var_obs]])}

    with pytest.warns(ConvergenceWarning, match="stopped short"):
        assert not kalman.fit(Custom(build, {"var_obs": 1}), np.arange(30.0)).converged


def test_chunks_threads_and_a_large_offset_change_nothing(monkeypatch):
    y = simulated(Structural(), {"var_obs": 1, "var_level": 0.3}, 80, 50)
    usual = kalman.fit(Structural(), y)
    assert_allclose(kalman.fit(Structural(), y + 1e9).loglik, usual.loglik, 0, 1e-4)
    monkeypatch.setattr(batch, "LONGEST_CHUNK", 1)
    with gpustat.config(threads=2):
        assert_allclose(kalman.fit(Structural(), y[::-1]).params[::-1], usual.params, 1e-9)


def test_a_search_that_the_host_drives_is_the_same_in_blocks(monkeypatch):
    def build(phi, variance, series):
        seen.add(len(np.unique(series)))
        phi = np.array([float(value) for value in phi])  # This cannot be traced.
        return autoregression(phi, variance) | {"obs_intercept": matrix([100.0 * series])}

    seen, truth = set(), {"ar1": 0.5, "mean": 100 * np.arange(5), "sigma2": 1}
    y = simulated(ARIMA((1, 0, 0)), truth, 60, 5)
    monkeypatch.setattr(task, "HOST_BLOCK", 2)
    fit = kalman.fit(Custom(build, {"phi": 0.1, "variance": 1}, variances=["variance"]), y)
    centred = kalman.fit(ARIMA((1, 0, 0), mean=False), y - truth["mean"][:, None])
    assert_allclose(fit.loglik, centred.loglik, 0, 1e-6)
    assert max(seen) == 2


def test_the_choice_is_right_and_free_of_units(device, is_simulated):
    candidates = [ARIMA((1, 0, 0)), Structural(), ARIMA((0, 2, 0))]
    truths = {"ar1": -0.5, "mean": 3, "sigma2": 1}, {"var_obs": 1, "var_level": 1}, {"sigma2": 1}
    each = 1 if is_simulated else 10
    y = np.vstack([simulated(*pair, 150, each) for pair in zip(candidates, truths, strict=True)])[
        ::-1
    ]
    chosen = kalman.fit(candidates, y)
    assert_array_equal(chosen.choice, np.repeat([2, 1, 0], each))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        small = kalman.fit(candidates, y * 1e-9)
    assert_allclose(small.aicc.diff(axis=1), chosen.aicc.diff(axis=1), 0, 1e-2)
    ahead = chosen.forecast(2)
    for s in (0, len(y) - 1):
        assert_allclose(ahead.mean[s], chosen.fits[chosen.choice[s]].forecast(2).mean[s])
    assert chosen.to_frame()["specification"].tolist() == [
        repr(candidates[n]) for n in chosen.choice
    ]


def test_a_choice_for_no_series_is_empty():
    chosen = kalman.fit([Structural(), ARIMA((1, 0, 0))], np.empty((0, 30)))
    assert chosen.forecast(2).mean.shape == (0, 2, 1)
    assert chosen.to_frame().empty


def test_equal_differencing_compares_plain_aicc():
    chosen = kalman.fit([ARIMA((0, 1, 0)), ARIMA((1, 1, 1))], datasets.nile())
    wanted = [
        -2 * fit.loglik + 2 * k + 2 * k * (k + 1) / (98 - k)
        for fit, k in zip(chosen.fits, (1, 3), strict=True)
    ]
    assert_allclose(chosen.aicc.iloc[0], wanted)
    assert chosen.choice == 1


def test_labels_components_and_plots():
    passengers = np.log(datasets.airline())
    frame = pd.DataFrame({"$all$": passengers, "late": passengers["1953":]})
    fit = pickle.loads(pickle.dumps(kalman.fit(Structural("linear", 12), frame)))
    assert list(fit.params.index) == list(fit.aic.index) == ["$all$", "late"]
    assert "2 converged" in repr(fit)
    assert fit.forecast(2).to_frame().loc["late"].index[-1] == pd.Timestamp("1961-02-01")
    parts = fit.components().to_frame().loc["$all$"]
    assert list(parts)[:3] == ["mean_level", "mean_slope", "mean_seasonal"]
    assert_allclose(parts["mean_level"] + parts["mean_seasonal"], passengers, atol=0.05)
    assert_allclose(parts["var_seasonal"], fit.smooth().var[0, :, 2])
    axes = fit.plot("late", steps=6)
    assert [ax.get_ylabel() for ax in axes] == ["late", "level", "slope", "seasonal"]
    assert_allclose(axes[0].lines[1].get_ydata(), fit.forecast(6).mean[1, :, 0])
    assert fit.smooth().plot("late", states=["slope"])[0].get_ylabel() == "slope"
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ARIMA((1, 1)), "order must be"),
        (lambda: ARIMA((1, -1, 0)), "an order"),
        (lambda: ARIMA((0, 0, 0), (0, 1, 1, 1)), "period"),
        (lambda: ARIMA((0, 1, 1), (0, 1, 1, 365)), "limits"),
        (lambda: Structural("cubic"), "trend must be"),
        (lambda: Structural(seasonal=[4, 12]), "overlap"),
        (lambda: Structural(seasonal=Harmonics(7, 4)), "harmonics"),
        (lambda: Structural(seasonal="12"), "period"),
        (lambda: Structural(cycle=(9, 3)), "cycle"),
        (lambda: Structural().model({"var_obs": 1}), "var_level"),
        (lambda: Custom(dict, {"a": 0}, variances=["a"]), "strictly between"),
        (lambda: Custom(dict, {"a": 1}, bounds={"b": (0, 1)}), "not among"),
        (
            lambda: kalman.fit(Custom(lambda a: {"a": a}, {"a": 1}), [1, 2]),
            "StateSpace's arguments",
        ),
        (lambda: kalman.fit([1, 2, 3], Structural()), "and then y"),
        (lambda: kalman.fit([], [1, 2, 3]), "and then y"),
        (lambda: kalman.fit([ARIMA(), kalman.ETS("A", "N", "N")], [1, 2, 3]), "cross_validate"),
        (lambda: kalman.fit([kalman.Auto(12), ARIMA()], [1, 2, 3]), "cross_validate"),
        (lambda: kalman.fit(Structural(), [1, 2, 3], regressors=[1, 2]), "2 time steps"),
        (lambda: kalman.fit(Structural(), [1, 2], regressors=[1, np.nan]), "finite"),
        (lambda: kalman.fit(ARIMA(), [1, 2], regressors=pd.Series([1, 2], name="mean")), "taken"),
        (lambda: kalman.fit(ARIMA(), datasets.nile(), regressors=datasets.nile()[1:]), "for 1871"),
        (lambda: matrix([[1, 2], [3]]), "rows of one length"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
