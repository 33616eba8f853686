"""A Metropolis-Hastings step. kernels/kalman/particles/chains.cu is the twin."""

import math

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline
from gpustat._core import variates
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._kernels.particles.cloud import CENTRE, CURRENT, PROPOSED, Chains
from gpustat.kalman._kernels.particles.cpu.tiles import LANES, rows_of, sweep


@inline
def _adapt(points: Floats, root: Floats, gain: float) -> None:
    """Move the running mean and covariance towards the current point (Haario et al. 2001)."""
    size, change = len(root), np.empty(len(root))
    for i in range(size):
        change[i] = math.sqrt(gain) * (points[CURRENT, i] - points[CENTRE, i])
        points[CENTRE, i] += math.sqrt(gain) * change[i]
    for j in range(size):  # Rotations add the change to the factor's columns.
        radius = math.hypot(root[j, j], change[j])
        cos, sin = root[j, j] / radius, change[j] / radius
        for i in range(j, size):
            rotated = cos * root[i, j] + sin * change[i]
            change[i] = cos * change[i] - sin * root[i, j]
            root[i, j] = math.sqrt(1 - gain) * rotated


def decide(
    start: int,
    stop: int,
    prior: int,
    burn_in: int,
    key: int,
    chains: Chains,
    constants: Floats,
    totals: Floats,
) -> None:
    """Accept or reject the proposal that was just filtered, and set the filter up for the next."""
    size = len(chains.columns)
    lanes = np.zeros((size + 1, LANES))
    rows = rows_of(lanes, 0, 0)
    for chain in range(start, stop):
        points, root, draws = chains.points[chain], chains.roots[chain], chains.draws[chain]
        iteration = int(totals[chain, cloud.ROUND])
        source = variates.source_of(iteration, chain, cloud.CHAIN_STREAM, key)
        if iteration:
            target = totals[chain, cloud.LOGLIK] + points[PROPOSED, size]
            is_accepted = math.log(variates.uniform(source)) < target - points[CURRENT, size]
            for i in range(size + 1):
                draws[iteration, i] = draws[iteration - 1, i]
            if is_accepted:
                for i in range(size):
                    points[CURRENT, i] = points[PROPOSED, i]
                    draws[iteration, i] = constants[chain, chains.columns[i]]
                points[CURRENT, size], draws[iteration, size] = target, totals[chain, cloud.LOGLIK]
            draws[iteration, size + 1] = is_accepted
            if iteration <= burn_in and points[CURRENT, size] > -math.inf:
                _adapt(points, root, 3 / (iteration + 20))
        for i in range(size):
            points[PROPOSED, i] = points[CURRENT, i]
        for j in range(size):
            jump = variates.normal(source) * 2.38 / math.sqrt(size)
            for i in range(j, size):
                points[PROPOSED, i] += root[i, j] * jump
        for i in range(size):
            lanes[i, 0] = points[PROPOSED, i]
        sweep(prior, 1, rows, rows, rows, rows)
        for i in range(size):
            constants[chain, chains.columns[i]] = lanes[i, 0]
        points[PROPOSED, size] = lanes[size, 0] if lanes[size, 0] < math.inf else -math.inf
        totals[chain, cloud.ROUND] += 1
        totals[chain, cloud.STEP] = 0 if points[PROPOSED, size] > -math.inf else cloud.FAILED
        totals[chain, cloud.LOGLIK], totals[chain, cloud.SHIFT] = 0, 0
        totals[chain, cloud.LOG_AHEAD] = -math.inf
