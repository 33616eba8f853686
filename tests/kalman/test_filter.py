import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import block_diag, solve_discrete_lyapunov

import gpustat
from gpustat import DataWarning, InputError, datasets, kalman
from gpustat.kalman._linear import segments
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.whitening import whitened
from gpustat.kalman._series import copying
from tests.kalman.cases import LEVEL, NAMES, TREND, RandomBatch, reference
from tests.oracles import gaussian
from tests.support import expected


def assert_batch_is_right(batch, **options):
    filtered = kalman.filter(batch.model, batch.y, cov="full", **options)
    smoothed = kalman.smooth(batch.model, batch.y, cov="full", **options)
    ahead = kalman.forecast(batch.model, batch.y, 2, **options)
    close = partial(assert_allclose, rtol=1e-7, atol=1e-8)
    for s, y in enumerate(batch.y):
        loglik, means, joint = batch.condition(s, np.vstack([y, np.full_like(y[:2], np.nan)]))
        covs, last = np.einsum("titj->tij", joint), len(y) - 1
        close([filtered.loglik[s], smoothed.loglik[s]], loglik)
        close(filtered.mean[s, -1], means[last])
        close(filtered.cov[s, -1], covs[last])
        close(filtered.state.mean[s], means[last + 1])
        close(filtered.state.cov[s], covs[last + 1])
        close(smoothed.mean[s], means[:-2])
        close(smoothed.cov[s], covs[:-2])
        Z, H, d = (batch.arrays(s, len(means))[key][-2:] for key in "ZHd")
        close(ahead.mean[s], d + np.einsum("tij,tj->ti", Z, means[-2:]))
        close(ahead.var[s], np.einsum("tii->ti", Z @ covs[-2:] @ Z.mT + H))


@pytest.mark.parametrize(
    ("states", "observed", "diffuse", "varies", "correlated"),
    [(1, 1, 0, False, False), (3, 2, 2, True, False), (4, 3, 4, True, True)],
)
def test_random_batches_against_the_joint_distribution(
    device, states, observed, diffuse, varies, correlated
):
    assert_batch_is_right(RandomBatch(states, observed, diffuse, varies, correlated))


@pytest.mark.parametrize("shape", [(2, 1, 0, False, False), (4, 3, 4, True, True)])
def test_specialised_kernels_against_the_joint_distribution(specialised, shape):
    assert_batch_is_right(RandomBatch(*shape))


@pytest.mark.parametrize(
    ("diffuse", "varies", "gaps"), [(0, False, False), (2, False, True), (3, True, True)]
)
def test_many_correlated_errors_with_one_covariance(diffuse, varies, gaps):
    batch = RandomBatch(3, 9, diffuse, varies, True, series=3, steps=8)
    batch.system["H"][:] = obs_cov = batch.system["H"][0, 0]
    arrays = {NAMES[key]: a if varies else a[:, 0] for key, a in batch.system.items()}
    start = {"initial_mean": batch.mean, "initial_cov": batch.cov, "diffuse": batch.mask}
    batch.model = kalman.StateSpace(**arrays | {"obs_cov": obs_cov}, **start)
    batch.y = batch.y if gaps else np.nan_to_num(batch.y)
    batch.y[0, 2] = batch.y[1, 0] = np.nan
    with begin(batch.model, batch.y, "cpu") as (plan, _):
        assert whitened(plan)[0].structure.states == 3
    assert_batch_is_right(batch, device="cpu")
    logliks = [batch.condition(s, y)[0] for s, y in enumerate(batch.y)]
    assert_allclose(kalman.loglik(batch.model, batch.y, device="cpu"), logliks)


@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
@pytest.mark.parametrize("nugget", [1, 1e-9])
def test_many_correlated_errors_keep_the_statuses(nugget):
    design, y = np.eye(2)[np.arange(10) % 2], np.random.default_rng(1).normal(size=(3, 6, 10))
    y = 1 + y * nugget**0.5
    y[1, :, ::2] = np.nan  # Nothing then tells of the first state.
    errors = nugget * np.eye(10) + 0.5
    model = kalman.StateSpace(
        transition=np.eye(2), design=design, state_cov=np.eye(2), obs_cov=errors
    )
    for value, status in (1, "ok"), (np.inf, "not finite"):
        y[2, 3, 4] = value
        smoothed, filtered = kalman.smooth(model, y), kalman.filter(model, y)
        assert list(smoothed.status) == ["ok", "undetermined", status]
        assert_allclose(smoothed.loglik, filtered.loglik, 1e-5)


