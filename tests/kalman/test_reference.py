"""The ten cases whose answers were computed to 200 digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import DataWarning, kalman
from tests.kalman.cases import reference

CASES = [
    "nile_local_level",
    "nile_gaps",
    "ukdrivers_bsm",
    "births_daily_trig",
    "airline_sarima",
    "airquality_multivariate",
    "longley_illcond",
    "mcycle_irregular",
    "tvp_regression",
]


def assert_moments(result, answers, kind, tolerance, first=0):
    """A mean is compared on the scale of its size or its deviation, whichever is larger."""
    mean, var = (np.array(answers[f"{kind}_{part}"], float) for part in ("mean", "var"))
    assert_array_equal(np.isnan(result.mean[0]), np.isnan(mean))
    assert result.loglik[0] == pytest.approx(answers["loglik_kfas"], rel=tolerance)
    var_scale = var + answers["var_floor"]
    mean_scale = np.maximum(np.abs(mean), np.sqrt(var_scale))
    for actual, wanted, scale in (result.mean, mean, mean_scale), (result.var, var, var_scale):
        assert_allclose((actual[0] / scale)[first:], (wanted / scale)[first:], 0, tolerance)
    t, key = (-1, "filtered_cov_last") if kind == "filtered" else (0, "smoothed_cov_first")
    scale = np.sqrt(np.outer(var_scale[t], var_scale[t]))
    assert_allclose(result.cov[0, t] / scale, answers[key] / scale, 0, tolerance)


def assert_case(name, tolerance, **options):
    model, y, answers = reference(name)
    filtered = kalman.filter(model, y, cov="full", **options)
    settled = 40 if name == "births_daily_trig" else 0  # Until then, nearly collinear.
    assert_moments(filtered, answers, "filtered", tolerance, settled)
    assert filtered.diffuse_steps[0] == answers["n_diffuse_steps"]
    assert_moments(kalman.smooth(model, y, cov="full", **options), answers, "smoothed", tolerance)
    if answers["horizon"]:
        ahead = kalman.forecast(model, y, answers["horizon"], **options)
        assert_allclose(ahead.mean[0], answers["forecast_mean"], tolerance)
        assert_allclose(ahead.var[0], np.diagonal(answers["forecast_cov"], 0, 1, 2), tolerance)


@pytest.mark.parametrize("name", CASES)
def test_default_settings(device, name):
    assert_case(name, 1e-9)


@pytest.mark.parametrize("name", ["ukdrivers_bsm", "births_daily_trig"])
def test_specialised_kernels(specialised, name):
    assert_case(name, 1e-9)


@pytest.mark.parametrize("name", CASES)
def test_square_root_form(real_device, name):
    assert_case(name, 1e-9, square_root=True)


def test_square_root_form_in_the_diffuse_phase(cuda):
    assert_case("airquality_multivariate", 1e-9, square_root=True)


def test_collinear_sensors_need_square_roots_and_say_so(device):
    model, y, _ = reference("collinear_illcond")
    with pytest.warns(DataWarning, match="square_root=True"):
        result = kalman.smooth(model, y)
    assert result.status[0] == "singular"
    assert np.isnan([result.mean, result.var]).all()
    assert_case("collinear_illcond", 1e-5, square_root=True)


@pytest.mark.parametrize("name", ["nile_gaps", "ukdrivers_bsm", "births_daily_trig"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_any_units(device, name, scale):
    model, y, answers = reference(name, scale)
    result, informative = kalman.smooth(model, y), np.isfinite(y).sum() - answers["n_diffuse_steps"]
    loglik = result.loglik[0] + informative * np.log(scale)
    assert loglik == pytest.approx(answers["loglik_kfas"], rel=1e-9)
    assert_allclose(result.var[0] / scale**2, answers["smoothed_var"], 1e-9)
