"""Whole fits of a `TracedModel` on the CPU, a trial point to a lane.

The model's programs are interpreted, so a kernel depends only on the structure of its filter.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    any_lane,
    arena,
    assign,
    carve,
    constant_or,
    convert,
    gather,
    iota,
    is_set,
    load,
    select,
    splat,
    store,
    unroll_sparingly,
)
from gpustat._backend.trace import interpret
from gpustat._core import optimize
from gpustat.kalman._kernels.cpu import algebra, diffuse, likelihood, recursions
from gpustat.kalman._kernels.cpu.build import Build, arena_for, build_for
from gpustat.kalman._kernels.cpu.recursions import ModelLanes, StateLanes
from gpustat.kalman._kernels.system import MAX_SPECIALISED
from gpustat.kalman._kernels.totals import FIELDS
from gpustat.kalman._kernels.traced import steady
from gpustat.kalman._kernels.traced.model import END, STEADY_INTERVAL, TracedModel

MAX_STATES = MAX_SPECIALISED


class Programs(NamedTuple):
    """What the kernel reads of a `TracedModel`."""

    build: Any
    conclude: Any
    memory_size: int
    states: int
    diffuse_states: int
    parameters: int
    is_stationary: bool


def maximize(
    model: TracedModel,
    search: optimize.Search,
    y: Array,
    design_entries: Array,
    facts: Array,
) -> None:
    structure, size = model.structure, max(model.build.memory_size, model.conclude.memory_size)
    build, sizes = build_for(structure), (structure.states, structure.diffuse_states)
    code = model.build.code, model.conclude.code
    programs = Programs(*code, size, *sizes, model.parameters, model.is_stationary)
    memory = arena(arena_for(structure).nbytes + 8 * build.lanes * (size + structure.observed * 3))
    run = _kernel(build, model.is_stationary or build.states is None)
    data = y, design_entries, facts
    run(search.arguments, programs, *data, np.empty((build.lanes, FIELDS)), memory)


@kernel
def survey(y: Floats, facts: Floats) -> None:
    for series in range(len(y)):
        first, begin, end, largest = 0.0, 0, 0, 0.0
        for t in range(y.shape[1]):
            for k in range(y.shape[2]):
                value = y[series, t, k]
                if not np.isnan(value):
                    if end == 0:
                        first, begin = value, t
                    end, largest = t + 1, max(largest, abs(value))
        for column, fact in enumerate((first, float(begin), float(end), largest)):
            facts[series, column] = fact


@inline
def _take_row(row: Any, memory: Any, position: int) -> int:
    """Fill `row` from this position of a program's memory, and return the next one."""
    for j in range(len(row)):
        row[j] = memory[position + j]
    return position + len(row)


@inline
def _take_matrix(matrix: Any, memory: Any, position: int) -> int:
    for i in range(len(matrix)):
        position = _take_row(matrix[i], memory, position)
    return position


@inline
def _put_rows(memory: Any, position: int, table: Floats, rows: Any) -> int:
    """Copy each lane's row of `table` to this position, and return the next one."""
    for j in range(table.shape[1]):
        memory[position + j] = gather(table, j, rows * table.shape[1])
    return position + table.shape[1]


@inline
def _load_design(model: Any, entries: Floats, series: Any, t: int, floor: float) -> None:
    """The design's last entries at step t, from an array of (series or 1, time, entries)."""
    design, (count, steps, width) = model.design, entries.shape
    rows = series * (steps * width if count > 1 else 0)
    for k in range(len(design)):
        for j in range(len(design[k])):
            entry = (k - len(design)) * len(design[k]) + j + width
            if entry >= 0:
                design[k, j] = gather(entries, t * width + entry, rows)
            model.floor_weights[k, j] = design[k, j] * design[k, j] * floor


