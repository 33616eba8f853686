"""The Kalman filter on the CPU: a series to a lane, compiled for each model structure."""

import math
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    any_lane,
    dot,
    fma,
    gather,
    iota,
    is_set,
    matvec,
    prefetch,
    scatter,
    select,
    splat,
    stack,
    store,
    transpose,
    view,
    vmax,
    vmin,
)
from gpustat.kalman import _diffuse
from gpustat.kalman._system import (
    NOT_FINITE,
    OK,
    PRECISION_FLOOR,
    SINGULAR,
    UNDETERMINED,
    Outputs,
    Structure,
    System,
)

_MANTISSA, _ONE, _EXPONENT_BIAS = (1 << 52) - 1, 1023 << 52, 1023


def lanes_for(structure: Structure) -> int:
    """Small models take two registers, to hide a division's latency; large ones must fit cache."""
    return BYTES // 4 if structure.states <= 4 else BYTES // 8 if structure.states <= 32 else 2


def scratch_bytes(structure: Structure, output_bytes: int) -> int:
    """For one series. Results are written in place."""
    return 0


def filter_series(
    structure: Structure, system: System, y: Floats, chunk: Chunk, out: Outputs
) -> None:
    _filter_kernel(structure, out.mean.shape[2] > 0)(system, y, chunk.cancelled, out)


@inline
def _load_row(row: Any, array: Floats, series: Any, t: int, i: int) -> None:
    _, times, rows, columns = array.shape
    index = series * (times * rows * columns if len(array) > 1 else 0)
    start = ((t if times > 1 else 0) * rows + i) * columns
    for j in range(len(row)):
        row[j] = gather(array, start + j, index)


@inline
def _load_matrix(matrix: Any, array: Floats, series: Any, t: int) -> None:
    if t == 0 or array.shape[1] > 1:
        for i in range(len(matrix)):
            _load_row(matrix[i], array, series, t, i)


@inline
def _load_model(model: Any, system: Any, series: Any, t: int) -> None:
    transition, design, floor_weights, noise, obs_var, drift, offset = model
    _load_matrix(transition, system.transition, series, t)
    _load_matrix(design, system.design, series, t)
    _load_matrix(noise, system.noise, series, t)
    _load_row(obs_var, system.obs_var, series, t, 0)
    _load_row(drift, system.state_intercept, series, t, 0)
    _load_row(offset, system.obs_intercept, series, t, 0)
    for k in range(len(design)):
        for j in range(len(transition)):
            floor_weights[k, j] = design[k, j] * design[k, j] * PRECISION_FLOOR


@inline
def _condition(mean: Any, cov: Any, gains: Any, covariances: Any, error: Any) -> None:
    """Only the lower triangle is read, so rounding cannot build up an asymmetry."""
    for i in range(len(mean)):
        mean[i] = fma(gains[i], error, mean[i])
        for j in range(i + 1):
            cov[i, j] = cov[j, i] = fma(gains[i] * -1.0, covariances[j], cov[i, j])


@inline
def _add_noise(mean: Any, cov: Any, drift: Any, noise: Any, diagonal: bool) -> None:
    for i in range(len(mean)):
        mean[i] += drift[i]
        if diagonal:
            cov[i, i] += noise[i, i]
        else:
            for j in range(len(mean)):
                cov[i, j] += noise[i, j]


@inline
def _multiply(product: Any, factor: Any) -> Any:
    """A product as a mantissa and a biased exponent: one logarithm then serves a whole series."""
    mantissa, exponent = product
    bits = view(mantissa * factor, np.uint64)
    return view(bits & _MANTISSA | _ONE, np.float64), exponent + (bits >> 52)


@inline
def _write_moments(means: Floats, spreads: Floats, rows: Any, t: int, mean: Any, cov: Any) -> None:
    """`rows` is each series' first row in the outputs, whose last axes are the user's states."""
    states, width = means.shape[-1], spreads.shape[-1]
    for i in range(states):
        scatter(means, t * states + i, rows * states, mean[i])
        if width == states:
            scatter(spreads, t * width + i, rows * width, vmax(0.0, cov[i, i]))
        else:
            for j in range(states):
                scatter(
                    spreads, t * width + i * states + j, rows * width, cov[max(i, j), min(i, j)]
                )


@inline
def _write_totals(out: Any, first: int, totals: Floats, factors: int) -> None:
    squares, mantissa, exponent, margin, undetermined, diffuse_steps = totals
    for lane in range(min(len(squares), len(out.loglik) - first)):
        power = exponent.view(np.int64)[lane] - _EXPONENT_BIAS * factors
        loglik = -0.5 * (squares[lane] + math.log(mantissa[lane]) + math.log(2) * power)
        status = OK
        if margin[lane] <= 0:
            status = SINGULAR
        elif not math.isfinite(loglik):
            status = NOT_FINITE
        elif undetermined[lane]:
            status = UNDETERMINED
        out.loglik[first + lane] = np.nan if status else loglik
        out.status[first + lane], out.diffuse_steps[first + lane] = status, diffuse_steps[lane]


