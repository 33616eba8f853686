"""Draws from a model, a series to a lane. kernels/kalman/particles/simulate.cu is the twin."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel
from gpustat._backend.simd import iota, is_set, store
from gpustat._core.normals import normal_pair
from gpustat.kalman._kernels.particles.cpu.steps import Model
from gpustat.kalman._kernels.particles.cpu.tiles import LANES, rows_of, sweep


@kernel
def simulate_lanes(
    model: Model,
    constants: Floats,
    inputs: Floats,
    key: int,
    first_series: int,
    states: Floats,
    y: Floats,
    cancelled: Any,
) -> None:
    (count, steps, m), observed, width = states.shape, y.shape[2], constants.shape[1]
    shocks = max(m, model.noises)
    noise, x = np.empty((shocks + observed + 1, LANES)), np.empty((m + observed, LANES))
    known = np.zeros((1 + width + inputs.shape[2], LANES))
    noise_rows, x_rows, known_rows = rows_of(noise, 0, 0), rows_of(x, 0, 0), rows_of(known, 0, 0)
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        for lane in range(lanes):
            for k in range(width):
                known[1 + k, lane] = constants[(first + lane) % len(constants), k]
        for t in range(steps):
            if is_set(cancelled):
                return
            for k in range(0, shocks + observed, 2):
                left, right = normal_pair(k // 2, iota(LANES) + (first_series + first), t, key)
                store(noise, k * LANES, left)
                store(noise, (k + 1) * LANES, right)
            address, source = (model.move, x_rows) if t else (model.start, noise_rows)
            sweep(address, lanes, source, noise_rows, known_rows, x_rows)
            for lane in range(lanes):
                known[0, lane] = t
                for k in range(inputs.shape[2]):
                    known[1 + width + k, lane] = inputs[(first + lane) % len(inputs), t, k]
            errors = rows_of(noise, shocks, 0)
            sweep(model.observe, lanes, x_rows, errors, known_rows, rows_of(x, m, 0))
            for lane in range(lanes):
                for k in range(m):
                    states[first + lane, t, k] = x[k, lane]
                for k in range(observed):
                    y[first + lane, t, k] = x[m + k, lane]
