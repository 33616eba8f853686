import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import DataWarning, InputError, datasets, kalman
from tests.oracles import gaussian
from tests.support import case, expected

LEVEL = {"transition": 1, "design": 1, "state_cov": 1469.1, "obs_cov": 15099}
NAMES = {
    "T": "transition",
    "Z": "design",
    "Q": "state_cov",
    "H": "obs_cov",
    "c": "state_intercept",
    "d": "obs_intercept",
}


def reference(name, scale=1.0):
    answers = expected(f"kalman/{name}")
    system = {key: np.array(value, float) for key, value in answers["system"].items()}
    system |= {key: system[key][None] for key in answers["time_varying"]}
    system |= {key: system[key] * scale**2 for key in ("Q", "H", "P1")}
    model = kalman.StateSpace(
        **{argument: system[key] for key, argument in NAMES.items()},
        selection=system["R"],
        initial_mean=system["a1"],
        initial_cov=system["P1"],
        diffuse=system["P1inf"].diagonal() > 0,
    )
    y = pd.read_csv(case(f"kalman/{name}") / "data.csv")[answers["y_columns"]].to_numpy()
    return model, scale * y[None], answers


@pytest.mark.parametrize(
    "name",
    [
        "nile_local_level",
        "nile_gaps",
        "ukdrivers_bsm",
        "births_daily_trig",
        "airline_sarima",
        "airquality_multivariate",
        "longley_illcond",
        "mcycle_irregular",
        "tvp_regression",
    ],
)
def test_reference_cases(device, name):
    model, y, answers = reference(name)
    result = kalman.filter(model, y, cov="full")
    mean, var = (np.array(answers[f"filtered_{part}"], float) for part in ("mean", "var"))
    assert_array_equal(np.isnan(result.mean[0]), np.isnan(mean))
    assert result.loglik[0] == pytest.approx(answers["loglik_kfas"], rel=1e-9)
    assert result.diffuse_steps[0] == answers["n_diffuse_steps"]
    settled = slice(40 if name == "births_daily_trig" else 0, None)  # Until then, nearly collinear.
    floor = 1e-9 * answers["var_floor"]
    assert_allclose(
        result.mean[0, settled], mean[settled], 1e-9, 1e-9 * np.nanmax(np.abs(mean[-1]))
    )
    assert_allclose(result.var[0, settled], var[settled], 1e-9, floor)
    assert_allclose(
        result.cov[0, -1], answers["filtered_cov_last"], 1e-8, floor + 1e-12 * var[-1].max()
    )


