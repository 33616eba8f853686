"""Draws from a model on the CPU, a series to a lane. kernels/kalman/simulate.cu is its twin."""

from typing import Any

import numpy as np

from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, assign, carve, fma, inner, iota, is_set, splat, sqrt, vmin
from gpustat._core.normals import normal_pair
from gpustat.kalman._kernels.cpu.arrays import load_matrix, load_row, write
from gpustat.kalman._kernels.system import Moments, System

LANES = BYTES // 8


@inline
def _refresh(matrix: Any, array: Any, series: Any, t: int) -> None:
    if t == 0 or array.shape[1] > 1:
        load_matrix(matrix, array, series, t, np.float64)


@kernel
def simulate_lanes(
    system: System,
    start: Moments,
    first_replicate: int,
    key: int,
    states: Any,
    y: Any,
    arena: Any,
    stop: Any,
) -> None:
    """Step t takes the first m normal draws of stream t for the state, and the next p for y."""
    (count, steps, p), m, reported = y.shape, start.cov.shape[3], states.shape[2]
    zero = splat(0.0, LANES)
    transition, root = carve(arena, zero, m, m), carve(arena, zero, m, m)
    design, obs_var = carve(arena, zero, p, m), carve(arena, zero, 1, p)
    drift, offset = carve(arena, zero, 1, m), carve(arena, zero, 1, p)
    expected, state = carve(arena, zero, m), carve(arena, zero, m)
    draws = carve(arena, zero, m + p + 1)
    for first in range(0, count, LANES):
        series = vmin(iota(LANES) + first, count - 1)
        load_row(expected, start.mean, series, 0, 0, np.float64)
        _refresh(root, start.cov, series, 0)
        for t in range(steps):
            if is_set(stop):
                return
            for j in range(0, m + p, 2):
                draws[j], draws[j + 1] = normal_pair(j // 2, series + first_replicate, t, key)
            for i in range(m):
                state[i] = expected[i] + inner(root[i], draws)
            for i in range(reported):
                write(states, t * reported + i, series * (steps * reported), state[i])
            _refresh(design, system.design, series, t)
            _refresh(obs_var, system.obs_var, series, t)
            _refresh(offset, system.obs_intercept, series, t)
            for k in range(p):
                value = fma(sqrt(obs_var[0, k]), draws[m + k], inner(design[k], state))
                write(y, t * p + k, series * (steps * p), offset[0, k] + value)
            _refresh(transition, system.transition, series, t)
            _refresh(root, system.noise, series, t)
            _refresh(drift, system.state_intercept, series, t)
            assign(expected, drift[0])
            for i in range(m):
                expected[i] += inner(transition[i], state)