def test_a_large_model(device, is_simulated):
    shape = (33, 5) if is_simulated else (128, 100)
    assert_batch_is_right(RandomBatch(*shape, 3, True, True, series=2, steps=4))


@pytest.mark.parametrize("states", [5, 33])
def test_square_roots_of_any_size(real_device, states):
    assert_batch_is_right(RandomBatch(states, 2, 2, True, True, 5, 6), square_root=True)


def test_a_long_series_is_smoothed_in_segments(device, monkeypatch):
    monkeypatch.setattr(segments, "LONGEST_TAPE", 1)
    assert_batch_is_right(RandomBatch(3, 2, 2, True, False))


def test_series_of_different_lengths(device):
    batch = RandomBatch(3, 2, 2, True, False)
    ragged = [y[: 14 - s % 5] for s, y in enumerate(batch.y)]
    filtered, smoothed = kalman.filter(batch.model, ragged), kalman.smooth(batch.model, ragged)
    ahead = kalman.forecast(batch.model, ragged, 2)
    for s, y in enumerate(ragged):
        loglik, means, _ = batch.condition(s, np.vstack([y, np.full((2, 2), np.nan)]))
        Z, d = (batch.arrays(s, len(means))[key][-2:] for key in "Zd")
        assert_allclose(filtered.loglik[s], loglik)
        assert_allclose(filtered.state.mean[s], means[-2])
        assert_allclose(smoothed.mean[s, : len(y)], means[:-2])
        assert_allclose(ahead.mean[s], d + np.einsum("tij,tj->ti", Z, means[-2:]))
        assert np.isnan([filtered.mean[s, len(y) :], smoothed.var[s, len(y) :]]).all()


@pytest.mark.parametrize(
    "second",
    [
        np.array([4, 0, 5], np.int8),
        np.array([[4.0, 9], [0, 9], [5, 9]])[:, :1],
        np.array([4, 0, 5], object),
        np.ma.masked_array([4, 0, 5, 9], [0, 0, 0, 1]),
        [4, 0, 5, None],
    ],
    ids=["integers", "a column", "objects", "masked", "a list"],
)
@pytest.mark.parametrize("length", [2, 1000])
def test_series_of_different_lengths_may_be_of_different_types(second, length):
    model, first = kalman.StateSpace(**LEVEL), np.arange(float(length))
    separately = kalman.loglik(model, first), kalman.loglik(model, [4, 0, 5])
    assert_allclose(kalman.loglik(model, [first, second]), separately, 1e-12)


def test_a_stationary_start_beside_a_diffuse_one(device):
    ar, rng = np.array([[0.5, 0.3], [1, 0]]), np.random.default_rng(0)
    system = {"T": block_diag(1, ar), "Z": [[1, 1, 0]], "Q": np.diag([0.1, 2, 0]), "H": [[0.5]]}
    system |= {"c": [0, 3, 0], "d": [0]}
    mask, y = np.array([True, False, False]), rng.normal(size=(20, 1))
    model = kalman.StateSpace(**{NAMES[key]: system[key] for key in system}, diffuse=mask)
    cov = block_diag(0, solve_discrete_lyapunov(ar, np.diag([2, 0])))
    arrays = [np.array([value] * 20) for value in system.values()]
    loglik, means, _ = gaussian.condition(y, *arrays, np.array([0, 15, 15]), cov, mask)
    result = kalman.smooth(model, y[:, 0])
    assert_allclose(result.loglik, loglik)
    assert_allclose(result.mean, means)


def test_innovations_are_standardised():
    model = kalman.StateSpace(**TREND)
    result = kalman.filter(model, kalman.simulate(model, 50, series=400, rng=1).y)
    assert np.isnan(result.innovations[:, :2]).all()
    assert (result.diffuse_steps == 2).all()
    innovations = result.innovations[:, 2:, 0]
    assert stats.kstest(innovations.ravel(), "norm").pvalue > 0.001
    assert abs(np.mean(innovations[:, 1:] * innovations[:, :-1])) < 0.03


