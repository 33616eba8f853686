"""The Kalman filter on the CPU: a series to a lane, and a row's observations one at a time.

This is the loop that all the modes share. What each one writes is in a separate module.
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
from gpustat.kalman._kernels.totals import CANCELLATION


@cache
def filter_kernel(build: Build, mode: Mode) -> Any:
    """The kernel's `backward` is a `smoother.Backward` in the mode SMOOTH, and otherwise None."""
    if mode == Mode.LIKELIHOOD and build.states is None:
        return filter_kernel(build, Mode.FORECAST)  # Of no steps, which spares a compilation.
    lanes, real, floor, square_root, varies, diagonal_noise, *_ = build
    states, observed, diffuse_states, t_pattern, z_pattern = build[-5:]
    z_nonzero = z_pattern and z_pattern.replace("+", "?").replace("-", "?")
    t_transposed = t_pattern and transposed(t_pattern)
    equation_width = None if diffuse_states is None else diffuse_states + 2
    # These are constants, so a kernel compiles only the code that it needs.
    filters, forecasts, smooths = mode == Mode.FILTER, mode == Mode.FORECAST, mode == Mode.SMOOTH
    has_start = diffuse_states != 0 and real == np.float64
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
        q = constant_or(diffuse_states, initial.loadings.shape[3])
        is_varying, zero = varies and recursions.varies(system), splat(real(0), lanes)
        transition, noise = carve(arena, zero, m, m), carve(arena, zero, m, m)
        design, floor_weights = carve(arena, zero, p, m), carve(arena, zero, p, m)
        obs_var, offset, drift = carve(arena, zero, p), carve(arena, zero, p), carve(arena, zero, m)
        model = ModelLanes(transition, design, floor_weights, noise, obs_var, drift, offset)
        mean, cov, peak = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m)
        gains, scratch = carve(arena, zero, m), carve(arena, zero, m, m)
        state = StateLanes(mean, cov, peak, carve(arena, zero, m), gains, scratch)
        if square_root:
            wide = carve(arena, zero, 2 * m if smooths else m, 2 * m)
        root = RootWorkspace(carve(arena, zero, m), wide) if square_root else None
        if has_start:
            loadings = carve(arena, zero, m, q)
            row, magnitudes = carve(arena, zero, q), carve(arena, zero, q)
            equations = carve(arena, zero, q, constant_or(equation_width, q + 2))
        start = (loadings, equations, row, magnitudes) if has_start else None
        marginal = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m, q)

        for first in range(0, count, lanes):
            series = vmin(iota(lanes) + first, count - 1)
            length, y_starts, next_y = locate(inputs, series, min(first + lanes, count - 1))
            if not varies:
                recursions.load_model(model, system, series, 0, floor, real)
            load_row(mean, initial.mean, series, 0, 0, real)
            load_matrix(cov, initial.cov, series, 0, real)
            assign(peak, 0)
            sums, diffuse_steps, top = likelihood.no_sums(zero), splat(0.0, lanes), 0
            # A lane is diffuse until its start is determined, and augmented until it collapses.
            is_diffuse, augmented, any_augmented = zero != 0.0, zero == 0.0, q > 0
            if has_start and any_augmented:
                load_matrix(loadings, initial.loadings, series, 0, real)
                load_matrix(equations, initial.equations, series, 0, real)
                is_diffuse = diffuse.undetermined(equations)

            for t in range(steps + horizon):
                if is_set(stop):
                    return
                if varies and (t == 0 or is_varying):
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
                    if has_start and any_augmented:
                        diffuse.observe(start, design[k], gains)
                    if smooths:
                        top = tape.push_observation(
                            backward.tape, top, design[k], innovation, state, root, start
                        )
                    if forecasts and horizon and any_lane(length <= t):
                        expected, variance = innovation.expected, innovation.variance
                        if has_start and any_augmented:
                            expected, variance = diffuse.predict(
                                start, expected, variance, marginal
                            )
                        write_forecast(out, series, t - length, k, offset[k] + expected, variance)
                    integrated = likelihood.integrate_start(innovation, start, any_augmented)
                    sums = likelihood.add(sums, innovation.present, integrated)
                    if filters:
                        filtered.write_innovation(out, series, t, k, integrated, is_diffuse)
                if filters and out.mean.shape[2]:
                    filtered.write_state(
                        out, series, t, state, root, start, marginal, any_augmented
                    )
                if smooths:
                    top = tape.push_state(backward.tape, top, state, root, start)
                recursions.predict(t_pattern, diagonal_noise, model, state, root, zero + 1.0)
                if smooths and square_root:
                    top = tape.push_rotation(backward.tape, top, wide)
                if has_start and any_augmented:
                    algebra.transform_columns(t_pattern, transition, loadings, scratch)
                    diffuse_steps = select(
                        is_diffuse & (length > t), diffuse_steps + 1.0, diffuse_steps
                    )
                    is_diffuse = diffuse.undetermined(equations)
                    # Wait m steps, by when a badly determined state has reached the observations.
                    is_ready = augmented & ~is_diffuse & (diffuse_steps + m <= t + 1)
                    if collapses and any_lane(is_ready):
                        measurement = design, obs_var, is_varying
                        augmented &= ~diffuse.try_collapse(
                            start, mean, cov, marginal, measurement, is_ready
                        )
                        any_augmented = any_lane(augmented)
                if stores_end and len(end.mean) and any_lane(length == t + 1):
                    filtered.store_end(end, series, length == t + 1, state, start)

            factors = (steps + horizon) * p
            likelihood.write_totals(
                totals, earlier, series, sums, factors, is_diffuse, diffuse_steps
            )
            if smooths and out.mean.shape[2]:
                stacks = state, marginal, zero
                cancellation = smooth_lanes(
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
                write(totals, CANCELLATION, series * totals.shape[1], cancellation)

    return filter_lanes
