"""The James-Stein filter on the CPU, a series to a lane. kernels/kalman/shrink.cu is its twin."""

from typing import Any

import numpy as np

from gpustat._backend.jit import kernel
from gpustat._backend.simd import (
    carve,
    fma,
    gather,
    inner,
    iota,
    is_set,
    part,
    select,
    splat,
    vmax,
    vmin,
)
from gpustat.kalman._kernels.cpu.arrays import load_matrix, load_row, write
from gpustat.kalman._kernels.cpu.simulation import LANES


@kernel
def shrink_lanes(
    arrays: Any, y: Any, means: Any, least_squares: Any, weights: Any, arena: Any, stop: Any
) -> None:
    """`kinds` gives each row of y its index in `solvers`, `information` and `constants`."""
    transitions, drifts, offsets, first_predictions, solvers, information, constants, kinds = arrays
    (count, steps, p), m = y.shape, means.shape[2]
    zero = splat(0.0, LANES)
    transition, drift, row = carve(arena, zero, m, m), carve(arena, zero, m), carve(arena, zero, p)
    prediction, state, difference = (
        carve(arena, zero, m),
        carve(arena, zero, m),
        carve(arena, zero, m),
    )
    values = carve(arena, zero, p)
    for first in range(0, count, LANES):
        series = vmin(iota(LANES) + first, count - 1)
        load_row(prediction, first_predictions, series, 0, 0, np.float64)
        for t in range(steps):
            if is_set(stop):
                return
            kind, distance = gather(kinds, t, series * steps), zero
            load_row(row, offsets, series, t, 0, np.float64)
            for k in range(p):
                value = gather(y, t * p + k, series * (steps * p))
                values[k] = select(value == value, value - row[k], 0.0)
            for i in range(m):
                load_row(row, solvers, kind, 0, i, np.float64)
                state[i] = inner(row, values)
                difference[i] = state[i] - prediction[i]
                write(least_squares, t * m + i, series * (steps * m), state[i])
            for i in range(m):
                load_row(part(row, 0, m), information, kind, 0, i, np.float64)
                distance = fma(difference[i], inner(difference, row), distance)
            # The estimate is the prediction or the observation alone if the other is missing.
            is_observed, constant = state[0] == state[0], gather(constants, 0, kind)
            weight = select(distance > 0.0, vmax(0.0, 1.0 - constant / distance), 1.0)
            weight = select(is_observed, weight, 0.0)
            for i in range(m):
                shrunk = select(weight < 1.0, fma(weight, difference[i], prediction[i]), state[i])
                state[i] = select(is_observed, shrunk, prediction[i])
                write(means, t * m + i, series * (steps * m), state[i])
            write(weights, t, series * steps, weight)
            if t == 0 or transitions.shape[1] > 1:
                load_matrix(transition, transitions, series, t, np.float64)
            load_row(drift, drifts, series, t, 0, np.float64)
            for i in range(m):
                prediction[i] = drift[i] + inner(transition[i], state)