def test_float32(device, specialised):
    arguments, y = datasets.trend_series(21, 200)
    for diffuse in False, True:
        model = kalman.StateSpace(**arguments, diffuse=diffuse)
        single, double = (
            kalman.smooth(model, y.astype("f4"), dtype="float32"),
            kalman.smooth(model, y),
        )
        assert single.mean.dtype == single.var.dtype == np.float32
        assert_allclose(single.loglik, double.loglik, 1e-5)
        assert_allclose(single.mean, double.mean, 1e-5, 1e-4)
        assert_allclose(single.var, double.var, 1e-4)


def test_the_smoother_stays_right_where_later_data_swamp_the_filter(device):
    """With time reversed a smooth trend is the same model, so the start mirrors the end."""
    smooth_trend = TREND | {"state_cov": np.diag([0, 1])}
    y = np.random.default_rng(0).normal(size=(3, 40))
    wide = np.array([1, 1e10, 1e8])[:, None, None] * np.eye(2)
    result = kalman.smooth(kalman.StateSpace(**smooth_trend, initial_cov=wide), y)
    assert_allclose(result.var[1:, :, 0], result.var[1:, ::-1, 0], 1e-7)
    gap = np.concatenate([y[0], np.full(600, np.nan), y[1]])
    variances = kalman.smooth(kalman.StateSpace(**smooth_trend), gap).var[:, 0]
    assert_allclose(variances, variances[::-1], 1e-9)


def test_a_moving_average_that_is_not_invertible_with_a_diffuse_start():
    """Given the start, its shocks follow from y by an explosive recursion."""
    shift, y = np.eye(2, k=-1), np.random.default_rng(0).normal(size=80)
    model = kalman.StateSpace(
        transition=shift, design=[[1, 2]], state_cov=np.diag([1, 0]), obs_cov=0
    )
    arrays = [np.array([a] * 80) for a in (shift, [[1, 2]], np.diag([1, 0]), [[0]], [0, 0], [0])]
    _, means, _ = gaussian.condition(y[:, None], *arrays, np.zeros(2), np.eye(2), np.ones(2, bool))
    assert_allclose(kalman.smooth(model, y).mean, means, atol=1e-9)


def test_a_forecast_can_be_known_where_the_states_are_not():
    twins = kalman.StateSpace(
        transition=np.eye(2), design=[[1, 1]], state_cov=0 * np.eye(2), obs_cov=4
    )
    with pytest.warns(DataWarning, match="do not determine"):
        ahead = kalman.forecast(twins, [1.0, 2, 6, 7])
    assert_allclose([ahead.mean, ahead.var], [[[4]], [[4 + 4 / 4]]])


def test_an_exactly_observed_random_walk_has_the_likelihood_of_its_steps(device):
    y = np.random.default_rng(0).normal(size=30).cumsum()
    result = kalman.filter(kalman.StateSpace(**LEVEL | {"state_cov": 2, "obs_cov": 0}), y)
    assert_allclose(result.loglik, -0.5 * (np.log(4 * np.pi) + np.diff(y) ** 2 / 2).sum())
    assert_allclose(result.prediction_errors[:, 0], np.diff(y, prepend=np.nan))
    assert_allclose(result.innovation_var[1:], 2)
    assert_allclose(result.var, 0)


def test_a_start_that_is_determined_late(device):
    model, y, _ = reference("ukdrivers_bsm")
    y = y[:, :70].copy()
    y[0, [2, 14, 26, 38]] = np.nan
    system = {k: np.array(v, float) for k, v in expected("kalman/ukdrivers_bsm")["system"].items()}
    system["Q"] = system["R"] @ system["Q"] @ system["R"].T
    arrays = {key: [system[key]] * 70 for key in NAMES}
    wanted = gaussian.condition(
        y[0], **arrays, mean=system["a1"], cov=system["P1"], diffuse=np.ones(13, bool)
    )
    result = kalman.filter(model, y)
    assert result.diffuse_steps[0] == 51
    assert_allclose(result.loglik[0], wanted[0], 1e-9)
    assert_allclose(result.mean[0, -1], wanted[1][-1], atol=1e-9)


