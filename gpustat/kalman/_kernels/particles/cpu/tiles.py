"""Passes over one tile of particles, with a particle in each lane. A tile stays in the L1 cache."""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.elementary import exp
from gpustat._backend.jit import inline
from gpustat._backend.linking import call_at
from gpustat._backend.simd import fma, iota, load, select, splat, store, view, vmax
from gpustat._backend.trace import SWEEP_LANES
from gpustat._core.normals import box_muller
from gpustat._core.streams import unrolled_philox
from gpustat.kalman._kernels.particles.cloud import GROUP, MIN_LOG_WEIGHT, QUARTER

TILE, LANES = 512, SWEEP_LANES
_ONE, _LOW = 1023 << 52, 0xFFFFFFFF


@inline
def rows_of(array: Floats, row: int, column: int) -> tuple[int, int]:
    """The address and stride by which `sweep` finds the rows of a matrix from this entry on."""
    width = array.shape[1]
    return np.int64(array.ctypes.data) + 8 * (row * width + column), width


@inline
def sweep(address: int, count: int, first: Any, second: Any, known: Any, out: Any) -> None:
    call_at(
        address,
        (count, first[0], first[1], second[0], second[1], known[0], known[1], out[0], out[1]),
    )


@inline
def _uniform(word: Any) -> Any:
    """The middle of one of 2^32 equal parts of (0, 1)."""
    return view((word & _LOW) << 20 | _ONE, np.float64) - (1 - 2.0**-33)


@inline
def draw_normals(
    noise: Floats, rows: int, first: int, count: int, series: int, time: int, key: int
) -> None:
    """Fill the first rows of `noise` for `count` particles, from the particle `first`."""
    lanes = iota(LANES)
    zero = lanes & 0
    for row in range(rows):
        for block in range(0, (count + GROUP - 1) // GROUP * QUARTER, LANES):
            at = row * TILE + block // QUARTER * GROUP + block % QUARTER
            w0, w1, w2, w3 = unrolled_philox(
                lanes + (first // 4 + block), zero + series, zero + time, zero + row, key
            )
            store(noise, at, _uniform(w0))
            store(noise, at + QUARTER, _uniform(w1))
            store(noise, at + 2 * QUARTER, _uniform(w2))
            store(noise, at + 3 * QUARTER, _uniform(w3))
        for pair in range(0, (count + 2 * QUARTER - 1) // (2 * QUARTER) * QUARTER, LANES):
            at = row * TILE + pair + (pair & -QUARTER)
            left, right = box_muller(load(noise, at, LANES), load(noise, at + QUARTER, LANES))
            store(noise, at, left)
            store(noise, at + QUARTER, right)


@inline
def _sum(vector: Any, lanes: Floats) -> float:
    store(lanes, 0, vector)
    total = 0.0
    for lane in range(LANES):
        total += lanes[lane]
    return total


@inline
def exponentiate(logs: Floats, weights: Floats, lanes: Floats) -> tuple[float, float, float]:
    """Weights relative to the largest, with 0 for NaN. Returns its log, their sum and squares."""
    peaks = splat(-math.inf, LANES)
    for i in range(0, len(logs), LANES):
        peaks = vmax(load(logs, i, LANES), peaks)
    store(lanes, 0, peaks)
    peak = -math.inf
    for lane in range(LANES):
        peak = max(peak, lanes[lane])
    total = squares = splat(0.0, LANES)
    for i in range(0, len(logs), LANES):
        relative = load(logs, i, LANES) - peak
        weight = select(relative > MIN_LOG_WEIGHT, exp(vmax(relative, MIN_LOG_WEIGHT)), 0.0)
        store(weights, i, weight)
        total += weight
        squares = fma(weight, weight, squares)
    return peak, _sum(total, lanes), _sum(squares, lanes)


@inline
def moments(x: Floats, weights: Floats, total: float, lanes: Floats) -> tuple[float, float]:
    """The weighted mean, and the weighted sum of squares about it. A weight of 0 hides a NaN."""
    sums = squares = splat(0.0, LANES)
    for i in range(0, len(x), LANES):
        weight = load(weights, i, LANES)
        sums += select(weight > 0.0, weight * load(x, i, LANES), 0.0)
    mean = _sum(sums, lanes) / total if total > 0 else 0.0
    for i in range(0, len(x), LANES):
        weight, deviation = load(weights, i, LANES), load(x, i, LANES) - mean
        squares += select(weight > 0.0, weight * deviation * deviation, 0.0)
    return mean, _sum(squares, lanes)
