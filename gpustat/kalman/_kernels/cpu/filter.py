"""The Kalman filter on the CPU: a series to a lane, and a row's observations one at a time.

This is the loop that all the modes share. What each one keeps is in a module of its own.
"""

from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.jit import kernel
from gpustat._backend.simd import (
    any_lane,
    assign,
    carve,
    constant_or,
    convert,
    gather,
    iota,
    is_set,
    prefetch,
    select,
    splat,
    unroll_sparingly,
    vmin,
)
from gpustat.kalman._kernels.cpu import algebra, diffuse, filtered, likelihood, recursions, tape
from gpustat.kalman._kernels.cpu.arrays import load_matrix, load_row, locate, write
from gpustat.kalman._kernels.cpu.build import Build
from gpustat.kalman._kernels.cpu.forecast import write_forecast
from gpustat.kalman._kernels.cpu.recursions import ModelLanes, RootWorkspace, StateLanes
from gpustat.kalman._kernels.cpu.smoother import smooth_lanes
from gpustat.kalman._kernels.system import Inputs, Mode, Moments, Outputs, transposed
from gpustat.kalman._kernels.totals import STRAIN


@cache
def filter_kernel(build: Build, mode: Mode) -> Any:
    """The kernel's `backward` is a `smoother.Backward` in the mode SMOOTH, and otherwise None."""
    lanes, real, floor, square_root, varies, diagonal_noise, *_ = build
    states, observed, unknowns, t_pattern, z_pattern = build[-5:]
    z_nonzero = z_pattern and z_pattern.replace("+", "?").replace("-", "?")
    t_transposed = t_pattern and transposed(t_pattern)
    equation_width = None if unknowns is None else unknowns + 2
    # These are constants, so a kernel compiles only the code that it needs.
    filters, forecasts, smooths = mode == Mode.FILTER, mode == Mode.FORECAST, mode == Mode.SMOOTH
    has_start = unknowns != 0 and real == np.float64
    collapses, stores_end = has_start and not (square_root or smooths), filters or smooths

    @kernel
    def filter_lanes(
        inputs: Inputs,
        totals: Any,
        end: Moments,
        out: Outputs,
        backward: Any,
        arena: Any,
        stop: Any,
    ) -> None:
        unroll_sparingly()
        system, initial, y, _, _, earlier = inputs
        count, steps, horizon = len(totals), y.shape[1], out.mean.shape[1] if forecasts else 0
        m, p = constant_or(states, initial.cov.shape[3]), constant_or(observed, y.shape[2])
        q = constant_or(unknowns, initial.loadings.shape[3])
        is_varying, zero = varies and recursions.varies(system), splat(real(0), lanes)
        transition, noise = carve(arena, zero, m, m), carve(arena, zero, m, m)
        design, floor_weights = carve(arena, zero, p, m), carve(arena, zero, p, m)
        obs_var, offset, drift = carve(arena, zero, p), carve(arena, zero, p), carve(arena, zero, m)
        model = ModelLanes(transition, design, floor_weights, noise, obs_var, drift, offset)
        mean, cov, peak = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m)
        gains, spare = carve(arena, zero, m), carve(arena, zero, m, m)
        state = StateLanes(mean, cov, peak, carve(arena, zero, m), gains, spare)
        if square_root:
            wide = carve(arena, zero, 2 * m if smooths else m, 2 * m)
        root = RootWorkspace(carve(arena, zero, m), wide) if square_root else None
        if has_start:
            loadings, row, size = (
                carve(arena, zero, m, q),
                carve(arena, zero, q),
                carve(arena, zero, q),
            )
            equations = carve(arena, zero, q, constant_or(equation_width, q + 2))
        start = (loadings, equations, row, size) if has_start else None
        marginal = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m, q)

        for first in range(0, count, lanes):
            series = vmin(iota(lanes) + first, count - 1)
            length, y_starts, next_y = locate(inputs, series, min(first + lanes, count - 1))
            recursions.load_model(model, system, series, 0, floor, real)
            load_row(mean, initial.mean, series, 0, 0, real)
            load_matrix(cov, initial.cov, series, 0, real)
            assign(peak, 0)
            sums, diffuse_steps, top = likelihood.no_sums(zero), splat(0.0, lanes), 0
            # Which lanes do not know their start yet, which still carry it, and whether any does.
            unknown, augmented, carrying = zero != 0.0, zero == 0.0, q > 0
            if has_start and carrying:
                load_matrix(loadings, initial.loadings, series, 0, real)
                load_matrix(equations, initial.equations, series, 0, real)
                unknown = diffuse.undetermined(equations)

            for t in range(steps + horizon):
                if is_set(stop):
                    return
                if varies and is_varying:
                    recursions.load_model(model, system, series, t, floor, real)
                recursions.track_peak(state, root)
                for k in range(p):
                    # The next lanes' series are one block, which is fetched a line at a time.
                    prefetch(y, next_y + (t * p + k) * lanes)
                    value = zero + np.nan
                    if not forecasts or t < steps:
                        value = convert(gather(y, t * p + k, y_starts), real)
                    innovation = recursions.update(
                        z_pattern, z_nonzero, model, state, root, k, value
                    )
                    if has_start and carrying:
                        diffuse.observe(start, design[k], gains)
                    if smooths:
                        top = tape.push_observation(
                            backward.tape, top, design[k], innovation, state, root, start
                        )
                    if forecasts and any_lane(length <= t):
                        expected, variance = innovation.expected, innovation.variance
                        if has_start and carrying:
                            expected, variance = diffuse.predict(
                                start, expected, variance, marginal
                            )
                        write_forecast(out, series, t - length, k, offset[k] + expected, variance)
                    integrated = likelihood.integrate_start(innovation, start, carrying)
                    sums = likelihood.add(sums, innovation.present, integrated)
                    if filters:
                        filtered.write_innovation(out, series, t, k, integrated, unknown)
                if filters and out.mean.shape[2]:
                    filtered.write_state(out, series, t, state, root, start, marginal, carrying)
                if smooths:
                    top = tape.push_state(backward.tape, top, state, root, start)
                recursions.predict(t_pattern, diagonal_noise, model, state, root, zero + 1.0)
                if smooths and square_root:
                    top = tape.push_rotation(backward.tape, top, wide)
                if has_start and carrying:
                    algebra.transform_columns(t_pattern, transition, loadings, spare)
                    diffuse_steps = select(
                        unknown & (length > t), diffuse_steps + 1.0, diffuse_steps
                    )
                    unknown = diffuse.undetermined(equations)
                    # Within m steps, a badly determined state reaches the observations.
                    due = augmented & ~unknown & (diffuse_steps + m <= t + 1)
                    if collapses and any_lane(due):
                        sensors = design, obs_var, is_varying
                        augmented &= ~diffuse.try_collapse(start, mean, cov, marginal, sensors, due)
                        carrying = any_lane(augmented)
                if stores_end and len(end.mean) and any_lane(length == t + 1):
                    filtered.store_end(end, series, length == t + 1, state, start)

            factors = (steps + horizon) * p
            likelihood.write_totals(totals, earlier, series, sums, factors, unknown, diffuse_steps)
            if smooths and out.mean.shape[2]:
                stacks = state, marginal, zero
                strain = smooth_lanes(
                    t_transposed,
                    backward,
                    inputs,
                    series,
                    m,
                    p,
                    q,
                    top,
                    stacks,
                    root,
                    start,
                    out,
                    arena,
                    stop,
                    real,
                )
                write(totals, STRAIN, series * totals.shape[1], strain)

    return filter_lanes
