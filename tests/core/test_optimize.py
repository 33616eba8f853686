"""The optimiser on functions whose maxima are known."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize, rosen

from gpustat._backend.arrays import to_host
from gpustat._backend.cuda import Kernel
from gpustat._backend.device import use
from gpustat._backend.jit import kernel
from gpustat._core import optimize
from gpustat._core.optimize import Coordinate, Optima, Plan, Space

REFUSED = 7


@kernel
def toy(search, centres):
    """A random walk's log-density with quartic tails. The first parameter cannot be negative."""
    count = optimize.advance(search)
    while count:
        for request in range(count):
            centre, value, previous = centres[search.problems[request]], 0.0, 0.0
            for i in range(len(centre)):
                x = search.points[i, request]
                search.reports[i, request] = x if i else x * x
                error = search.reports[i, request] - centre[i]
                value -= 8 * (error - previous) ** 2 + error**4
                previous = error
            if search.purposes[request] == optimize.CHECK:
                value = REFUSED * np.isnan(centre[0])
            search.values[request] = value
        count = optimize.advance(search)


def toy_space(size):
    coordinates = [Coordinate(bound=0, parameter=0), *[Coordinate()] * size][:size]
    return Space(coordinates, [np.full((1, size), 0.5), np.linspace([-1] * size, [2] * size, 11)])


def search_toy(plan, centres, **arrays):
    with use(None) as device:
        arrays = {name: device.put(array) for name, array in arrays.items()}
        search = plan.search(device, len(centres), lanes=4, **arrays)
        if device.is_gpu:
            source = str(Path(__file__).with_name("optimize_toy.cu"))
            arguments = *search.arguments, device.put(centres), plan.width
            Kernel(source, "toy", macros=plan.macros).launch(
                *search.geometry, *arguments, shared_bytes=search.shared_bytes
            )
        else:
            toy(search.arguments, centres)
        return Optima._make(map(to_host, search.optima))


def drive(plan, function, count=1, **arrays):
    def evaluate(requests):
        values = function(requests.points.T)
        requests.values[:] = np.where(requests.purposes == optimize.CHECK, 0, values)
        requests.reports[:, : plan.width] = requests.points

    return plan.drive(evaluate, count, **arrays)


@pytest.mark.parametrize("size", [2, 16])
def test_maxima_and_standard_errors(device, size):
    centres = np.random.default_rng(1).uniform(0.2, 2, (11 if size == 2 else 2, size))
    optima = search_toy(Plan([toy_space(size)], size), centres)
    assert (optima.status == optimize.CONVERGED).all()
    np.testing.assert_allclose(optima.reported, centres, atol=1e-5)
    np.testing.assert_allclose(optima.value, 0, atol=1e-9)
    walk = np.sqrt(np.arange(1, size + 1) / 16)
    np.testing.assert_allclose(optima.se, np.broadcast_to(walk, centres.shape), rtol=1e-3)


def test_bounds_kinds_and_refusals_in_one_launch(device):
    centres = np.array([[-0.5, 1], [1, 0.5], [np.nan, 0], [1, 1], [0.5, 0.5]])
    plan = Plan([toy_space(size) for size in range(3)], 2)
    optima = search_toy(plan, centres, kinds=np.array([2, 1, 2, -1, 0], np.int32))
    assert optima.status.tolist() == [0, 0, REFUSED, optimize.SKIPPED, 0]
    assert optima.reported[0, 0] == 0
    assert np.isnan(optima.se[0]).tolist() == [True, False]
    shorter = minimize(lambda e: 8 * e[0] ** 2 + e[0] ** 4 + 8 * (0.5 + e[0]) ** 2 + 0.5**4, [0])
    np.testing.assert_allclose(optima.value[[1, 4]], [-shorter.fun, -2.125], atol=1e-8)
    assert np.isnan(optima.value[2:4]).all()


def test_an_answer_does_not_depend_on_the_batch(device):
    centres, plan = np.random.default_rng(2).normal(size=(70, 2)), Plan([toy_space(2)], 2)
    for whole, alone in zip(search_toy(plan, centres), search_toy(plan, centres[-1:]), strict=True):
        np.testing.assert_array_equal(whole[-1:], alone)


def test_a_warm_start_spares_the_others(device):
    centres, plan = np.random.default_rng(3).uniform(0.2, 2, (3, 2)), Plan([toy_space(2)], 2)
    cold = search_toy(plan, centres)
    points = np.where([[True], [True], [False]], cold.point, np.nan)
    warm = search_toy(plan, centres, warm=points)
    np.testing.assert_allclose(warm.reported, centres, atol=1e-5)
    assert (warm.evaluations[:2] < cold.evaluations[:2] / 2).all()
    assert warm.evaluations[2] == cold.evaluations[2]


@pytest.mark.parametrize("size", [2, 8])
def test_rosenbrock_from_the_host(size):
    optima = drive(
        Plan([Space([Coordinate()] * size, [np.zeros((1, size))])], size), lambda x: -rosen(x)
    )
    assert optima.status == optimize.CONVERGED
    np.testing.assert_allclose(optima.reported, 1, atol=1e-3)


def two_peaks(x):
    return np.logaddexp(-((x[0] + 3) ** 2), 1 - (x[0] - 3) ** 2)


def test_the_highest_of_the_starts_basins_wins():
    own = np.array([[[np.nan], [5.0]], [[np.nan], [np.nan]]])
    optima = drive(Plan([Space([Coordinate()], [[[-3.1]]])], 1), two_peaks, 2, own_starts=own)
    np.testing.assert_allclose(optima.reported[:, 0], [3, -3], atol=1e-4)


@pytest.mark.parametrize(("hopeless", "maximum"), [(15, -3), (np.inf, 3)])
def test_a_start_far_below_the_best_maximum_is_followed_only_if_asked(hopeless, maximum):
    plan = Plan([Space([Coordinate()], [[[-3.1]], [[9.0]]])], 1, hopeless=hopeless)
    np.testing.assert_allclose(drive(plan, two_peaks).reported, maximum, atol=1e-4)


def test_a_saddle_is_left_and_a_flat_direction_has_no_error():
    plan = Plan([Space([Coordinate()] * 2, [np.zeros((1, 2))])], 2)
    optima = drive(plan, lambda x: -((x[0] ** 2 - 1) ** 2))
    np.testing.assert_allclose(np.abs(optima.reported[0, 0]), 1, atol=1e-4)
    np.testing.assert_allclose(optima.se[0], [8**-0.5, np.nan], rtol=1e-3)


def test_no_maximum_is_not_converged():
    plan = Plan([Space([Coordinate()], [[[0.0]]])], 1)
    assert drive(plan, lambda x: x[0]).status == optimize.NOT_CONVERGED
    nowhere = drive(plan, lambda x: x[0] * np.nan)
    assert nowhere.status == optimize.NOT_CONVERGED
    assert np.isnan(nowhere.value)
