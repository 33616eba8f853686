"""The CPU's smoother copies a state's moments from its lag. It does so only with cov="diag"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpustat import kalman
from gpustat.kalman._linear import segments
from tests.kalman.cases import RandomBatch


def lagged_batch(diffuse, varies=True, correlated=False):
    """State 1 is the lag of state 0, and state 3 is that of state 1."""
    batch = RandomBatch(4, 2, diffuse, varies, correlated)
    T, Q, c = (batch.system[key] for key in "TQc")
    lags = [1, 3]
    T[..., lags, :] = np.eye(4)[:2]
    Q[..., lags, :] = Q[..., lags] = c[..., lags] = 0
    return batch


def assert_smoothed(batch, successors=(1, 3, 0, 0), **options):
    assert batch.model._structure.successors[:4] == successors
    ragged = [y[: 14 - s % 3] for s, y in enumerate(batch.y)]
    result = kalman.smooth(batch.model, ragged, **options)
    for s, y in enumerate(ragged):
        _, means, joint = batch.condition(s, y)
        assert_allclose(result.mean[s, : len(y)], means, 1e-7, 1e-8)
        assert_allclose(result.var[s, : len(y)], np.einsum("titi->ti", joint), 1e-7, 1e-8)


@pytest.fixture(params=["whole", "segments"])
def tape(request, monkeypatch):
    if request.param == "segments":
        monkeypatch.setattr(segments, "LONGEST_TAPE", 1)


@pytest.mark.parametrize("square_root", [False, True])
@pytest.mark.parametrize(
    ("diffuse", "varies", "correlated"),
    [(0, False, False), (4, False, False), (0, True, True), (2, True, False)],
)
def test_the_general_kernels(tape, diffuse, varies, correlated, square_root):
    assert_smoothed(lagged_batch(diffuse, varies, correlated), square_root=square_root)


@pytest.mark.parametrize("diffuse", [0, 2])
def test_the_specialised_kernels(specialised, tape, diffuse):
    assert_smoothed(lagged_batch(diffuse))


@pytest.mark.parametrize(("key", "entry"), [("c", (3,)), ("Q", (3, 3)), ("T", (3, 1))])
def test_one_step_of_one_series_can_keep_a_state_from_being_a_lag(key, entry):
    batch = lagged_batch(2)
    batch.system[key][4, 6, *entry] = 0.7
    assert_smoothed(batch, successors=(1, 0, 0, 0))


def test_a_lag_that_comes_before_its_state_is_not_copied():
    batch = lagged_batch(2)
    for key, axes in {"T": (2, 3), "Q": (2, 3), "c": 2}.items():
        batch.system[key] = np.flip(batch.system[key], axes)
    assert_smoothed(batch, successors=(0, 0, 0, 0))