@cache
def _filter_kernel(structure: Structure, keep: bool) -> Any:
    m, _, p, _, t_pattern, z_pattern, diagonal_noise, varies = structure
    is_diffuse, q = structure.diffuse.encode(), structure.diffuse.count("1")
    z_nonzero, q_and_error = z_pattern.replace("+", "?").replace("-", "?"), q + 1
    lanes, log_2pi = lanes_for(structure), math.log(2 * math.pi)

    @kernel
    def filter_lanes(system: System, y: Floats, cancelled: Any, out: Outputs) -> None:
        count, steps, _ = y.shape
        zero, totals = splat(0.0, lanes), np.empty((6, lanes))
        transition, noise = stack(zero, m, m), stack(zero, m, m)
        design, floor_weights = stack(zero, p, m), stack(zero, p, m)
        obs_var, drift, offset = stack(zero, p), stack(zero, m), stack(zero, p)
        model = transition, design, floor_weights, noise, obs_var, drift, offset
        mean, cov = stack(zero, m), stack(zero, m, m)
        covariances, gains, peak = stack(zero, m), stack(zero, m), stack(zero, m)
        if q:  # A constant, so a known start compiles none of the diffuse code.
            loadings, factor = stack(zero, m, q), stack(zero, q, q_and_error)
            start = loadings, factor, stack(zero, q), stack(zero, q), stack(zero, q)
            full_mean, full_cov = stack(zero, m), stack(zero, m, m)
            marginal = full_mean, full_cov, stack(zero, m, q)

        for first in range(0, count, lanes):
            series = vmin(iota(lanes) + first, count - 1)
            _load_model(model, system, series, 0)
            _load_row(mean, system.initial_mean, series, 0, 0)
            _load_matrix(cov, system.initial_cov, series, 0)
            for i in range(m):
                peak[i] = zero
            squares, margin, diffuse_steps = zero, zero + 1.0, zero
            determinant = zero + 1.0, view(zero, np.uint64)
            unknown = augmented = zero + q > 0.0
            carrying = q > 0
            if q:
                _diffuse.begin(start, is_diffuse, zero)

            for t in range(steps):
                if is_set(cancelled):
                    return
                if varies:
                    _load_model(model, system, series, t)
                for i in range(m):
                    peak[i] = vmax(cov[i, i], peak[i])
                for k in range(p):
                    # The next lanes' series are one block, which is fetched a line at a time.
                    prefetch(y, (first + lanes) * steps * p + (t * p + k) * lanes)
                    value = gather(y, t * p + k, series * (steps * p))
                    present = counted = value == value
                    for i in range(m):
                        covariances[i] = dot(z_pattern, design[k], cov[i])
                    variance = obs_var[k] + dot(z_pattern, design[k], covariances)
                    error = select(
                        present, value - offset[k] - dot(z_pattern, design[k], mean), 0.0
                    )
                    floor = dot(z_nonzero, floor_weights[k], peak)
                    inverse = select(present & (variance > floor), 1.0 / variance, 0.0)
                    for i in range(m):
                        gains[i] = covariances[i] * inverse
                    _condition(mean, cov, gains, covariances, error)
                    if q and carrying:
                        variance = select(variance > floor, variance, 0.0)
                        error, variance, counted = _diffuse.absorb(
                            start, design[k], gains, present, error, variance
                        )
                        inverse = select(counted, 1.0 / variance, 0.0)
                    margin = select(counted, vmin(variance - floor, margin), margin)
                    squares += select(counted, fma(error * error, inverse, log_2pi), 0.0)
                    determinant = _multiply(determinant, select(present, variance, 1.0))
                    if keep:
                        shown, at, rows = counted & ~unknown, t * p + k, series * (steps * p)
                        scatter(out.innovations, at, rows, select(shown, error, np.nan))
                        scatter(out.innovation_var, at, rows, select(shown, variance, np.nan))

                if keep:
                    if q and carrying:
                        _diffuse.marginalise(start, mean, cov, marginal)
                        _write_moments(out.mean, out.spread, series * steps, t, full_mean, full_cov)
                    if not carrying:
                        _write_moments(out.mean, out.spread, series * steps, t, mean, cov)

                matvec(t_pattern, transition, mean)
                for j in range(m):
                    matvec(t_pattern, transition, transpose(cov)[j])
                for i in range(m):
                    matvec(t_pattern, transition, cov[i])
                _add_noise(mean, cov, drift, noise, diagonal_noise)

                if q and carrying:
                    for column in range(q):
                        matvec(t_pattern, transition, transpose(loadings)[column])
                    diffuse_steps = select(unknown, zero + (t + 1), diffuse_steps)
                    unknown = _diffuse.undetermined(start)
                    # Within m steps, a badly determined state reaches the observations.
                    due, last = augmented & (diffuse_steps + m <= t + 1), t == steps - 1
                    if any_lane(due) or last:
                        _diffuse.marginalise(start, mean, cov, marginal)
                        due &= _diffuse.is_harmless(cov, full_cov, design, obs_var, varies)
                        _diffuse.collapse(start, mean, cov, marginal, augmented if last else due)
                        augmented &= ~due
                        carrying = any_lane(augmented)

            for row, total in enumerate(
                (
                    squares,
                    determinant[0],
                    view(determinant[1], np.float64),
                    margin,
                    select(unknown, zero + 1.0, zero),
                    diffuse_steps,
                )
            ):
                store(totals, row * lanes, total)
            _write_totals(out, first, totals, steps * p)
            if keep:
                flat_cov = out.next_cov.reshape(count, -1)
                _write_moments(out.next_mean, flat_cov, series, 0, mean, cov)

    return filter_lanes
