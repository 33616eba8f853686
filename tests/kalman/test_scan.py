"""The scan over time gives the answers of the sequential kernels, or leaves the job to them."""

from functools import partial

import numpy as np
import pytest

import gpustat
from gpustat import datasets, kalman
from gpustat.kalman._fitting.specification import Estimated
from gpustat.kalman._linear import plan as plans
from gpustat.kalman._linear import scan
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.smoothing import smooth_states
from gpustat.kalman._series.regressors import as_regressors
from tests.kalman.test_ledger import counts_of

STEPS = 403
TREND = {"transition": [[1.0, 1.0], [0.0, 1.0]], "design": [[1.0, 0.0]]}

# The noise takes two steps to reach the observations, which have no error.
DELAYED = kalman.StateSpace(
    transition=0.9 * np.eye(3) + np.eye(3, k=1),
    design=np.eye(1, 3),
    state_cov=np.diag([0.0, 0.0, 1.0]),
    obs_cov=0.0,
)


def trend(state_cov=(0.3, 0.01), obs_cov=1.0, **options):
    return kalman.StateSpace(**TREND, state_cov=np.diag(state_cov), obs_cov=obs_cov, **options)


def varying(rng):
    """A level and a fixed regression coefficient, which no filter forgets. All arrays vary."""
    design, noise = np.ones((1, STEPS, 1, 2)), np.zeros((2, STEPS, 2, 2))
    design[..., 1], noise[..., 0, 0] = rng.normal(size=(STEPS, 1)), rng.random((2, STEPS))
    return kalman.StateSpace(
        transition=np.eye(2) * [rng.uniform(0.8, 1), 1] + np.zeros((1, STEPS, 2, 2)),
        design=design,
        state_cov=noise,
        obs_cov=rng.uniform(0.5, 1, (1, STEPS, 1, 1)),
        state_intercept=rng.normal(size=(1, STEPS, 2)) * [1, 0],
        obs_intercept=rng.normal(size=(2, STEPS, 1)),
    )


def correlated(rng):
    arguments, _ = datasets.trend_series(2, 1, 4, 2)
    return kalman.StateSpace(**arguments | {"obs_cov": [[1.0, 0.6], [0.6, 2.0]]})


MODELS = {
    "diffuse trend": lambda rng: trend(),
    "no observation error": lambda rng: trend(obs_cov=0.0),
    "varying": varying,
    "correlated errors": correlated,
    "arima": lambda rng: kalman.ARIMA((1, 1, 1)).model({"ar1": 0.6, "ma1": -0.9, "sigma2": 2.0}),
    "airline": lambda rng: kalman.ARIMA((0, 1, 1), (0, 1, 1, 4)).model(
        {"ma1": -0.4, "sma1": -0.6, "sigma2": 2.0}
    ),
}


def data(model, rng):
    y = rng.normal(size=(2, STEPS, model.observed)).cumsum(axis=1)
    y[rng.random(y.shape) < 0.1] = y[0, 100:130] = np.nan  # The gap covers a whole segment.
    return y


def answers(model, y):
    filtered, smoothed = kalman.filter(model, y, cov="full"), kalman.smooth(model, y, cov="full")
    results = [getattr(r, name) for r in (filtered, smoothed) for name in ("loglik", "mean", "cov")]
    results += [filtered.innovations, filtered.diffuse_steps, filtered.state.mean]
    return [*results, filtered.state.cov, kalman.loglik(model, y)]


def assert_alike(scanned, expected):
    for first, second in zip(scanned, expected, strict=True):
        np.testing.assert_allclose(first, second, 1e-9, 1e-10)


@pytest.fixture
def scanned(monkeypatch):
    """Call a function with the scan switched on, and also count the sequential passes it took."""

    def call(function, *arguments):
        passes, run = [], plans.FilterPlan.run
        with monkeypatch.context() as patch:
            patch.setattr(scan, "is_faster", lambda plan: not plan.structure.square_root)
            patch.setattr(plans.FilterPlan, "run", lambda *a, **k: passes.append(run(*a, **k)))
            return function(*arguments), len(passes)

    return call


