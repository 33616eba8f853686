"""The Gaussian and ensemble filters ask no more of a GPU for more series or steps."""

from functools import partial

import pytest

from gpustat import kalman
from tests.kalman.pendulum import observations, pendulum
from tests.kalman.test_ledger import counts_of

FIT = partial(kalman.fit, fixed=["bend"], bounds={"damping": (0, 1)})


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("function", "launches", "waits"),
    [
        (kalman.loglik, 2, 2),
        (kalman.filter, 2, 2),
        (kalman.smooth, 2, 2),
        (FIT, 8, 2),
        (partial(kalman.ensemble_filter, members=4, rng=1), 10, 2),
        (partial(kalman.ensemble_filter, members=4, radius=1, rng=1), 10, 2),
    ],
)
def test_a_call_keeps_to_its_limits_at_two_sizes(function, launches, waits):
    data = observations(1, 20), observations(2, 30)
    few, many = (counts_of(partial(function, pendulum(), y)) for y in data)
    assert few["launches"] == many["launches"] <= launches
    assert few["waits"] == many["waits"] <= waits
