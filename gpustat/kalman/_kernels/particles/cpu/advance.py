"""The phase that moves a tile of particles. kernels/kalman/particles/advance.cuh is the twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline
from gpustat._backend.simd import load, store
from gpustat._core.streams import philox
from gpustat.kalman._kernels.particles.cloud import (
    AHEAD,
    BACKWARD_STREAM,
    LOG_AHEAD,
    LOG_TOTAL,
    PEAK,
    SHIFT,
    SQUARES,
    TOTAL,
)
from gpustat.kalman._kernels.particles.cpu.tiles import (
    LANES,
    TILE,
    exponentiate,
    rows_of,
    sweep,
)


@inline
def gather(source: Floats, indices: Any, count: int, target: Floats, first: int) -> None:
    """Copy the states of the particles at `indices` to `target`, from its column `first`."""
    for state in range(len(source) - 1):
        values, copies = source[state], target[state, first:]
        for i in range(count):
            copies[i] = values[np.uint32(indices[i])]


@inline
def inherit_weights(
    earlier: Floats,
    looks: Floats,
    ancestors: Any,
    totals: Floats,
    particles: int,
    density: Floats,
    logs: Floats,
) -> None:
    """Set `logs` to the log-density plus the normalised log-weight from before the observation."""
    if totals[SHIFT] < 0:
        for i in range(0, len(logs), LANES):
            inherited = load(earlier, i, LANES) - totals[LOG_TOTAL]
            store(logs, i, inherited + load(density, i, LANES))
        return
    equal = -math.log(particles)
    for i in range(0, len(logs), LANES):
        store(logs, i, load(density, i, LANES) + equal)
    if totals[LOG_AHEAD] > -math.inf:  # Undo the favour that the look ahead did the ancestor.
        parent, favour = -1, 0.0
        for i in range(len(ancestors)):
            if ancestors[i] != parent:
                parent = ancestors[i]
                look = looks[parent] - totals[LOG_AHEAD]
                favour = math.log(0.5 + 0.5 * math.exp(look) if look > -math.inf else 0.5)
            logs[i] -= favour


@inline
def weigh(logs: Floats, weights: Floats, sums: Floats, tile: int, row: int, lanes: Floats) -> None:
    peak, total, squares = exponentiate(logs, weights, lanes)
    sums[row * AHEAD + PEAK, tile], sums[row * AHEAD + TOTAL, tile] = peak, total
    sums[row * AHEAD + SQUARES, tile] = squares


@inline
def step_back(
    link: int,
    earlier: Floats,
    later: Floats,
    parents: Any,
    paths: Any,
    known: Any,
    scratch: Any,
    stream: tuple[int, int, int, int, int],
) -> None:
    """Move each path to a particle of the step before, by Dau and Chopin's (2023) method.

    A path takes its particle's parent, and then two Metropolis steps that propose any particle.
    """
    first, particles, series, time, key = stream
    children, candidates, spare = scratch
    count, logs, proposed = len(paths), earlier[len(earlier) - 1], np.empty(TILE, np.int32)
    density, current, levels = spare[0], spare[1], spare[2]
    gather(later, paths, count, children, 0)
    for attempt in range(3):
        for i in range(count):
            if attempt == 0:
                proposed[i] = parents[paths[i]]
            else:
                words = philox(2 * (first + i) + attempt, series, time, BACKWARD_STREAM, key)
                proposed[i], levels[i] = words[0] * particles >> 32, (words[1] + 0.5) * 2.0**-32
        gather(earlier, proposed, count, candidates, 0)
        pair = rows_of(candidates, 0, 0), rows_of(children, 0, 0)
        sweep(link, count, pair[0], pair[1], known, rows_of(spare, 0, 0))
        for i in range(count):
            target = logs[proposed[i]] + density[i]
            if attempt == 0 or levels[i] < math.exp(target - current[i]):
                paths[i], current[i] = proposed[i], target
