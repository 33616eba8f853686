"""The Kalman filter on the CPU: a series to a lane, and a row's observations one at a time."""

import math
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.elementary import log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    add_scaled,
    any_lane,
    assign,
    carve,
    constant_or,
    convert,
    dot,
    fma,
    gather,
    inner,
    iota,
    is_set,
    part,
    prefetch,
    push,
    push_lower,
    select,
    splat,
    sqrt,
    stack,
    unroll_sparingly,
    view,
    vmax,
    vmin,
)
from gpustat.kalman._cpu import algebra, diffuse
from gpustat.kalman._cpu.arrays import (
    load_matrix,
    load_row,
    store_matrix,
    store_row,
    write,
    write_moments,
    write_where,
)
from gpustat.kalman._cpu.build import Build
from gpustat.kalman._system import Inputs, Mode, Moments, Outputs

_MANTISSA, _ONE, _EXPONENT_BIAS = (1 << 52) - 1, 1023 << 52, 1023


@inline
def _load_model(model: Any, system: Any, series: Any, t: int, floor: float, real: Any) -> None:
    transition, design, floor_weights, noise, obs_var, drift, offset = model
    if t == 0 or system.transition.shape[1] > 1:
        load_matrix(transition, system.transition, series, t, real)
    if t == 0 or system.noise.shape[1] > 1:
        load_matrix(noise, system.noise, series, t, real)
    if t == 0 or system.design.shape[1] > 1:
        load_matrix(design, system.design, series, t, real)
        for k in range(len(design)):
            for j in range(len(transition)):
                floor_weights[k, j] = design[k, j] * design[k, j] * floor
    load_row(obs_var, system.obs_var, series, t, 0, real)
    load_row(drift, system.state_intercept, series, t, 0, real)
    load_row(offset, system.obs_intercept, series, t, 0, real)


@inline
def _varies(system: Any) -> bool:
    transition, design, noise, obs_var, drift, offset = system
    matrices = max(transition.shape[1], design.shape[1], noise.shape[1])
    return max(matrices, obs_var.shape[1], drift.shape[1], offset.shape[1]) > 1


@inline
def _covary(pattern: Any, covariances: Any, design: Any, cov: Any) -> None:
    if pattern is None:
        algebra.combine_sparse(covariances, design, cov)
    else:
        for i in range(len(cov)):
            covariances[i] = dot(pattern, design, cov[i])


@inline
def _condition(pattern: Any, cov: Any, gains: Any, covariances: Any) -> None:
    """Unrolled, only the lower triangle is read, so rounding cannot build up an asymmetry."""
    for i in range(len(cov)):
        if pattern is None:
            add_scaled(cov[i], -gains[i], covariances)
        else:
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = fma(-gains[i], covariances[j], cov[i, j])


@inline
def _condition_root(
    root: Any, direction: Any, covariances: Any, inverse: Any, obs_var: Any
) -> None:
    """Potter's update, root (I - shrink direction direction').

    It leaves shrink * direction in `covariances`, which is to the smoother what the gains are.
    """
    shrink = inverse / (1.0 + sqrt(obs_var * inverse))
    for i in range(len(root)):
        add_scaled(root[i], -shrink * covariances[i], direction)
        covariances[i] = shrink * direction[i]


@inline
def _add_noise(cov: Any, noise: Any, diagonal: bool, one: Any) -> None:
    for i in range(len(cov)):
        if diagonal:
            cov[i, i] += noise[i, i]
        else:
            add_scaled(cov[i], one, noise[i])


@inline
def _advance_root(root: Any, transition: Any, noise: Any, wide: Any) -> None:
    """Triangularise [T root, noise].

    Any further rows of `wide` start as [I, 0]. They end as the old standardised state in terms of
    the new one, and of what the new one does not show.
    """
    m = len(root)
    for i in range(len(wide)):
        if i < m:
            algebra.combine_sparse(part(wide[i], 0, m), transition[i], root)
            assign(part(wide[i], m, 2 * m), noise[i])
        else:
            assign(wide[i], 0)
            wide[i, i - m] += 1.0
    algebra.triangularise(wide, m)
    for i in range(m):
        assign(root[i], wide[i])


@inline
def _multiply(product: Any, factor: Any) -> Any:
    """A product as a mantissa and a biased exponent: one logarithm then serves a whole series."""
    mantissa, exponent = product
    bits = view(mantissa * convert(factor, np.float64), np.uint64)
    return view(bits & _MANTISSA | _ONE, np.float64), exponent + (bits >> 52)


@inline
def _logarithm(product: Any, factors: int) -> Any:
    power = convert(view(product[1], np.int64) - _EXPONENT_BIAS * factors, np.float64)
    return fma(power, math.log(2), log(product[0]))