@pytest.mark.parametrize("cut", [1, 9, 13])
def test_resuming_equals_filtering_it_all(device, cut):
    batch = RandomBatch(4, 3, 4, True, True)
    whole = kalman.filter(batch.model, batch.y)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # One step is too few.
        state = pickle.loads(pickle.dumps(kalman.filter(batch.model, batch.y[:, :cut]).state))
    rest = kalman.filter(batch.model, batch.y[:, cut:], state=state)
    assert_allclose(rest.loglik, whole.loglik)
    assert_allclose(rest.mean, whole.mean[:, cut:])
    assert_allclose(rest.innovations, whole.innovations[:, cut:])
    assert_array_equal(rest.diffuse_steps, whole.diffuse_steps)
    ahead = kalman.forecast(batch.model, batch.y[:, cut:], 2, state=state)
    assert_allclose(ahead.var, kalman.forecast(batch.model, batch.y, 2).var)


def test_a_state_resumes_in_the_other_form_but_not_in_another_batch():
    model, y = kalman.StateSpace(**LEVEL), datasets.nile().to_numpy()
    for root in False, True:
        state = kalman.filter(model, y[:50], square_root=root).state
        rest = kalman.filter(model, y[50:], state=state, square_root=not root)
        assert_allclose(rest.loglik, -632.5456251156737)
    with pytest.raises(InputError, match="state is for 1 series"):
        kalman.loglik(model, [y, y], state=state)


def test_large_arrays_are_used_in_place_and_small_ones_copied(monkeypatch):
    transition, y = np.ones((3, 5, 1, 1)), np.arange(15.0).reshape(3, 5)
    copied = kalman.StateSpace(**LEVEL | {"transition": transition})
    before = kalman.loglik(copied, y)
    monkeypatch.setattr(copying, "MAX_COPIED", 8)
    in_place = kalman.StateSpace(**LEVEL | {"transition": transition})
    transition[:] = 0.5
    assert_array_equal(kalman.loglik(copied, y), before)
    changed = kalman.StateSpace(**LEVEL | {"transition": transition.copy()})
    assert_array_equal(kalman.loglik(in_place, y), kalman.loglik(changed, y))


def test_an_array_used_in_place_is_checked_again_when_it_changes(monkeypatch):
    monkeypatch.setattr(copying, "MAX_COPIED", 8)
    noise, y = np.ones((2, 1, 1)), np.arange(6.0).reshape(2, 3)
    model = kalman.StateSpace(**LEVEL | {"state_cov": noise})
    before = kalman.loglik(model, y)
    noise[1] = -1
    with pytest.raises(InputError, match=r"state_cov\[1\] is not a covariance"):
        kalman.loglik(model, y)
    noise[1] = 1
    assert_array_equal(kalman.loglik(model, y), before)


@pytest.mark.parametrize(
    ("index", "following"),
    [
        (
            pd.date_range("2020-01-31", periods=4, freq="ME"),
            pd.to_datetime(["2020-05-31", "2020-06-30"]),
        ),
        (
            pd.period_range("2020Q1", periods=4, freq="Q"),
            pd.period_range("2021Q1", periods=2, freq="Q"),
        ),
        (pd.Index([1990, 1995, 2000, 2005]), [2010, 2015]),
        (pd.Index([3, 5, 6, 9]), [1, 2]),
        (pd.Index(list("abcd")), [1, 2]),
    ],
)
def test_a_forecast_carries_regular_times_on(index, following):
    ahead = kalman.forecast(kalman.StateSpace(**LEVEL), pd.Series([1.0, 2, 4, 3], index), 2)
    table = ahead.to_frame(0.9)
    assert list(table.index) == list(following)
    assert_allclose(table["high"], stats.norm.ppf(0.95, table["mean"], table["var"] ** 0.5))


def test_bad_series_get_a_status_and_do_not_touch_their_neighbours(device):
    y = np.tile(datasets.nile().to_numpy(float), (5, 1))
    y[1], y[2, 50] = np.nan, np.inf
    noise = np.array([1, 1, 1, 0, 1.0])[:, None, None]
    model = kalman.StateSpace(**LEVEL | {"state_cov": 1469.1 * noise, "obs_cov": 15099 * noise})
    with pytest.warns(DataWarning, match="1 of 5 series") as caught:
        result = kalman.filter(model, y)
    assert len(caught) == 1
    assert result.status.tolist() == ["ok", "undetermined", "not finite", "singular", "ok"]
    assert np.isnan(result.loglik[1:4]).all()
    assert np.isnan(result.mean[1:4]).all()
    assert_array_equal(result.mean[4], kalman.filter(kalman.StateSpace(**LEVEL), y[0]).mean)


