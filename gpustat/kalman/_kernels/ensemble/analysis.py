"""One update of one ensemble on the CPU, a member to a lane. ensemble/analysis.cuh is the twin.

It knows nothing of the model, so it is compiled once, and the filters call it by its address.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline
from gpustat._backend.linking import address_of, call_at, keep_loops_plain
from gpustat._backend.simd import aligned, iota, load, select, splat, store
from gpustat.kalman._kernels.ensemble import algebra
from gpustat.kalman._kernels.ensemble.algebra import add_scaled, dot, multiply, scale_into
from gpustat.kalman._kernels.ensemble.model import (
    DEVIANCE,
    STATUS,
    TILE,
    Ensembles,
    Offsets,
    Taper,
    offsets_of,
    padded,
)
from gpustat.kalman._kernels.gaussian.model import ZERO_PIVOT
from gpustat.kalman._kernels.totals import LOG_TWO_PI, NOT_FINITE, OK, SINGULAR


class Job(NamedTuple):
    """In `memory`, the members and their predictions have a row of `width` for each variable."""

    ensembles: Ensembles
    taper: Taper
    inflation: float
    memory: Floats
    at: Offsets
    width: int
    multiplier: int
    address: int = 0


def job_for(ensembles: Ensembles, taper: Taper, inflation: float) -> Job:
    at, width = offsets_of(ensembles), padded(ensembles.members.shape[1])
    memory = aligned(at.end + TILE, np.float64)
    memory[:] = 0
    job = Job(ensembles, taper, inflation, memory, at, width, algebra.multiplier(memory))
    return job._replace(address=address_of(_analyse, (job, 0, 0)))


@inline
def analyse(job: Job, series: int, t: int) -> bool:
    """Update the members, and write the moments and the totals. Returns whether all went well."""
    job.ensembles.totals[series, STATUS] = status = call_at(job.address, (job, series, t))
    return bool(status == OK)


def _analyse(arguments: Any) -> int:
    keep_loops_plain()
    job, series, t = borrowed(arguments)
    ensembles, memory, at, width = job.ensembles, job.memory, job.at, job.width
    (_, members, states), y = ensembles.members.shape, ensembles.y[series, t]
    _centre(memory, at.anomalies, at.means, states, members, width)
    _centre(memory, at.predicted, at.errors, len(y), members, width)
    is_usable, deviance = _whiten(job, y, series, t)

    # The likelihood comes from the patch of all the states, even if the filter is local.
    is_local = len(job.taper.starts) > 0
    for state in range(-1, states * is_local):
        count = _gather(job, y, state)
        if count and is_usable:
            size = _solve(job, count)
            if state < 0:
                deviance += _deviance(job, count, size)
            if state >= 0 or not is_local:
                is_usable = _transform(job, max(state, 0), 1 if is_local else states, size)

    for i in range(states):
        row, mean = at.anomalies + i * width, memory[at.means + i]
        variance = dot(memory, row, row, width) / (members - 1)
        ensembles.mean[series, t, i], ensembles.var[series, t, i] = mean, variance
        deviance += 0 * (mean + variance)
        for j in range(row, row + width, TILE):
            store(memory, j, load(memory, j, TILE) + mean)
    ensembles.totals[series, DEVIANCE] += deviance
    return (OK if is_usable else SINGULAR) if math.isfinite(deviance) else NOT_FINITE


@inline
def _centre(memory: Floats, matrix: int, means: int, rows: int, members: int, width: int) -> None:
    """Take each row's mean from it, and make its padding zero."""
    for i in range(rows):
        row, total = matrix + i * width, splat(0.0, TILE)
        for j in range(0, width, TILE):
            total += select(iota(TILE) + j < members, load(memory, row + j, TILE), 0.0)
        memory[means + i] = mean = algebra.sum_of_lanes(memory, total) / members
        for j in range(0, width, TILE):
            anomalies = load(memory, row + j, TILE) - mean
            store(memory, row + j, select(iota(TILE) + j < members, anomalies, 0.0))


@inline
def _whiten(job: Job, y: Floats, series: int, t: int) -> tuple[bool, float]:
    """Make S and d. Returns whether the errors' covariance allows it, and its deviance."""
    memory, at, width, size, all_cov = job.memory, job.at, job.width, len(y), job.ensembles.obs_cov
    given = all_cov[series % len(all_cov), t % all_cov.shape[1]]
    is_correlated, deviance = given.shape[1] > 1, 0.0
    previous = scale = term = 0.0
    for i in range(size):
        memory[at.errors + i] = y[i] - memory[at.errors + i]
        for j in range((i + 1) * is_correlated):
            memory[at.obs_cov + i * size + j] = given[i, j]
    for k in range(size):
        if math.isnan(y[k]):
            continue
        row, column = at.predicted + k * width, at.obs_cov + k
        variance = memory[column + k * size] if is_correlated else given[k, 0]
        if not variance > ZERO_PIVOT * given[k, k * is_correlated]:
            return False, 0.0
        for i in range(k + 1, size * is_correlated):
            gain = memory[column + i * size] / variance
            add_scaled(memory, at.predicted + i * width, -gain, row, width)
            memory[at.errors + i] -= gain * memory[at.errors + k]
            for j in range(k + 1, i + 1):
                memory[at.obs_cov + i * size + j] -= gain * memory[column + j * size]
        if variance != previous:  # Equal variances are common, and a logarithm is slow.
            scale = 1 / math.sqrt(variance * (job.ensembles.members.shape[1] - 1))
            previous, term = variance, LOG_TWO_PI + math.log(variance)
        scale_into(memory, row, scale, row, width)
        memory[at.errors + k] *= scale
        deviance += term
    return True, deviance


