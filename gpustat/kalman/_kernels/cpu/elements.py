"""The elements of a scan over time (Särkkä and García-Fernández 2021), a segment to a lane.

A segment is filtered from the state d + N(0, reference), where d is not yet known. Its element is
a `Moments`: the state after it, as mean + loadings @ d + N(0, cov), and the normal equations
J d = h that its observations give for d. The equations hold J, then h, then a column of zeros.
"""

from functools import cache
from typing import Any

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    add_scaled,
    any_lane,
    assign,
    carve,
    constant_or,
    gather,
    iota,
    is_set,
    part,
    select,
    splat,
    unroll_sparingly,
    vabs,
    vmin,
)
from gpustat.kalman._kernels.cpu import algebra, recursions
from gpustat.kalman._kernels.cpu.arrays import load_matrix, store_matrix, store_row
from gpustat.kalman._kernels.cpu.build import Build
from gpustat.kalman._kernels.cpu.recursions import ModelLanes, StateLanes
from gpustat.kalman._kernels.system import Moments, System

# Most filters forget their start. Loadings below this are dropped, at every so many steps.
FORGOTTEN, CHECK_INTERVAL = 1e-30, 16


@cache
def elements_kernel(build: Build) -> Any:
    lanes, real, floor, _, varies, diagonal_noise, states, observed, _, t_pattern, z_pattern = build
    z_nonzero = z_pattern and z_pattern.replace("+", "?").replace("-", "?")
    equation_width = states and states + 2

    @kernel
    def segment_elements(
        system: System, y: Floats, references: Floats, elements: Moments, arena: Any, stop: Any
    ) -> None:
        unroll_sparingly()
        count, steps = y.shape[:2]
        m, p = constant_or(states, references.shape[3]), constant_or(observed, y.shape[2])
        is_varying, zero = varies and recursions.varies(system), splat(0.0, lanes)
        transition, noise = carve(arena, zero, m, m), carve(arena, zero, m, m)
        design, floor_weights = carve(arena, zero, p, m), carve(arena, zero, p, m)
        obs_var, offset, drift = carve(arena, zero, p), carve(arena, zero, p), carve(arena, zero, m)
        model = ModelLanes(transition, design, floor_weights, noise, obs_var, drift, offset)
        mean, cov, peak = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m)
        gains, scratch = carve(arena, zero, m), carve(arena, zero, m, m)
        state = StateLanes(mean, cov, peak, carve(arena, zero, m), gains, scratch)
        loadings, row = carve(arena, zero, m, m), carve(arena, zero, m)
        equations = carve(arena, zero, m, constant_or(equation_width, m + 2))

        for first in range(0, count, lanes):
            segments = vmin(iota(lanes) + first, count - 1)
            if not varies:
                recursions.load_model(model, system, segments, 0, floor, real)
            load_matrix(cov, references, segments, 0, real)
            assign(mean, 0)
            assign(peak, 0)
            for i in range(m):
                assign(equations[i], 0)
                assign(loadings[i], 0)
                loadings[i, i] = zero + 1.0
            remembers = True

            for t in range(steps):
                if is_set(stop):
                    return
                if varies and (t == 0 or is_varying):
                    recursions.load_model(model, system, segments, t, floor, real)
                for k in range(p):
                    value = gather(y, t * p + k, segments * (steps * p))
                    innovation = recursions.update(
                        z_pattern, z_nonzero, model, state, None, k, value
                    )
                    if remembers:
                        algebra.combine(row, design[k], loadings)
                        _add_equation(equations, loadings, row, gains, innovation)
                recursions.predict(t_pattern, diagonal_noise, model, state, None, zero + 1.0)
                if remembers:
                    algebra.transform_columns(t_pattern, transition, loadings, scratch)
                    remembers = t % CHECK_INTERVAL > 0 or _drop_forgotten(loadings)

            all_lanes = zero == 0.0
            store_row(all_lanes, elements.mean, segments, 0, mean)
            store_matrix(all_lanes, elements.cov, segments, cov)
            store_matrix(all_lanes, elements.loadings, segments, loadings)
            store_matrix(all_lanes, elements.equations, segments, equations)

    return segment_elements


@inline
def _add_equation(equations: Any, loadings: Any, row: Any, gains: Any, innovation: Any) -> None:
    """Add an observation whose loadings are `row`, and condition the state's loadings on it."""
    m = len(row)
    for i in range(m):
        weight = row[i] * innovation.inverse
        add_scaled(part(equations[i], 0, m), weight, row)
        equations[i, m] += weight * innovation.error
        add_scaled(loadings[i], -gains[i], row)


@inline
def _drop_forgotten(loadings: Any) -> bool:
    """Returns whether any loading is left."""
    any_left = False
    for i in range(len(loadings)):
        for j in range(len(loadings)):
            is_left = vabs(loadings[i, j]) > FORGOTTEN
            loadings[i, j] = select(is_left, loadings[i, j], 0.0)
            any_left |= any_lane(is_left)
    return any_left