@pytest.mark.parametrize("name", MODELS)
def test_the_scan_equals_the_sequential_kernels(name, scanned):
    model = MODELS[name](rng := np.random.default_rng(1))
    results, passes = scanned(answers, model, y := data(model, rng))
    assert_alike(results, answers(model, y))
    assert passes == 0


@pytest.mark.parametrize("name", ["diffuse trend", "varying", "arima"])
def test_a_gpu_scans_as_the_cpu_filters(name, scanned, cuda):
    model = MODELS[name](rng := np.random.default_rng(2))
    results, passes = scanned(answers, model, y := data(model, rng))
    with gpustat.config(device="cpu"):
        assert_alike(results, answers(model, y))
    assert passes == 0


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_scan_does_not_depend_on_units(unit, scanned):
    model = trend(np.multiply((0.3, 0.01), unit**2), unit**2)
    y = data(model, np.random.default_rng(3))[0, :, 0]
    result, passes = scanned(kalman.smooth, model, unit * y)
    assert_alike([result.mean / unit], [kalman.smooth(trend(), y).mean])
    assert passes == 0


def test_a_scan_resumes_a_state_and_can_be_resumed(scanned):
    model, y = trend(), data(trend(), np.random.default_rng(4))

    def in_three_parts():
        first = kalman.filter(model, y[:, :1])
        second = kalman.filter(model, y[:, 1:300], state=first.state)
        return kalman.filter(model, y[:, 300:], state=second.state)

    with pytest.warns(Warning, match="diffuse start"):
        last, whole = scanned(in_three_parts)[0], kalman.filter(model, y)
    assert_alike([last.loglik, last.mean], [whole.loglik, whole.mean[:, 300:]])


def test_series_of_different_lengths_and_chosen_components(scanned):
    y = data(trend(), np.random.default_rng(5))[..., 0]
    model = Estimated(
        kalman.Structural("level", 3), np.ones((2, 3)), np.arange(2), as_regressors(None)
    )
    components = partial(smooth_states, model, [y[0], y[1, :250]], ["seasonal"], None)
    (result, passes), expected = scanned(components), components()
    assert_alike([result.mean, result.var], [expected.mean, expected.var])
    assert passes == 0


@pytest.mark.parametrize(
    ("model", "missing"),
    [
        (trend(), slice(60)),  # The head does not determine the start.
        (DELAYED, slice(0)),  # An element would have to divide by 0.
        (trend((0.0, 0.0)), slice(0)),  # Later data shrink the head's variances too far.
    ],
)
def test_what_a_scan_cannot_do_is_done_in_order(model, missing, scanned):
    y = np.random.default_rng(6).normal(size=STEPS).cumsum()
    y[missing] = np.nan
    results, passes = scanned(answers, model, y)
    assert_alike(results, answers(model, y))
    assert passes > 0


def test_a_fault_in_one_segment_is_reported_as_ever(scanned):
    y = data(trend(), np.random.default_rng(7))
    y[1, 200] = np.inf
    with pytest.warns(Warning, match="infinity"):
        result, _ = scanned(kalman.smooth, trend(), y)
    assert result.status.tolist() == ["ok", "not finite"]


@pytest.mark.parametrize(
    ("series", "steps", "options", "is_scanned"),
    [
        (1, 10**6, {}, True),
        (1, 5000, {}, False),
        (500, 10**5, {}, False),
        (1, 10**6, {"square_root": True}, False),
    ],
)
def test_only_a_few_long_series_are_scanned(series, steps, options, is_scanned):
    y = np.broadcast_to(0.0, (series, steps))
    with gpustat.config(threads=4), begin(trend(), y, "cpu", **options) as (plan, _):
        assert scan.is_faster(plan) == is_scanned


@pytest.mark.usefixtures("simulator")
def test_a_gpu_is_asked_as_often_whatever_the_length(scanned):
    y = np.random.default_rng(8).normal(size=4 * STEPS)
    model = trend()
    short, long = (
        scanned(counts_of, partial(kalman.smooth, model, y[:steps]))[0] for steps in (STEPS, None)
    )
    for kind, limit in {"launches": 14, "waits": 8}.items():
        assert short[kind] == long[kind] <= limit, kind
