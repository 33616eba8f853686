"""The particle filter's one CPU kernel. It serves every model, whose programs it calls."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import keep_loop_rolled
from gpustat._backend.jit import inline
from gpustat._core.streams import philox
from gpustat._core.variates import open_uniform
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._kernels.particles.cloud import (
    ADVANCE,
    COMBINE,
    FIRST,
    LENGTH,
    LOG_AHEAD,
    LOG_TOTAL,
    MOMENTS,
    ROW,
    SELECT,
    SHIFT,
    STEP,
    WHOLE,
    Problem,
    Settings,
)
from gpustat.kalman._kernels.particles.cpu import advance, combine
from gpustat.kalman._kernels.particles.cpu.tiles import (
    LANES,
    TILE,
    draw_normals,
    moments,
    rows_of,
    sweep,
)


class Workspace(NamedTuple):
    """Each array has a first axis for the series.

    Attributes:
        generations: (slots, states + 1, padded): the states and then the log-weights. The smoother
            keeps its paths' states in slot 0.
        weights: (1 or 4, padded). The auxiliary filter adds those with the look ahead, and the
            looks themselves for even and odd steps.
        ancestors: (slots or 1, particles). The smoother keeps its paths' particles in slot 0.
        sums: (MOMENTS + 2 states, tiles).
    """

    generations: Floats
    weights: Floats
    ancestors: Integers
    sums: Floats


class Model(NamedTuple):
    """The number of noises, and the addresses of the `Functions`."""

    noises: int
    start: int
    move: int
    observe: int
    link: int


@inline
def _know(known: Floats, time: int, inputs: Floats, y: Floats) -> bool:
    """Set all but the constants. Returns whether anything is observed."""
    known[0, 0], end, is_observed = time, len(known) - len(y), False
    for k in range(len(inputs)):
        keep_loop_rolled()
        known[end - len(inputs) + k, 0] = inputs[k]
    for k in range(len(y)):
        keep_loop_rolled()
        known[end + k, 0] = y[k]
        is_observed |= not math.isnan(y[k])
    return is_observed


def run_phase(
    start: int,
    stop: int,
    phase: int,
    max_steps: int,
    model: Model,
    problem: Problem,
    work: Workspace,
    settings: Settings,
    extras: int | None,
) -> None:
    """An item is a series in the phases COMBINE and WHOLE, and otherwise a tile of a series.

    If `extras` is None, the smoother, the look ahead and the quantiles are not compiled.
    """
    _, slots, states, _ = work.generations.shape
    states, particles, tiles = states - 1, settings.particles, work.sums.shape[2]
    steps, levels = problem.y.shape[1], problem.options[1:]
    width = 1 + problem.constants.shape[1] + problem.inputs.shape[2] + problem.y.shape[2]
    known, lanes = np.empty((width, 1)), np.empty(LANES)
    size = TILE if phase in (ADVANCE, WHOLE) else 0
    noise, parents = np.zeros((max(states, model.noises), size)), np.zeros((states, size))
    spare = np.zeros((3, size))
    known_rows, noise_rows = rows_of(known, 0, 0), rows_of(noise, 0, 0)
    parent_rows, spare_rows = rows_of(parents, 0, 0), rows_of(spare, 0, 0)
    items = 1 if phase in (COMBINE, WHOLE) else tiles
    for series in range(start // items, (stop + items - 1) // items):
        own_tiles = range(tiles)
        if items > 1:
            own_tiles = range(max(start - series * tiles, 0), min(stop - series * tiles, tiles))
        y, inputs = problem.y[series % len(problem.y)], problem.inputs[series % len(problem.inputs)]
        totals, out, sums = problem.totals[series], problem.out[series], work.sums[series]
        generations, weights = work.generations[series], work.weights[series]
        lineage, constants = (
            work.ancestors[series],
            problem.constants[series % len(problem.constants)],
        )
        for k in range(len(constants)):
            keep_loop_rolled()
            known[1 + k, 0] = constants[k]
        length, replicate = int(totals[LENGTH]), settings.first_series + series
        key = settings.key ^ int(totals[cloud.ROUND])
        for _ in range(max_steps):
            step = int(totals[STEP])
            is_running, is_forward = step < length * (1 + settings.smooths), step < length
            t = step if is_forward else 2 * length - 1 - step
            time, slot = int(totals[FIRST]) + t, (t + 1) % slots
            looks_ahead = settings.is_auxiliary and step + 1 < length
            if is_running and phase in (ADVANCE, WHOLE):
                now, before = generations[slot], generations[t % slots]
                for tile in own_tiles:
                    first = tile * TILE
                    count = min(TILE, particles - first)
                    end = first + (count + LANES - 1) // LANES * LANES
                    logs, own_rows = now[states, first:end], rows_of(now, 0, first)
                    ancestors = lineage[slot * settings.smooths, first : first + count]
                    if extras is not None and not is_forward:
                        paths = lineage[0, first : first + count]
                        if step == length:
                            for i in range(count):
                                paths[i] = first + i
                        else:
                            _know(known, time, inputs[t + 1], y[t])
                            advance.step_back(
                                model.link,
                                now,
                                generations[slot + 1],
                                lineage[slot + 1],
                                paths,
                                known_rows,
                                (noise, parents, spare),
                                (first, particles, replicate, time, key),
                            )
                        advance.gather(now, paths, count, generations[0], first)
                    elif step < 0:
                        for row in range(states + 1):
                            for i in range(first, first + count):
                                keep_loop_rolled()
                                now[row, i] = problem.saved[series, row, i]
                    else:
                        rows = model.noises if time else states
                        draw_normals(noise, rows, first, count, replicate, time, key)
                        sources = rows_of(before, 0, first)
                        if time == 0:
                            sources = noise_rows
                        elif totals[SHIFT] >= 0:
                            advance.gather(before, ancestors, count, parents, 0)
                            sources = parent_rows
                        elif settings.smooths:
                            for i in range(count):
                                ancestors[i] = first + i
                        _know(known, time - 1, inputs[t], y[t])
                        address = model.move if time else model.start
                        sweep(address, count, sources, noise_rows, known_rows, own_rows)
                        if _know(known, time, inputs[t + 1], y[t]):
                            sweep(model.observe, count, own_rows, own_rows, known_rows, spare_rows)
                        else:
                            spare[0] = 0.0
                        looks = weights[(2 + t % 2) * settings.is_auxiliary]
                        earlier = before[states, first:]
                        advance.inherit_weights(
                            earlier, looks, ancestors, totals, particles, spare[0], logs
                        )
                    if is_forward:
                        logs[count:] = -math.inf
                    if extras is not None and looks_ahead:
                        # The next observation's density after a move without noise.
                        looks, noise[:] = weights[2 + (t + 1) % 2, first:end], 0.0
                        _know(known, time, inputs[t + 1], y[t + 1])
                        sweep(model.move, count, own_rows, noise_rows, known_rows, parent_rows)
                        looks[:] = 0.0
                        if _know(known, time + 1, inputs[t + 2], y[t + 1]):
                            target = rows_of(weights, 2 + (t + 1) % 2, first)
                            sweep(model.observe, count, parent_rows, own_rows, known_rows, target)
                        for i in range(len(logs)):
                            spare[0, i] = logs[i] + looks[i]
                    for row in range(is_forward + bool(looks_ahead)):
                        source = spare[0, : len(logs)] if row else logs
                        advance.weigh(source, weights[row, first:], sums, tile, row, lanes)
                    for state in range(states if len(out) else 0):
                        x = generations[slot if is_forward else 0, state, first:end]
                        mean, squares = moments(
                            x, weights[0, first:], sums[cloud.TOTAL, tile], lanes
                        )
                        sums[MOMENTS + 2 * state, tile] = mean
                        sums[MOMENTS + 2 * state + 1, tile] = squares
                    for row in range(states + 1 if step == length - 1 and len(problem.end) else 0):
                        for i in range(first, first + count):
                            keep_loop_rolled()
                            problem.end[series, row, i] = now[row, i]
            if phase in (COMBINE, WHOLE):
                totals[ROW] = totals[SHIFT] = -1
                if not is_running:
                    break
                is_observed = step >= 0 and is_forward and _know(known, time, inputs[t], y[t])
                row = -1 if step < 0 or not len(out) else t if is_forward else steps + t
                size = _combine(totals, sums, out, row, is_observed, bool(looks_ahead))
                if totals[STEP] < length and size < problem.options[0] * particles:
                    words = philox(0, replicate, time + 1, cloud.SHIFT_STREAM, key)
                    totals[SHIFT] = open_uniform(words[0], words[1])
                    combine.accumulate(sums, totals)
            if phase in (SELECT, WHOLE):
                row, following = int(totals[ROW]), int(totals[STEP]) + 1
                for tile in own_tiles:
                    if totals[SHIFT] >= 0:
                        ancestors = lineage[following * settings.smooths]
                        combine.choose_ancestors(weights, sums, totals, tile, ancestors)
                    if extras is None:
                        continue
                    for task in range(tile, states * len(levels) if row >= 0 else 0, tiles):
                        state, level = task // len(levels), levels[task % len(levels)]
                        x = generations[(row + 1) % slots if row < steps else 0, state, :particles]
                        mean, var = out[row, 1 + state], out[row, 1 + states + state]
                        out[row, 1 + 2 * states + task] = combine.quantile(
                            x, weights[0], sums[cloud.SCALE], mean, var, level
                        )


@inline
def _combine(
    totals: Floats, sums: Floats, out: Any, row: int, is_observed: bool, looks_ahead: bool
) -> float:
    """End the step. Returns the effective size that decides on resampling."""
    totals[LOG_TOTAL], size = combine.normalise(sums, 0)
    totals[STEP] += 1
    if totals[LOG_TOTAL] == -math.inf:
        totals[STEP], totals[cloud.LOGLIK] = cloud.FAILED, -math.inf
        return size
    if is_observed:
        totals[cloud.LOGLIK] += totals[LOG_TOTAL]
        totals[cloud.MIN_ESS] = min(totals[cloud.MIN_ESS], size)
    if row >= 0:
        totals[ROW], out[row, 0] = row, size
        combine.join_moments(sums, out[row])
    totals[LOG_AHEAD] = -math.inf
    if looks_ahead:
        log_total, size_ahead = combine.normalise(sums, cloud.AHEAD)
        totals[LOG_AHEAD] = log_total - totals[LOG_TOTAL]
        size = size_ahead if size_ahead < size else size
    return size
