"""The derivatives of traced programs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpustat._backend import trace
from gpustat._backend.trace.derivatives import dependencies, directional_derivative
from gpustat._backend.trace.operations import OPERATIONS, in_numpy, operand_count


def derivative_of(function, size):
    program = trace.record(function, size)
    return trace.record(lambda x, dx: directional_derivative(program, [x], [dx]), size, size)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_matches_central_differences(operation):
    def function(x):
        operands = [x[0] > x[1], x[1], x[2]] if operation == "where" else x
        return [in_numpy(operation)(*operands[: operand_count(operation)])]

    points, direction = np.random.default_rng(1).uniform(-3, 3, (40, 3)), np.array([1, -2, 0.5])
    program = trace.record(function, 3)
    (up,), (down,) = (program(points + step * direction) for step in (1e-6, -1e-6))
    value, slope = derivative_of(function, 3)(points, direction)
    is_defined = np.isfinite(value)
    assert is_defined.sum() > 5
    assert_allclose(slope[is_defined], ((up - down) / 2e-6)[is_defined], 1e-6, 1e-8)


def test_a_cusp_does_no_harm_along_other_directions():
    derivative = derivative_of(lambda x: [np.sqrt(np.maximum(x[0], 0)) + x[0] ** 2.5 + x[1]], 2)
    assert derivative([0, 1], [0, 3])[1] == 3


def test_dependencies():
    program = trace.record(lambda x, p: [x[2] * np.exp(x[0]), p[1] + 1, x[1]], 3, 2)
    assert dependencies(program) == [[0, 2], [], [1]]
