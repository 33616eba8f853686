"""Saddlepoints on the CPU, with a record in each lane. kernels/mixed/saddlepoint.cu is the twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._backend.elementary import exp, log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import BYTES, load, splat, store, vmax, vmin

LANES = BYTES // 8
MAX_STEPS, TOLERANCE = 60, 1e-8
EDGE = 1 - 1e-6  # The share of its largest value at which T counts as being there.
MAX_EXPONENT = 300.0


def solve(columns: Floats, means: Floats, trials: Floats, deviates: Floats) -> Floats:
    padding, out = (0, -len(means) % LANES), np.empty((len(columns), 2, 2))
    means, trials = np.pad(means, padding, constant_values=0.5), np.pad(trials, padding)
    batch.run(
        lambda _, columns, deviates, out: _solve(columns, means, trials, deviates, out),
        len(columns),
        CPU,
        cost=40 * len(means),
        label=None,
        inputs=[np.ascontiguousarray(columns), deviates],
        outputs=[out],
    )
    return out


@inline
def _total(vector: Any, lanes: Floats) -> float:
    store(lanes, 0, vector)
    total = 0.0
    for lane in lanes:
        total += lane
    return total


@inline
def _tilted(x: Any, mean: Any, t: float) -> tuple[Any, Any, Any]:
    """t x, the probability of success with its log odds moved by that, and the divisor in it."""
    exponent = vmax(vmin(x * t, MAX_EXPONENT), -MAX_EXPONENT)
    odds = mean * exp(exponent)
    divisor = 1.0 - mean + odds
    return exponent, odds / divisor, divisor


@inline
def _derivatives(
    column: Floats, means: Floats, trials: Floats, t: float, lanes: Floats
) -> tuple[float, float]:
    first, second = splat(0.0, LANES), splat(0.0, LANES)
    for i in range(0, len(column), LANES):
        x, mean = load(column, i, LANES), load(means, i, LANES)
        tilted, weight = _tilted(x, mean, t)[1], x * load(trials, i, LANES)
        first += weight * (tilted - mean)
        second += weight * x * tilted * (1.0 - tilted)
    return _total(first, lanes), _total(second, lanes)


@kernel
def _solve(columns: Floats, means: Floats, trials: Floats, deviates: Floats, out: Floats) -> None:
    column, lanes = np.zeros(len(means)), np.empty(LANES)
    for problem in range(2 * len(columns)):
        row, tail, variance, reach, fourth = problem // 2, problem % 2, 0.0, 0.0, 0.0
        for i in range(columns.shape[1]):
            x = column[i] = columns[row, i] * (1 - 2 * tail)
            share = trials[i] * x * x * means[i] * (1 - means[i])
            variance, fourth = variance + share, fourth + share * x * x
            reach += trials[i] * (max(x, 0.0) - x * means[i])
        target = min(deviates[row] * math.sqrt(variance), EDGE * reach)
        t = min(target / variance, 2 * math.sqrt(variance / fourth))
        low, high, second = 0.0, math.inf, variance
        # K' grows like an exponential, so Newton's method works on its logarithm, in a bracket.
        for _ in range(MAX_STEPS):
            first, second = _derivatives(column, means, trials, t, lanes)
            if abs(first - target) <= TOLERANCE * target:
                break
            low, high = (t, high) if first < target else (low, t)
            moved = t + math.log(target / first) * first / second
            t = moved if low < moved < min(high, 4 * t) else min((low + high) / 2, 4 * t)
        divergence = splat(0.0, LANES)
        for i in range(0, len(column), LANES):
            exponent, tilted, divisor = _tilted(load(column, i, LANES), load(means, i, LANES), t)
            divergence += load(trials, i, LANES) * (tilted * exponent - log(divisor))
        out[row, tail, 0], out[row, tail, 1] = 2 * _total(divergence, lanes), t * t * second
