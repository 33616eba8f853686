"""The extended and unscented filters, and the fits that use them."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from gpustat import ConvergenceWarning, DataWarning, InputError, kalman
from gpustat.kalman._gaussian.methods import approximation
from tests.kalman import pendulum as models
from tests.kalman.pendulum import FORCE, observations, pendulum, straight
from tests.oracles import nonlinear as oracle

close = partial(assert_allclose, rtol=1e-9, atol=1e-11)
TRANSFORMS = {
    "extended": oracle.linearised,
    "unscented": partial(oracle.unscented, squared_distance=3, centre_extra=0.25),
}


def expected_for(transform, y, **changes):
    p = pendulum().params | changes
    return oracle.gaussian_smoother(
        transform,
        lambda x, noise, t: np.array(models.transition(x, noise, t, p | {"force": FORCE[t]})),
        lambda x, t: np.array(models.observe(x, t, p)),
        p["variance"] * models.CORRELATION,
        *models.START.values(),
        2,
        y,
    )


@pytest.mark.parametrize("method", TRANSFORMS)
def test_ragged_series_match_the_textbook(device, method):
    y = [series[: 4 + row] for row, series in enumerate(observations(9, 12))]
    bends = np.linspace(0.1, 0.6, 9)
    filtered = kalman.filter(pendulum(bend=bends), y, method=method, cov="full")
    smoothed = kalman.smooth(pendulum(bend=bends), y, method=method, cov="full")
    for row, series in enumerate(y):
        loglik, *moments, _ = expected_for(TRANSFORMS[method], series, bend=bends[row])
        for result, (mean, cov) in zip((filtered, smoothed), moments, strict=True):
            close(result.loglik[row], loglik)
            close(result.mean[row, : len(series)], mean)
            close(result.cov[row, : len(series)], cov)
            assert np.isnan(result.mean[row, len(series) :]).all()


def test_forecasts_go_on_from_each_end(device):
    y = [series[: 5 + row] for row, series in enumerate(observations(2, 6))]
    forecast, logliks = kalman.forecast(pendulum(), y, 3), kalman.loglik(pendulum(), y)
    for row, series in enumerate(y):
        padded = np.pad(series, [(0, 3), (0, 0)], constant_values=np.nan)
        loglik, *_, (mean, cov) = expected_for(TRANSFORMS["unscented"], padded)
        close(logliks[row], loglik)
        close(forecast.mean[row], mean[-3:])
        close(forecast.var[row], cov[-3:].diagonal(axis1=1, axis2=2))


def test_own_sigma_points_are_the_scaled_transform():
    model, method = pendulum(), kalman.Unscented(alpha=0.5, beta=2, kappa=1)
    gaussian, p = approximation(model, method), model.params
    mean, cov = models.START.values()
    directions = np.pad(np.linalg.cholesky(cov).T, [(0, 0), (0, 2)])
    centre, slopes, curvatures = gaussian.observation(mean, directions, 0, [*p.values(), 0])
    shift = curvatures.sum(axis=0)
    spread = slopes.T @ slopes + gaussian.curvature_weight * curvatures.T @ curvatures
    expected = oracle.unscented(lambda x: models.observe(x, 0, p), mean, cov, 0.75, 2.75)
    close(centre[0] + shift, expected[0])
    close(spread + gaussian.shift_weight * np.outer(shift, shift), expected[1])


@pytest.mark.parametrize("method", TRANSFORMS)
@pytest.mark.parametrize("sigma", [0.3, 0])
def test_a_linear_model_gets_the_kalman_filter(method, sigma):
    y, model = observations(3, 20), pendulum(bend=0, sigma=sigma)
    for function, names in {
        kalman.filter: ("loglik", "innovations", "innovation_var", "diffuse_steps"),
        kalman.smooth: ("loglik",),
        kalman.forecast: (),
    }.items():
        ours, exact = function(model, y, method=method), function(straight(sigma=sigma), y)
        for name in ("mean", "var", *names):
            close(getattr(ours, name), getattr(exact, name))
    close(kalman.loglik(straight(), y, method=method), kalman.loglik(straight(), y))


def test_exact_observations_of_a_moving_average():
    """Rounding leaves tiny variances, and the smoother's gain magnifies them at each step."""
    y, start = np.random.default_rng(1).normal(size=(20, 60)), {"initial_cov": np.eye(2)}
    model = kalman.Nonlinear(
        transition=lambda x, noise, t, p: [0.6 * x[0] + x[1] + noise[0], 0.4 * noise[0]],
        observe=lambda x, t, p: x[0],
        obs_cov=0,
        initial_mean=[0, 0],
        **start,
    )
    arrays = {"transition": [[0.6, 1], [0, 0]], "selection": [[1], [0.4]], "design": [[1, 0]]}
    exact = kalman.smooth(kalman.StateSpace(**arrays, state_cov=1, obs_cov=0, **start), y)
    result = kalman.smooth(model, y)
    close(result.loglik, exact.loglik)
    assert_allclose(result.mean, exact.mean, 0, 1e-5)
    assert_allclose(result.var, exact.var, 0, 1e-3)


