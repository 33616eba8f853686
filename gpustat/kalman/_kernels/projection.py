"""Takes missing values out of observations whose errors have been made independent."""

import math

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline, kernel
from gpustat.kalman._kernels.totals import LOG_TWO_PI


@inline
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inline
def _remove(direction: Floats, vector: Floats) -> None:
    length = _dot(direction, vector)
    for i in range(len(vector)):
        vector[i] -= length * direction[i]


@kernel
def project_out(
    directions: Floats, missing: NDArray[np.bool_], vectors: Floats, logliks: Floats
) -> None:
    """Make each step's `vectors` orthogonal to the `directions` of its missing variables.

    Each such direction leaves an error of zero, which the filter takes for an observation. The
    step's entry of `logliks` gains what makes up for that, and for the change in the determinant.
    """
    basis = np.empty(directions.shape)
    for step in range(len(missing)):
        count = 0
        for variable in range(len(directions)):
            if not missing[step, variable]:
                continue
            direction = basis[count]
            for i in range(len(direction)):
                direction[i] = directions[variable, i]
            for earlier in range(count):
                _remove(basis[earlier], direction)
            length = math.sqrt(_dot(direction, direction))
            for i in range(len(direction)):
                direction[i] /= length
            for number in range(vectors.shape[1]):
                _remove(direction, vectors[step, number])
            logliks[step] += LOG_TWO_PI / 2 - math.log(length)
            count += 1