@inline
def _gather(job: Job, y: Floats, state: int) -> int:
    """The rows of S and d that count for this state, or for all. Returns their padded number."""
    memory, at, width, taper, count = job.memory, job.at, job.width, job.taper, 0
    first, last = (0, len(y)) if state < 0 else (taper.starts[state], taper.starts[state + 1])
    for entry in range(first, last):
        k = entry if state < 0 else taper.observations[entry]
        if not math.isnan(y[k]):
            weight = 1.0 if state < 0 else taper.root_weights[entry]
            scale_into(memory, at.local + count * width, weight, at.predicted + k * width, width)
            memory[at.local_errors + count] = weight * memory[at.errors + k]
            count += 1
    while count % TILE:
        algebra.clear(memory, at.local + count * width, width)
        memory[at.local_errors + count] = 0.0
        count += 1
    return count


@inline
def _solve(job: Job, count: int) -> int:
    """Make the smaller of I + SS' and I + S'S, and the mean's weights. Returns that size."""
    memory, at, width, space = job.memory, job.at, job.width, (job.memory, job.multiplier)
    size = min(count, width)
    if size < width:
        for k in range(size):
            for j in range(width):
                memory[at.transposed + j * size + k] = memory[at.local + k * width + j]
        multiply(
            space, at.gram, (at.local, width, 1), at.transposed, (size, width, size, True), 1.0, 1.0
        )
        scale_into(memory, at.rhs, 1.0, at.local_errors, size)
    else:
        multiply(
            space, at.gram, (at.local, 1, width), at.local, (size, count, size, True), 1.0, 1.0
        )
        algebra.clear(memory, at.rhs, size)
        for k in range(count):
            add_scaled(memory, at.rhs, memory[at.local_errors + k], at.local + k * width, size)
    scale_into(memory, at.spare, 1.0, at.gram, size * size)
    scale_into(memory, at.weights, 1.0, at.rhs, size)
    algebra.solve(memory, at.spare, at.weights, size)
    return size


@inline
def _deviance(job: Job, count: int, size: int) -> float:
    """The log-determinant and the quadratic form of the whitened errors, after `_solve`."""
    memory, at = job.memory, job.at
    squares = dot(memory, at.rhs, at.weights, size)
    if size == job.width:
        squares = dot(memory, at.local_errors, at.local_errors, count) - squares
    deviance = squares * (job.ensembles.members.shape[1] - 1)
    for k in range(size):
        deviance += math.log(abs(memory[at.spare + k * size + k]))
    return float(deviance)


@inline
def _transform(job: Job, first: int, rows: int, size: int) -> bool:
    """Update these states' means and anomalies. Returns whether that worked."""
    memory, at, width, space = job.memory, job.at, job.width, (job.memory, job.multiplier)
    anomalies, is_narrow = at.anomalies + first * width, size < width
    if not algebra.inverse_root(space, at.root, at.gram, at.factor, at.spare, size):
        return False
    left, right, cross = anomalies, at.root, anomalies
    if is_narrow:
        scale_into(memory, at.gram, 1.0, at.root, size * size)
        for k in range(size):
            memory[at.gram + k * size + k] += 1.0
        algebra.inverse_root(space, at.second_root, at.gram, at.factor, at.spare, size)
        square = size, size, size, False
        algebra.multiply_square(space, at.factor, at.second_root, at.root, square)
        algebra.multiply_square(space, at.spare, at.factor, at.factor, square)
        left, right, cross = at.product, at.local, at.cross
        multiply(
            space, cross, (anomalies, width, 1), at.transposed, (rows, width, size, False), 1.0, 0.0
        )
        multiply(space, left, (cross, size, 1), at.spare, (rows, size, size, False), -1.0, 0.0)
    multiply(space, at.result, (left, size, 1), right, (rows, size, width, False), 1.0, 0.0)
    for i in range(rows):
        memory[at.means + first + i] += dot(memory, cross + i * size, at.weights, size)
    if is_narrow:
        add_scaled(memory, at.result, 1.0, anomalies, rows * width)
    scale_into(memory, anomalies, job.inflation, at.result, rows * width)
    return True
