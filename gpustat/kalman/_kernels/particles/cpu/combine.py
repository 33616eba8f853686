"""The phases that follow a step's tiles. kernels/kalman/particles/combine.cuh is the twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.hot_loops import keep_loop_rolled
from gpustat._backend.jit import inline
from gpustat.kalman._kernels.particles.cloud import (
    AHEAD,
    KEY_BITS,
    LOG_AHEAD,
    MOMENTS,
    PEAK,
    SCALE,
    SHIFT,
    SQUARES,
    START,
    TOTAL,
)
from gpustat.kalman._kernels.particles.cpu.tiles import TILE

_DIGIT = 8


@inline
def normalise(sums: Floats, row: int) -> tuple[float, float]:
    """Set the tiles' scales. Returns the log of the weights' sum, and their effective size."""
    tiles, peak, total, squares = sums.shape[1], -math.inf, 0.0, 0.0
    for tile in range(tiles):
        keep_loop_rolled()
        peak = max(peak, sums[row + PEAK, tile])
    for tile in range(tiles):
        keep_loop_rolled()
        scale = sums[row + SCALE, tile] = math.exp(sums[row + PEAK, tile] - peak)
        total += scale * sums[row + TOTAL, tile]
        squares += scale * scale * sums[row + SQUARES, tile]
    for tile in range(tiles):
        keep_loop_rolled()
        sums[row + SCALE, tile] /= total
    return peak + math.log(total) if total > 0 else -math.inf, total * total / squares


@inline
def join_moments(sums: Floats, out: Floats) -> None:
    states = (len(sums) - MOMENTS) // 2
    for state in range(states):
        row, mean, var = MOMENTS + 2 * state, 0.0, 0.0
        for tile in range(sums.shape[1]):
            keep_loop_rolled()
            mean += sums[SCALE, tile] * sums[TOTAL, tile] * sums[row, tile]
        for tile in range(sums.shape[1]):
            keep_loop_rolled()
            between = sums[TOTAL, tile] * (sums[row, tile] - mean) ** 2
            var += sums[SCALE, tile] * (sums[row + 1, tile] + between)
        out[1 + state], out[1 + states + state] = mean, var


@inline
def _scales(sums: Floats, totals: Floats, tile: int) -> tuple[float, float]:
    """The auxiliary filter mixes the weights with and without the look ahead in equal parts.

    So no weight grows more than twofold, however badly the look ahead predicts (Hesterberg 1995).
    """
    if totals[LOG_AHEAD] > -math.inf:
        return sums[SCALE, tile] / 2, sums[AHEAD + SCALE, tile] / 2
    return sums[SCALE, tile], 0.0


@inline
def accumulate(sums: Floats, totals: Floats) -> None:
    start = 0.0
    for tile in range(sums.shape[1]):
        keep_loop_rolled()
        plain, ahead = _scales(sums, totals, tile)
        sums[START, tile] = start
        start += plain * sums[TOTAL, tile] + ahead * sums[AHEAD + TOTAL, tile]


@inline
def choose_ancestors(
    weights: Floats, sums: Floats, totals: Floats, tile: int, ancestors: Any
) -> None:
    """Systematic resampling: child j descends from the particle at the weight (j + shift) / N.

    Each particle marks where its children would begin, and the marks are then filled forwards,
    which takes no branch that depends on the weights.
    """
    particles, first = len(ancestors), tile * TILE
    # Truncating `reach`, which starts just under one child further on, rounds it up.
    bias = 1 - totals[SHIFT]
    reach = sums[START, tile] * particles + bias
    begin, end = min(int(reach), particles), particles
    if tile + 1 < sums.shape[1]:
        end = min(int(sums[START, tile + 1] * particles + bias), particles)
    children = ancestors[begin:end]
    children[:] = 0
    plain, ahead = _scales(sums, totals, tile)
    plain, ahead, child = plain * particles, ahead * particles, 0
    plain_weights, weights_ahead = weights[0, first:], weights[min(1, len(weights) - 1), first:]
    for i in range(min(TILE, particles - first)):
        if child >= len(children):
            break
        children[np.uint64(child)] = first + i
        reach += plain * plain_weights[i] + ahead * weights_ahead[i]
        child = int(reach) - begin
    parent = np.int32(0)
    for i in range(len(children)):
        children[i] = parent = max(parent, children[i])


@inline
def quantile(
    x: Floats, weights: Floats, scales: Floats, mean: float, var: float, level: float
) -> float:
    """The least particle with this share of the weight at or below it, by radix selection."""
    odds, last = math.sqrt(level / (1 - level)), 2.0**KEY_BITS - 1
    low, resolution = mean - math.sqrt(var) / odds, last / (math.sqrt(var) * (odds + 1 / odds))
    bins, prefix, least = np.empty(1 << _DIGIT), 0, math.inf
    for shift in range(KEY_BITS, -1, -_DIGIT):
        bins[:] = 0
        for i in range(len(x)):
            position = (x[i] - low) * resolution
            key = int(min(position, last)) if position > 0 else 0
            if key >> shift == prefix and weights[i] > 0:
                if shift:
                    bins[key >> shift - _DIGIT & len(bins) - 1] += weights[i] * scales[i // TILE]
                else:
                    least = min(least, x[i])
        digit, below, passed = 0, 0.0, 0.0
        for candidate in range(len(bins)):
            if bins[candidate] > 0 and passed < level:
                digit, below = candidate, passed
            passed += bins[candidate]
        prefix, level = prefix << _DIGIT | digit, level - below
    return least