def test_a_larger_model_without_noise(device):
    model = kalman.Lorenz96(7, initial_cov=0.1)
    mean = model._moments["initial_mean"][0]
    y = mean + np.random.default_rng(2).normal(size=(2, 4, 7))
    y[1, 2, ::2] = np.nan
    functions = lambda x, noise, t: oracle.lorenz96(x), lambda x, t: x
    loglik, _, (means, covs), _ = oracle.gaussian_smoother(
        oracle.linearised, *functions, np.eye(7), mean, 0.1 * np.eye(7), 0, y[1]
    )
    result = kalman.smooth(model, y, method="extended", cov="full")
    close(result.loglik[1], loglik), close(result.mean[1], means), close(result.cov[1], covs)


def test_dated_series_resume_and_forecast_by_name():
    dates, y = pd.date_range("2020-01-01", periods=20, freq="MS"), observations(2, 12)
    model = pendulum(pd.Series(FORCE[:20], dates), bend=pd.Series({"b": 0.2, "a": 0.5}))
    frames = {name: pd.DataFrame(series, dates[:12]) for name, series in zip("ab", y, strict=True)}
    whole, plain = kalman.filter(model, frames), pendulum(bend=[0.5, 0.2])
    close(whole.loglik[["a", "b"]], kalman.loglik(plain, y))
    state = kalman.filter(model, {name: frame[:7] for name, frame in frames.items()}).state
    rest = {name: frames[name][7:] for name in "ba"}
    resumed = kalman.filter(model, rest, state=pickle.loads(pickle.dumps(state)))
    close(resumed.loglik[["a", "b"]], whole.loglik), close(resumed.mean[::-1], whole.mean[:, 7:])
    close(resumed.state.cov[::-1], whole.state.cov)
    forecast = kalman.forecast(model, rest, 2, state=state)
    close(forecast.mean[::-1], kalman.forecast(plain, y, 2).mean)
    assert forecast.to_frame().index[-1] == ("a", dates[13])
    with pytest.raises(InputError, match="inputs for 9 step"):
        kalman.forecast(model, frames, 9)


def test_a_bad_series_gets_a_status_and_harms_no_other(device):
    y = observations(3, 6)
    y[0, 1, 0] = np.inf
    model = pendulum(bend=[0.5, 0, 0.5], sigma=[0.3, 0, 0.3], variance=[0.1, 0, 0.1])
    y[1] = 1
    with pytest.warns(DataWarning):
        result = kalman.filter(model.with_params({"damping": [0.8, 0.8, 0.8]}), y)
    assert list(result.status[::2]) == ["not finite", "ok"]
    assert result.status[1] == "singular"
    assert np.isnan(result.mean[:2]).all()
    close(result.loglik[2], expected_for(TRANSFORMS["unscented"], y[2])[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: kalman.filter(pendulum(), y, method="cubature"), "method must be"),
        (lambda y: kalman.filter(straight(), y, method="cubature"), "method must be"),
        (lambda y: kalman.loglik(kalman.PoissonLevel(), y[0, :, 0]), "use kalman.particle_filter"),
        (lambda y: kalman.smooth(pendulum(), y, square_root=True), "only for linear"),
        (lambda y: kalman.loglik(pendulum(), y, method=kalman.Unscented(0)), "alpha must not"),
        (lambda y: kalman.fit(pendulum(), y, fixed=["mass"]), "no parameter 'mass'"),
        (lambda y: kalman.fit(pendulum(), y, bounds={"bend": (1, 2)}), "strictly between"),
        (lambda y: kalman.fit(kalman.ARIMA((1, 0, 0)), y[0, :, 0], fixed=["ar1"]), "Nonlinear"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(np.ones((1, 5, 2)))


fit = partial(kalman.fit, fixed=["bend"], bounds={"damping": (0, 1)})


def test_a_fit_is_the_maximum_of_the_likelihood(device):
    y, model = observations(2, 30), pendulum(bend=[0, 0.2], sigma=2, variance=1)
    result = fit(model, y)
    assert result.converged.all()
    for row, function in enumerate([straight, lambda **params: pendulum(bend=0.2, **params)]):
        family = function()

        def cost(x, row=row, family=family):
            params = {"damping": x[0], "sigma": x[1], "variance": np.exp(x[2])}
            trial = family.with_params(params) if row else straight(**params)
            return -kalman.loglik(trial, y[row, None], device="cpu")[0]

        best = minimize(cost, [0.8, 0.3, -2], options={"gtol": 1e-4})
        assert_allclose(result.loglik[row], -best.fun, rtol=0, atol=1e-6)
        assert_allclose(result.params.iloc[row], [*abs(best.x[:2]), np.exp(best.x[2])], 1e-3)


def test_a_fit_forecasts_restarts_and_tells_of_failures():
    y = dict(zip("abc", observations(3, 60), strict=True))
    result = pickle.loads(pickle.dumps(fit(pendulum(bend=0.1), y)))
    close(kalman.loglik(result.model, y), result.loglik)
    close(result.forecast(2).var, kalman.forecast(result.model, y, 2).var)
    close(result.components().mean, kalman.smooth(result.model, y).mean)
    assert (abs(result.params["damping"] - 0.8) < 4 * result.se["damping"]).all()
    y["b"] = np.full((60, 2), np.nan)
    with pytest.warns(ConvergenceWarning):
        again = fit(pendulum(bend=0.1), y, start=result)
    assert list(again.status) == ["ok", "too short", "ok"]
    assert (again.iterations < result.iterations).all()
    with pytest.warns(DataWarning):
        assert list(again.filter().status) == ["ok", "not finite", "ok"]