@pytest.mark.parametrize("name", ["nile_gaps", "ukdrivers_bsm", "births_daily_trig"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_likelihood_in_any_units(device, name, scale):
    model, y, answers = reference(name, scale)
    informative = np.isfinite(y).sum() - answers["n_diffuse_steps"]
    loglik = kalman.loglik(model, y)[0] + informative * np.log(scale)
    assert loglik == pytest.approx(answers["loglik_kfas"], rel=1e-9)


def random_covariance(rng, *shape):
    root = rng.normal(size=(*shape, shape[-1] + 2))
    return root @ root.mT / shape[-1]


@pytest.mark.parametrize(
    ("states", "observed", "diffuse", "varies", "correlated"),
    [
        (1, 1, 0, False, False),
        (3, 2, 2, True, False),
        (4, 3, 4, False, True),
        (26, 2, 0, True, True),
    ],
)
def test_random_batches_against_the_joint_distribution(
    device, states, observed, diffuse, varies, correlated
):
    rng, series, steps = np.random.default_rng(states), 11, 14
    ahead = (series, steps + 2) if varies else (series,)
    system = {
        "T": rng.normal(size=(*ahead, states, states)) * 0.8 / states**0.5,
        "Z": rng.normal(size=(*ahead, observed, states)),
        "Q": random_covariance(rng, *ahead, states),
        "H": random_covariance(rng, *ahead, observed) * (1 if correlated else np.eye(observed)),
        "c": rng.normal(size=(*ahead, states)),
        "d": rng.normal(size=(*ahead, observed)),
    }
    mean, cov = rng.normal(size=(series, states)), random_covariance(rng, series, states)
    mask, y = np.arange(states)[::-1] < diffuse, rng.normal(size=(series, steps, observed))
    y[rng.random(y.shape) < 0.2] = np.nan
    arguments = {NAMES[key]: value for key, value in system.items()}
    model = kalman.StateSpace(**arguments, initial_mean=mean, initial_cov=cov, diffuse=mask)
    result = kalman.filter(model, y, cov="full")
    for s in range(series):
        own = {key: value[s] if varies else [value[s]] * steps for key, value in system.items()}
        loglik, last_mean, last_cov = gaussian.condition(
            y[s], **own, mean=mean[s], cov=cov[s], diffuse=mask
        )
        assert_allclose(result.loglik[s], loglik, 1e-8)
        assert_allclose(result.mean[s, -1], last_mean, 1e-7, 1e-8)
        assert_allclose(result.cov[s, -1], last_cov, 1e-7, 1e-8)


def test_an_exactly_observed_random_walk_has_the_likelihood_of_its_steps(device):
    y = np.random.default_rng(0).normal(size=30).cumsum()
    result = kalman.filter(kalman.StateSpace(**LEVEL | {"state_cov": 2, "obs_cov": 0}), y)
    assert_allclose(result.loglik, -0.5 * (np.log(4 * np.pi) + np.diff(y) ** 2 / 2).sum())
    assert_allclose(result.innovations[:, 0], np.diff(y, prepend=np.nan))
    assert_allclose(result.innovation_var[1:], 2)
    assert_allclose(result.var, 0)


def test_a_start_that_is_determined_late(device):
    model, y, _ = reference("ukdrivers_bsm")
    y = y[:, :70].copy()
    y[0, [2, 14, 26, 38]] = np.nan
    system = {k: np.array(v, float) for k, v in expected("kalman/ukdrivers_bsm")["system"].items()}
    system["Q"] = system["R"] @ system["Q"] @ system["R"].T
    own = {key: [system[key]] * 70 for key in NAMES}
    wanted = gaussian.condition(
        y[0], **own, mean=system["a1"], cov=system["P1"], diffuse=np.ones(13, bool)
    )
    result = kalman.filter(model, y)
    assert result.diffuse_steps[0] == 51
    assert_allclose(result.loglik[0], wanted[0], 1e-9)
    assert_allclose(result.mean[0, -1], wanted[1], atol=1e-9)


def test_resuming_equals_filtering_it_all(device):
    arguments, y = datasets.trend_series(5, 60)
    whole = kalman.filter(kalman.StateSpace(**arguments), y)
    first = kalman.filter(kalman.StateSpace(**arguments), y[:, :45])
    later = arguments | {"initial_mean": first.state.mean, "initial_cov": first.state.cov}
    second = kalman.filter(kalman.StateSpace(**later), y[:, 45:])
    assert_allclose(first.loglik + second.loglik, whole.loglik)
    assert_allclose(second.mean, whole.mean[:, 45:])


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
    huge_start = kalman.StateSpace(**LEVEL, initial_cov=1e22), datasets.nile()
    for model, y in (reference("collinear_illcond")[:2], huge_start):
        with pytest.warns(DataWarning, match="lost to rounding"):
            assert np.isnan(kalman.loglik(model, y))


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
        ({"obs_cov": np.ones((1, 1, 1, 1))}, [1, 2], "1 steps, but y has 2"),
        ({"initial_cov": np.ones((1, 2, 1, 1))}, [1], "no time axis"),
        ({"diffuse": False}, [1], "need an initial_cov"),
        ({"diffuse": [0]}, [1], "bools"),
        ({"transition": np.eye(65)}, [1], "limits"),
        ({}, np.ones((2, 3, 2)), "y has shape"),
        ({}, [], "at least one"),
        ({}, [[1, 2], [3]], "rectangular"),
    ],
)
def test_bad_input(changes, y, message):
    with pytest.raises(InputError, match=message):
        kalman.loglik(kalman.StateSpace(**LEVEL | changes), y)
