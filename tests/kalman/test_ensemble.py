"""The ensemble transform filter."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import DataWarning, InputError, kalman
from gpustat.kalman._ensemble.localisation import gaspari_cohn
from tests.kalman import pendulum as models
from tests.kalman.pendulum import observations, pendulum, straight
from tests.oracles import nonlinear as oracle

close = partial(assert_allclose, rtol=1e-8, atol=1e-10)


def step(x, t):
    return 0.9 * x + 0.3 * x[..., ::-1] * x / (1 + x * x) + t / 10


def simulator_of(states, obs_cov, **options):
    arguments = {"step": lambda x, noise, t: step(x, t), "noises": 0, "initial_cov": 1} | options
    return kalman.Simulator(initial_mean=np.zeros(states), obs_cov=obs_cov, **arguments)


def assert_matches(result, row, loglik, history):
    close(result.loglik[row], loglik)
    close(result.mean[row, : len(history)], history.mean(axis=1))
    close(result.var[row, : len(history)], history.var(axis=1, ddof=1))


@pytest.mark.parametrize(
    ("members", "observed", "is_correlated"),
    [(2, 1, False), (8, 9, True), (9, 3, True), (17, 9, False), (130, 2, False)],
)
def test_it_is_the_symmetric_transform(device, members, observed, is_correlated):
    rng = np.random.default_rng(members)
    cov = np.diag(rng.uniform(0.1, 2, observed)) + 0.3 * is_correlated
    start, y = rng.normal(size=(2, members, 11)), rng.normal(size=(2, 3, observed))
    y[0, 1], y[1, 0, ::2] = np.nan, np.nan

    def observe(x, t):
        return x[..., :observed] + 0.2 * x[..., 1 : observed + 1] ** 2

    model, ragged = simulator_of(11, cov, observe=observe), [y[0], y[1, :2]]
    result = kalman.ensemble_filter(model, ragged, members=start, inflation=1.1)
    for row, series in enumerate(ragged):
        loglik, history = oracle.ensemble_filter(step, observe, cov, start[row], series, 1.1)
        assert_matches(result, row, loglik, history)
        close(result.state.members[row], step(history[-1], len(series) - 1))
    assert np.isnan(result.mean[1, 2]).all()


@pytest.mark.parametrize(("members", "period"), [(3, None), (10, np.inf)])
def test_the_local_filter_tapers_each_states_observations(device, members, period):
    rng, gaps = np.random.default_rng(3), abs(np.arange(9) - np.arange(9)[:, None])
    distances = gaps if period else np.minimum(gaps, 9 - gaps)
    weights = np.where(distances < 2.4, gaspari_cohn(distances / 1.2), 0)
    start, y = rng.normal(size=(members, 9)), rng.normal(size=(1, 2, 9))
    y[0, 1, 2:7] = np.nan
    options = {"members": start, "inflation": 1.1, "radius": 1.2, "period": period}
    result = kalman.ensemble_filter(simulator_of(9, 0.5), y, **options)
    arguments = step, lambda x, t: x, 0.5 * np.eye(9), start, y[0], 1.1, weights
    assert_matches(result, 0, *oracle.ensemble_filter(*arguments))
    close(gaspari_cohn(np.array([0, 0.5, 1, 1.5, 2])), [1, 263 / 384, 5 / 24, 19 / 1152, 0])


def test_a_traced_model_and_its_simulator_take_the_same_draws(device):
    y, p = observations(2, 5), pendulum().params

    def on_arrays(function):
        def call(x, *rest):
            *arrays, t = (a if np.ndim(a) == 0 else a.transpose(2, 0, 1) for a in (x, *rest))
            result = np.empty_like(x)
            result[..., 0], result[..., 1] = function(*arrays, t, p | {"force": models.FORCE[t]})
            return result

        return call

    functions = {"step": on_arrays(models.transition), "observe": on_arrays(models.observe)}
    stepped = kalman.Simulator(**functions, obs_cov=0.1 * models.CORRELATION, **models.START)
    expected = kalman.ensemble_filter(stepped, y, members=11, rng=4, device="cpu")
    result = kalman.ensemble_filter(pendulum(), y, members=11, rng=4)
    close(result.mean, expected.mean), close(result.state.members, expected.state.members)


@pytest.mark.parametrize("varies", [False, True])
def test_many_members_approach_the_kalman_filter(varies):
    y, model = observations(2, 15), straight()
    if varies:
        scales = np.linspace(0.2, 5, models.STEPS)[:, None, None]
        model._matrices = model._matrices._replace(obs_cov=model._matrices.obs_cov * scales)
    result, exact = kalman.ensemble_filter(model, y, members=20_000, rng=1), kalman.filter(model, y)
    assert abs((result.mean - exact.mean) / exact.var**0.5).max() < 0.06
    assert_allclose(result.var, exact.var, 0.05)
    assert_allclose(result.loglik, exact.loglik, 0, 0.15)


def test_a_vague_start_keeps_its_digits():
    rng = np.random.default_rng(5)
    start, y = 1e4 * rng.normal(size=(6, 12)), rng.normal(size=(1, 12))
    result = kalman.ensemble_filter(simulator_of(12, 1), y[None], members=start)
    basis = np.linalg.svd(start - start.mean(axis=0))[2][:5]  # The data settle all of these.
    assert_allclose(result.var[0, 0], (basis**2).sum(axis=0), 1e-6)
    assert_allclose(basis @ (result.mean - y)[0, 0], 0, 0, 1e-3)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"members": 24, "inflation": 1.02}, 0.20),
        ({"members": 8, "inflation": 1.04, "radius": 6}, 0.25),
    ],
)
def test_it_tracks_lorenz96(options, limit):
    model, rng = kalman.Lorenz96(), np.random.default_rng(6)
    truth = [model._moments["initial_mean"][0] + rng.normal(size=40)]
    for _ in range(1499):
        truth.append(oracle.lorenz96(truth[-1]))
    result = kalman.ensemble_filter(model, truth + rng.normal(size=(1, 1500, 40)), rng=1, **options)
    assert np.sqrt(((result.mean[0] - truth) ** 2).mean(axis=1))[300:].mean() < limit


def test_a_seed_gives_one_result_in_any_pieces():
    dates, y = pd.date_range("2020-01-01", periods=9), observations(40, 9)
    frames = {f"s{row}": pd.DataFrame(series, dates) for row, series in enumerate(y)}
    run = partial(kalman.ensemble_filter, pendulum(), members=9, rng=7)
    whole = run(frames)
    with gpustat.config(threads=2, memory=100_000):
        assert_array_equal(run(y).mean, whole.mean)
    state = pickle.loads(pickle.dumps(run({name: x[:4] for name, x in frames.items()}))).state
    rest = run({name: x[4:] for name, x in frames.items()}, state=state)
    assert_array_equal(rest.mean, whole.mean[:, 4:]), close(rest.loglik, whole.loglik)
    assert rest.to_frame().index[0] == ("s0", dates[4])


def test_a_bad_series_gets_a_status(device):
    y, model = observations(3, 5), pendulum(variance=[0.1, 1e-20, 0.1])
    y[0, 1, 0] = np.inf
    with pytest.warns(DataWarning):
        result = kalman.ensemble_filter(model, y, members=5, rng=1)
    assert list(result.status) == ["not finite", "singular", "ok"]
    assert np.isnan(result.mean[:2]).all()
    assert np.isfinite(result.mean[2]).all()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pendulum(), {"members": 1}, "members must be"),
        (pendulum(), {"members": np.ones((5, 3))}, "members has shape"),
        (pendulum(), {"inflation": 0}, "inflation must be"),
        (pendulum(), {"radius": -1}, "radius must be"),
        (pendulum(), {"radius": 1, "positions": [1, 2, 3]}, "positions of the states"),
        (pendulum(variance=0), {}, "positive variance"),
        (simulator_of(3, 1, observe=lambda x, t: x[..., :2]), {"radius": 1}, "cannot tell where"),
        (simulator_of(2, 1, step=lambda x, noise, t: x[0]), {}, "step returns the shape"),
        (kalman.StochasticVolatility(), {}, "use kalman.particle_filter"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(InputError, match=message):
        kalman.ensemble_filter(model, np.ones((1, 4, 2)), **options)