@inline
def _as_number(mask: Any, zero: Any) -> Any:
    return select(mask, zero + 1.0, zero)


@inline
def _write_forecast(out: Outputs, series: Any, ahead: Any, k: int, mean: Any, var: Any) -> None:
    """For variable k, in the lanes that are a step of the forecast `ahead` of their own ends."""
    _, horizon, observed = out.mean.shape
    due = (ahead >= 0) & (ahead < horizon)
    place = (series * horizon + view(select(due, ahead, 0), np.uint64)) * observed
    write_where(due, out.mean, k, place, mean)
    write_where(due, out.spread, k, place, vmax(0.0, var))


@cache
def filter_kernel(build: Build, mode: Mode) -> Any:
    lanes, real, relative_floor, square_root, varies, diagonal_noise, *_ = build
    states, observed, unknowns, t_pattern, z_pattern = build[-5:]
    filters, forecasts, tapes = (mode == own for own in (Mode.FILTER, Mode.FORECAST, Mode.TAPE))
    z_nonzero = z_pattern and z_pattern.replace("+", "?").replace("-", "?")
    equation_width = None if unknowns is None else unknowns + 2
    # These are constants, so a kernel compiles only the code that it needs.
    has_start = unknowns != 0 and real == np.float64
    collapses, ends = has_start and not (square_root or tapes), filters or tapes

    @kernel
    def filter_lanes(
        inputs: Inputs, totals: Any, end: Moments, out: Outputs, tape: Any, room: Any, stop: Any
    ) -> None:
        unroll_sparingly()
        system, initial, y, y_rows, lengths = inputs
        count, steps = len(lengths), y.shape[1]
        m, p = constant_or(states, initial.cov.shape[3]), constant_or(observed, y.shape[2])
        q = constant_or(unknowns, initial.loadings.shape[3])
        horizon = out.mean.shape[1] if forecasts else 0
        whole = out.spread.shape[2] > out.mean.shape[2]
        is_varying = varies and _varies(system)
        zero, wide_zero = splat(real(0), lanes), splat(0.0, lanes)
        transition, noise = carve(room, zero, m, m), carve(room, zero, m, m)
        design, floor_weights = carve(room, zero, p, m), carve(room, zero, p, m)
        obs_var, offset, drift = carve(room, zero, p), carve(room, zero, p), carve(room, zero, m)
        model = transition, design, floor_weights, noise, obs_var, drift, offset
        mean, cov, spare = carve(room, zero, m), carve(room, zero, m, m), carve(room, zero, m, m)
        covariances, gains, peak = carve(room, zero, m), carve(room, zero, m), carve(room, zero, m)
        scalars = stack(zero, 2)
        if square_root:
            direction, wide = carve(room, zero, m), carve(room, zero, 2 * m if tapes else m, 2 * m)
        if has_start:
            loadings, row = carve(room, zero, m, q), carve(room, zero, q)
            equations = carve(room, zero, q, constant_or(equation_width, q + 2))
            start = loadings, equations, row, carve(room, zero, q)
            full_mean, full_cov = carve(room, zero, m), carve(room, zero, m, m)
            marginal = full_mean, full_cov, carve(room, zero, m, q)
        top = 0

        for first in range(0, count, lanes):
            series = vmin(iota(lanes) + first, count - 1)
            length, own_y = gather(lengths, 0, series), gather(y_rows, 0, series) * (steps * p)
            next_y = y_rows[min(first + lanes, count - 1)] * steps * p
            _load_model(model, system, series, 0, relative_floor, real)
            load_row(mean, initial.mean, series, 0, 0, real)
            load_matrix(cov, initial.cov, series, 0, real)
            assign(peak, 0)
            squares = informative = diffuse_steps = wide_zero
            determinant = wide_zero + 1.0, view(wide_zero, np.uint64)
            singular = unknown = zero != 0.0
            augmented, carrying = zero == 0.0, q > 0  # Which lanes carry the start, and if any do.
            if has_start and carrying:
                load_matrix(loadings, initial.loadings, series, 0, real)
                load_matrix(equations, initial.equations, series, 0, real)
                unknown = diffuse.undetermined(equations)

            for t in range(steps + horizon):
                if is_set(stop):
                    return
                if varies and is_varying:
                    _load_model(model, system, series, t, relative_floor, real)
                for i in range(m):
                    peak[i] = vmax(inner(cov[i], cov[i]) if square_root else cov[i, i], peak[i])

                for k in range(p):
                    # The next lanes' series are one block, which is fetched a line at a time.
                    prefetch(y, next_y + (t * p + k) * lanes)
                    value = zero + np.nan
                    if not forecasts or t < steps:
                        value = convert(gather(y, t * p + k, own_y), real)
                    present = counted = value == value
                    if square_root:
                        algebra.combine_sparse(direction, design[k], cov)
                        for i in range(m):
                            covariances[i] = inner(cov[i], direction)
                        variance = obs_var[k] + inner(direction, direction)
                    else:
                        _covary(z_pattern, covariances, design[k], cov)
                        variance = obs_var[k] + dot(z_pattern, design[k], covariances)
                    expected = dot(z_pattern, design[k], mean)
                    error = select(present, value - offset[k] - expected, 0.0)
                    floor = dot(z_nonzero, floor_weights[k], peak)
                    usable = present & (variance > floor)
                    inverse = select(usable, 1.0 / variance, 0.0)
                    for i in range(m):
                        gains[i] = covariances[i] * inverse
                    add_scaled(mean, error, gains)
                    if square_root:
                        _condition_root(cov, direction, covariances, inverse, obs_var[k])
                    else:
                        _condition(z_pattern, cov, gains, covariances)
                    if has_start and carrying:
                        diffuse.observe(start, design[k], gains)

                    if tapes:
                        scalars[0], scalars[1] = error, inverse
                        if square_root:
                            top = push(tape, push(tape, top, direction), covariances)
                        else:
                            top = push(tape, push(tape, top, design[k]), gains)
                        top = push(tape, top, scalars)
                        if has_start:
                            top = push(tape, top, row)
                    if forecasts and any_lane(length <= t):
                        spread = variance
                        if has_start and carrying:
                            expected, spread = diffuse.predict(start, expected, variance, marginal)
                        _write_forecast(out, series, t - length, k, offset[k] + expected, spread)

                    if has_start and carrying:
                        variance = select(usable, variance, 0.0)
                        error, variance, counted = diffuse.absorb(start, present, error, variance)
                        usable = counted & (variance > floor)
                        inverse = select(usable, 1.0 / variance, 0.0)
                    singular |= counted & ~usable
                    squares += convert(error * inverse * error, np.float64)
                    informative += _as_number(counted, wide_zero)
                    determinant = _multiply(determinant, select(present, variance, 1.0))
                    if filters:
                        shown, rows = counted & ~unknown, series * (steps * p)
                        standardised = select(shown, error * sqrt(inverse), np.nan)
                        write(out.innovations, t * p + k, rows, standardised)
                        write(out.innovation_var, t * p + k, rows, select(shown, variance, np.nan))

                if filters and out.mean.shape[2]:
                    if square_root:
                        algebra.square(spare, cov, whole)
                    known = spare if square_root else cov
                    if has_start and carrying:
                        diffuse.marginalise(start, mean, known, marginal, whole)
                        write_moments(out, series, t, full_mean, full_cov)
                    else:
                        write_moments(out, series, t, mean, known)
                if tapes:
                    top = push(tape, top, mean)
                    top = push(tape, top, cov) if square_root else push_lower(tape, top, cov)
                    if has_start:
                        top = push(tape, top, loadings)

                algebra.transform(t_pattern, transition, mean, spare)
                add_scaled(mean, zero + 1.0, drift)
                if square_root:
                    _advance_root(cov, transition, noise, wide)
                    if tapes:
                        top = push(tape, top, part(wide, m, 2 * m))
                else:
                    algebra.transform_both_sides(t_pattern, transition, cov, spare)
                    _add_noise(cov, noise, diagonal_noise, zero + 1.0)

                if has_start and carrying:
                    algebra.transform_columns(t_pattern, transition, loadings, spare)
                    diffuse_steps += _as_number(unknown & (length > t), wide_zero)
                    unknown = diffuse.undetermined(equations)
                    # Within m steps, a badly determined state reaches the observations.
                    due = augmented & ~unknown & (diffuse_steps + m <= t + 1)
                    if collapses and any_lane(due):
                        sensors = design, obs_var, is_varying
                        augmented &= ~diffuse.try_collapse(start, mean, cov, marginal, sensors, due)
                        carrying = any_lane(augmented)

                if ends and any_lane(length == t + 1):
                    store_row(length == t + 1, end.mean, series, 0, mean)
                    store_matrix(length == t + 1, end.cov, series, cov)
                    if has_start:
                        store_matrix(length == t + 1, end.loadings, series, loadings)
                        store_matrix(length == t + 1, end.equations, series, equations)

            log_determinant = _logarithm(determinant, (steps + horizon) * p)
            flags = _as_number(singular, wide_zero), _as_number(unknown, wide_zero)
            sums = (squares, log_determinant, informative, *flags, diffuse_steps)
            for column, total in enumerate(sums):
                write(totals, column, series * len(sums), total)

    return filter_lanes
