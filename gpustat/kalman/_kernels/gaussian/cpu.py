"""The Gaussian filters on the CPU: a series to a lane, or in a fit a trial point to a lane."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.hot_loops import borrowed
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    BYTES,
    aligned,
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
    pop,
    pop_symmetric,
    push,
    push_lower,
    select,
    splat,
    store,
    unroll_sparingly,
    vmin,
)
from gpustat._backend.trace import evaluate
from gpustat._core import optimize
from gpustat.kalman._kernels.cpu import likelihood
from gpustat.kalman._kernels.cpu.arrays import write_moments, write_where
from gpustat.kalman._kernels.cpu.filtered import write_innovation
from gpustat.kalman._kernels.gaussian import steps
from gpustat.kalman._kernels.gaussian.model import FittedModel, GaussianModel, Series
from gpustat.kalman._kernels.gaussian.steps import Work
from gpustat.kalman._kernels.system import Mode, Outputs
from gpustat.kalman._kernels.totals import FIELDS
from gpustat.kalman._kernels.traced.model import END

LANES = BYTES // 8
MAX_UNROLLED = 6  # States or observed variables. Larger sizes are read as the kernel runs.
_FILTER, _FORECAST, _SMOOTH = map(int, (Mode.FILTER, Mode.FORECAST, Mode.SMOOTH))


class Sizes(NamedTuple):
    states: Any
    directions: Any
    observed: Any


def workspace_bytes(model: GaussianModel) -> int:
    return 8 * (3 * (model.directions + model.observed + 3) ** 2 + model.named_values)


def filter_series(
    model: GaussianModel,
    mode: Mode,
    series: Series,
    totals: Array,
    out: Outputs,
    end: Array,
    chunk: Chunk,
) -> None:
    tape = aligned(LANES * series.y.shape[1] * model.record_length * (mode == Mode.SMOOTH), float)
    arrays = series, totals, out, end, tape
    _filter_kernel(model)(int(mode), _sizes(model), *arrays, _arena(model), chunk.cancelled)


def maximize(fitted: FittedModel, search: optimize.Search, series: Series, facts: Array) -> None:
    model = fitted.model
    run = _fit_kernel(model, fitted.build.text, fitted.conclude.text)
    memory = arena(_arena(model).nbytes + 8 * LANES * (5 * facts.shape[1] + FIELDS))
    arrays = series, facts, np.empty((LANES, FIELDS))
    run(search.arguments, _sizes(model), *arrays, memory)


def _sizes(model: GaussianModel) -> Sizes:
    return Sizes(model.states, model.directions, model.observed)


def _constant_sizes(model: GaussianModel) -> Sizes:
    is_small = max(model.states, model.observed, model.directions // 2) <= MAX_UNROLLED
    return _sizes(model) if is_small else Sizes(None, None, None)


def _arena(model: GaussianModel) -> Any:
    return arena(LANES * workspace_bytes(model))


@inline
def _keep_end(end: Floats, rows: Any, has_ended: Any, work: Any) -> None:
    size, starts = len(work.mean), rows * end.shape[1]
    for i in range(size):
        write_where(has_ended, end, i, starts, work.mean[i])
        for j in range(size):
            entry = work.cov[max(i, j), min(i, j)]
            write_where(has_ended, end, (1 + i) * size + j, starts, entry)


@inline
def _require_finite(sums: Any, work: Any, is_inside: Any) -> Any:
    """The sum of squares becomes NaN where the state is not finite."""
    total = work.zero
    for i in range(len(work.mean)):
        total += work.mean[i] + work.cov[i, i]
    squares = sums.squares + select(is_inside, total * 0.0, 0.0)
    return likelihood.Sums(squares, sums.mantissa, sums.exponent, sums.informative, sums.singular)


@cache
def _filter_kernel(model: GaussianModel) -> Any:
    transition, observation, weights = model.transition.text, model.observation.text, model[2:]
    (states, directions, observed), named = _constant_sizes(model), model.named_values

    @kernel
    def filter_lanes(
        mode: int,
        sizes: Sizes,
        series: Series,
        totals: Floats,
        out: Outputs,
        end: Floats,
        tape: Floats,
        arena: Any,
        cancelled: Any,
    ) -> None:
        unroll_sparingly()
        series, out = borrowed((series, out))
        m, n = constant_or(states, sizes.states), constant_or(directions, sizes.directions)
        p, zero, y = constant_or(observed, sizes.observed), splat(0.0, LANES), series.y
        mean, cov, root = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, n, n)
        work = Work(mean, cov, root, carve(arena, zero, named), carve(arena, zero, p, p), zero)
        moved, seen = steps.new_image(arena, zero, m, m), steps.new_image(arena, zero, p, m)
        never, length = zero != 0.0, y.shape[1]

        for first in range(0, len(y), LANES):
            rows = vmin(iota(LANES) + first, len(y) - 1)
            lengths = gather(series.lengths, 0, rows)
            time = convert(gather(series.first_steps, 0, rows), np.float64)
            steps.load_model(work, series, rows)
            sums, top = likelihood.no_sums(zero), 0
            for t in range(length + 1):
                if end.size and any_lane(lengths == t):
                    _keep_end(end, rows, lengths == t, work)
                if t == length or is_set(cancelled):
                    break
                steps.load_inputs(work, series, rows, t)
                steps.transform(observation, weights, m, work, time, seen)
                steps.add_errors(seen, work.obs_cov)
                if mode == _FORECAST:
                    write_moments(out, rows, t, seen.mean, seen.cov)
                for k in range(p):
                    value = gather(y, t * p + k, rows * (length * p))
                    innovation = steps.update(work, seen, k, value, value == value)
                    sums = likelihood.add(sums, value == value, innovation)
                    if mode == _FILTER:
                        write_innovation(out, rows, t, k, innovation, never)
                sums = _require_finite(sums, work, lengths > t)
                if mode == _FILTER:
                    write_moments(out, rows, t, mean, cov)
                steps.transform(transition, weights, n, work, time, moved)
                if mode == _SMOOTH:
                    steps.condition_on_next(work, moved, lengths > t + 1)
                    top = push(tape, push_lower(tape, push(tape, top, mean), cov), moved.cross)
                steps.move_to(work, moved)
                time += 1.0
            if is_set(cancelled):
                return
            likelihood.write_totals(totals, totals[:0], rows, sums, length * p, never, zero)

            for t in range(length - 1 if mode == _SMOOTH else -1, -1, -1):
                for i in range(m):  # Past a series' end they may be anything.
                    moved.mean[i] = select(lengths > t + 1, mean[i], 0.0)
                    for j in range(i + 1):
                        moved.cov[i, j] = select(lengths > t + 1, cov[i, j], 0.0)
                top = pop(tape, pop_symmetric(tape, pop(tape, top, moved.cross), cov), mean)
                steps.smooth(work, moved)
                write_moments(out, rows, t, mean, cov)

    return filter_lanes


@cache
def _fit_kernel(model: GaussianModel, build: str, conclude: str) -> Any:
    transition, observation, weights = model.transition.text, model.observation.text, model[2:]
    (states, directions, observed), named = _constant_sizes(model), model.named_values

    @kernel
    def fit_lanes(
        search: Any, sizes: Sizes, series: Series, all_facts: Floats, buffer: Floats, arena: Any
    ) -> None:
        unroll_sparingly()
        series = borrowed(series)
        m, n = constant_or(states, sizes.states), constant_or(directions, sizes.directions)
        p, zero, y = constant_or(observed, sizes.observed), splat(0.0, LANES), series.y
        mean, cov, root = carve(arena, zero, m), carve(arena, zero, m, m), carve(arena, zero, n, n)
        work = Work(mean, cov, root, carve(arena, zero, named), carve(arena, zero, p, p), zero)
        moved, seen = steps.new_image(arena, zero, m, m), steps.new_image(arena, zero, p, m)
        (width, capacity), never = search.points.shape, zero != 0.0
        point, facts = carve(arena, zero, width), carve(arena, zero, all_facts.shape[1])
        totals, report = carve(arena, zero, FIELDS), carve(arena, zero, len(search.reports))
        penalty, answer = carve(arena, zero, 1), carve(arena, zero, 1)

        first = count = 0
        while True:
            if first == count:
                first, count = 0, optimize.advance(search)
            if count == 0:
                return
            rows = load(search.problems, first, LANES)
            for j in range(width):
                point[j] = load(search.points, j * capacity + first, LANES)
            for j in range(len(facts)):
                facts[j] = gather(all_facts, j, rows * len(facts))
            assign(work.named, 0)
            steps.load_model(work, series, rows)
            evaluate(build, point, facts, work.named, work.named, mean, cov, work.obs_cov, penalty)

            t, sums = 0, likelihood.no_sums(zero)
            while any_lane(facts[END] > t):
                if is_set(search.cancelled):
                    return
                steps.load_inputs(work, series, rows, t)
                steps.transform(observation, weights, m, work, zero + t, seen)
                steps.add_errors(seen, work.obs_cov)
                for k in range(p):
                    value = gather(y, t * p + k, rows * (y.shape[1] * p))
                    innovation = steps.update(work, seen, k, value, value == value)
                    sums = likelihood.add(sums, value == value, innovation)
                steps.transform(transition, weights, n, work, zero + t, moved)
                steps.move_to(work, moved)
                t += 1

            likelihood.write_totals(buffer, buffer[:0], iota(LANES), sums, t * p, never, zero)
            for j in range(FIELDS):
                totals[j] = gather(buffer, j, iota(LANES) * FIELDS)
            purpose = convert(load(search.purposes, first, LANES), np.float64)
            evaluate(conclude, purpose, facts, work.named, penalty[0], totals, answer, report)
            store(search.values, first, answer[0])
            for j in range(len(report)):
                store(search.reports, j * capacity + first, report[j])
            first += LANES

    return fit_lanes