@inline
def _revise(facts: Floats, search: Any, first: int, memory: Any, at: int, buffer: Floats) -> None:
    """Store the new facts of the lanes that may change them. Others may repeat their series."""
    for j in range(facts.shape[1]):
        store(buffer, 0, memory[at + j])
        for lane in range(search.lanes):
            if search.purposes[first + lane] <= optimize.START:
                facts[search.problems[first + lane], j] = buffer.flat[lane]


@cache
def _kernel(build: Build, may_be_stationary: bool) -> Any:
    lanes, _, floor, _, varies, diagonal_noise, *_ = build
    states, observed, diffuse_states, t_pattern, z_pattern = build[-5:]
    z_nonzero = z_pattern and z_pattern.replace("+", "?").replace("-", "?")
    equation_width = None if diffuse_states is None else diffuse_states + 2
    # These are constants, so a kernel compiles only the code that it needs.
    has_start, may_be_steady = diffuse_states != 0, states is None or (observed == 1 and not varies)
    is_small = states is not None and states <= 4 and not varies

    @kernel
    def fit_lanes(
        search: Any,
        programs: Programs,
        y: Floats,
        design_entries: Floats,
        facts: Floats,
        totals: Floats,
        arena: Any,
    ) -> None:
        unroll_sparingly()
        m, p = constant_or(states, programs.states), constant_or(observed, y.shape[2])
        q, zero = constant_or(diffuse_states, programs.diffuse_states), splat(0.0, lanes)
        is_varying, (width, capacity) = varies and design_entries.size > 0, search.points.shape
        transition, noise = carve(arena, zero, m, m), carve(arena, zero, m, m)
        design, floor_weights = carve(arena, zero, p, m), carve(arena, zero, p, m)
        obs_var, offset, drift = carve(arena, zero, p), carve(arena, zero, p), carve(arena, zero, m)
        model = ModelLanes(transition, design, floor_weights, noise, obs_var, drift, offset)
        mean, cov, peak = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m)
        gains, scratch = carve(arena, zero, m), carve(arena, zero, m, m)
        state = StateLanes(mean, cov, peak, carve(arena, zero, m), gains, scratch)
        if has_start:
            loadings = carve(arena, zero, m, q)
            row, magnitudes = carve(arena, zero, q), carve(arena, zero, q)
            equations = carve(arena, zero, q, constant_or(equation_width, q + 2))
        start = (loadings, equations, row, magnitudes) if has_start else None
        marginal = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, m, q)
        earlier_cov, memory = carve(arena, zero, m, m), carve(arena, zero, programs.memory_size)

        first = count = 0
        while True:
            if first == count:
                first, count = 0, optimize.advance(search)
            if count == 0:
                return
            series, steps = load(search.problems, first, lanes), 0
            for lane in range(first, first + lanes):
                steps = max(steps, int(facts[search.problems[lane], END]))
            ends, y_starts = gather(facts, END, series * facts.shape[1]), series * (y.shape[1] * p)

            for j in range(width):
                memory[j] = load(search.points, j * capacity + first, lanes)
            params_at = _put_rows(memory, width, facts, series)
            interpret(programs.build, memory)
            at = _take_matrix(transition, memory, params_at + programs.parameters)
            at = _take_matrix(noise, memory, _take_matrix(design, memory, at))
            at = _take_row(drift, memory, _take_row(obs_var, memory, at))
            at = _take_row(mean, memory, _take_row(offset, memory, at))
            at = _take_matrix(cov, memory, at)
            _load_design(model, design_entries, series, 0, floor)
            is_diffuse = augmented = is_steady = zero != 0.0
            any_augmented = q > 0
            if has_start and any_augmented:
                at = _take_matrix(equations, memory, _take_matrix(loadings, memory, at))
                is_diffuse = augmented = zero == 0.0
            if may_be_stationary and programs.is_stationary:
                _take_row(marginal[0], memory, _take_matrix(marginal[1], memory, at))
                steady.start_stationary(state, marginal[1], marginal[0], earlier_cov, zero + 1.0)
            assign(peak, 0)

            t, sums, diffuse_steps = 0, likelihood.no_sums(zero), zero
            while t < steps:
                # In a loop without the rare cases, a small model's state stays in registers.
                while is_small and not any_augmented and t % STEADY_INTERVAL and t < steps - 1:
                    recursions.track_peak(state, None)
                    for k in range(p):
                        value = gather(y, t * p + k, y_starts)
                        plain = recursions.update(
                            z_pattern, z_nonzero, model, state, None, k, value
                        )
                        integrated = likelihood.integrate_start(plain, None, False)
                        sums = likelihood.add(sums, plain.present, integrated)
                        is_steady &= plain.present
                    recursions.predict(t_pattern, diagonal_noise, model, state, None, zero + 1.0)
                    if may_be_steady:
                        steady.hold(cov, earlier_cov, is_steady)
                    t += 1
                if varies and is_varying:
                    _load_design(model, design_entries, series, t, floor)
                looks = t % STEADY_INTERVAL == 0
                if looks and is_set(search.cancelled):
                    return
                looks = looks and p == 1 and not is_varying
                if may_be_steady and looks:
                    steady.copy(earlier_cov, cov)
                recursions.track_peak(state, None)
                for k in range(p):
                    value = gather(y, t * p + k, y_starts)
                    innovation = recursions.update(
                        z_pattern, z_nonzero, model, state, None, k, value
                    )
                    if has_start and any_augmented:
                        diffuse.observe(start, design[k], gains)
                    integrated = likelihood.integrate_start(innovation, start, any_augmented)
                    sums = likelihood.add(sums, innovation.present, integrated)
                recursions.predict(t_pattern, diagonal_noise, model, state, None, zero + 1.0)
                t += 1
                if may_be_steady:
                    is_steady &= innovation.present
                    if looks:
                        plain_lanes = innovation.present & ~augmented
                        is_steady = steady.is_unchanged(cov, earlier_cov, plain_lanes)
                    if is_small or any_lane(is_steady):
                        steady.hold(cov, earlier_cov, is_steady)
                if has_start and any_augmented:
                    algebra.transform_columns(t_pattern, transition, loadings, scratch)
                    diffuse_steps = select(is_diffuse, diffuse_steps + 1.0, diffuse_steps)
                    is_diffuse = diffuse.undetermined(equations)
                    is_ready = augmented & ~is_diffuse & (diffuse_steps + m <= t)
                    if any_lane(is_ready):
                        measurement = design, obs_var, is_varying
                        augmented &= ~diffuse.try_collapse(
                            start, mean, cov, marginal, measurement, is_ready
                        )
                        any_augmented = any_lane(augmented)
                if may_be_steady and looks and not any_lane(~is_steady & (ends > t)):
                    data = y, y_starts, ends, steps
                    t, sums = steady.filter_until_gap(
                        t_pattern, z_pattern, model, state, innovation, sums, data, t
                    )

            likelihood.write_totals(
                totals, totals[:0], iota(lanes), sums, steps * p, is_diffuse, diffuse_steps
            )
            # The memory now serves the second program, whose inputs begin with the parameters.
            purpose = convert(load(search.purposes, first, lanes), np.float64)
            for j in range(programs.parameters):
                memory[j] = memory[params_at + j]
            memory[programs.parameters] = purpose
            at = _put_rows(memory, programs.parameters + 1, facts, series)
            at = _put_rows(memory, at, totals, iota(lanes))
            interpret(programs.conclude, memory)
            store(search.values, first, memory[at])
            for j in range(len(search.reports)):
                store(search.reports, j * capacity + first, memory[at + 1 + j])
            if any_lane(purpose <= optimize.START):
                _revise(facts, search, first, memory, at + 1 + len(search.reports), totals)
            first += lanes

    return fit_lanes