def test_lost_precision_is_flagged_not_returned(device):
    with pytest.warns(DataWarning, match="lost to rounding"):
        assert np.isnan(
            kalman.filter(kalman.StateSpace(**LEVEL, initial_cov=1e22), datasets.nile()).loglik
        )


def test_chunks_do_not_change_a_bit(device):
    arguments, y = datasets.trend_series(203, 50)
    model, untouched = kalman.StateSpace(**arguments), y.copy()
    usual = kalman.loglik(model, y)
    with gpustat.config(threads=3, memory=60_000):
        assert_array_equal(kalman.loglik(model, np.asfortranarray(y)), usual)
    assert_array_equal(y, untouched)


def test_shapes_and_labels_follow_the_input():
    model, nile = kalman.StateSpace(**LEVEL), datasets.nile()
    alone = kalman.filter(model, nile)
    assert (np.shape(alone.loglik), alone.mean.shape, alone.cov) == ((), (100, 1), None)
    assert alone.to_frame().loc[1871].to_dict() == pytest.approx({"mean_0": 1120, "var_0": 15099})
    frame = pd.DataFrame({"flow": nile, "gaps": nile.astype("Int64").mask(nile < 700)})
    both = pickle.loads(pickle.dumps(kalman.filter(model, frame)))
    assert kalman.loglik(model, frame)["flow"] == both.loglik["flow"] == alone.loglik
    assert both.to_frame().loc["flow"].equals(alone.to_frame())
    assert "gaps" in repr(both)
    assert kalman.loglik(model, np.empty((0, 5))).shape == (0,)


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"transition": [1.0]}, [1], "must be a matrix"),
        ({"design": [[1, 0]]}, [1], r"design has shape \(1, 2\), but must be \(1, 1\)"),
        ({"state_cov": [[[1]], [[-1]]]}, [1], r"state_cov\[1\] is not a covariance"),
        ({"design": [[1], [1]], "obs_cov": [[1, 2], [2, 1]]}, [1], "obs_cov is not a covariance"),
        ({"design": [[1], [1]], "obs_cov": [[1, 0.5], [0, 1]]}, [1], "symmetric"),
        ({"obs_cov": np.nan}, [1], "obs_cov is nan"),
        ({"obs_cov": np.ones((3, 1, 1)), "state_cov": np.ones((2, 1, 1))}, [1], "3 series"),
        ({"obs_cov": np.ones((3, 1, 1))}, np.ones((2, 3)), "for 3 series, but y has 2"),
        ({"obs_cov": np.ones((1, 1, 1, 1))}, [1, 2], "1 steps, but 2 are needed"),
        ({"initial_cov": np.ones((1, 2, 1, 1))}, [1], "no time axis"),
        ({"diffuse": False}, [1], "no stationary start"),
        ({"diffuse": [0]}, [1], "bools"),
        ({"transition": np.eye(513)}, [1], "limits"),
        ({}, np.ones((2, 3, 2)), "y has shape"),
        ({}, [], "at least one"),
        ({}, [[1, 2], [[3, 4]]], r"y\[1\] has shape"),
        ({}, [np.ones(2), np.ones(0)], r"y\[1\] has shape \(0,\)"),
        ({}, [np.ones(2), np.ones(3), np.ones(())], r"y\[2\] has shape \(\)"),
        ({}, [np.ones(2), np.ones((3, 1, 1))], r"y\[1\] has shape"),
        ({}, [np.ones(2), np.ones(3, complex)], "real numbers"),
        ({}, [[1, 2], 3], "rectangular"),
        (TREND | {"transition": [[0.5, 1], [0, 1]], "diffuse": [False, True]}, [1], "depends on"),
    ],
)
def test_bad_input(changes, y, message):
    with pytest.raises(InputError, match=message):
        kalman.loglik(kalman.StateSpace(**LEVEL | changes), y)
