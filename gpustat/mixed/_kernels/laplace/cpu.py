"""Laplace's approximation on the CPU, a point to a lane. kernels/mixed/laplace.cu is its twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend import simd
from gpustat._backend.arrays import Floats
from gpustat._backend.elementary import exp, log
from gpustat._backend.jit import inline, kernel
from gpustat._backend.linking import keep_loops_plain
from gpustat._backend.simd import fma, load, select, splat, store, vabs, vmax, vmin
from gpustat.mixed._kernels.families.arguments import FULL_MOVE, LOG, LOGIT, MAX_EXPONENT
from gpustat.mixed._kernels.families.cpu import of_record
from gpustat.mixed._kernels.laplace.tables import (
    MAX_ITERATIONS,
    TOLERANCE,
    Layout,
    Structure,
    Trials,
)
from gpustat.mixed._kernels.slots import LANES, add_product, clear, get, put


def evaluate(model: Structure, layout: Layout, trials: Trials, out: Floats) -> None:
    _evaluate(model, layout, trials, simd.aligned((layout.size + 4) * LANES, np.float64), out)


@kernel
def _evaluate(model: Structure, at: Layout, trials: Trials, memory: Floats, out: Floats) -> None:
    keep_loops_plain()
    width, responses, values = at.gradient, np.empty(LANES, np.int64), np.empty(LANES)
    for first in range(0, len(out), LANES):
        for lane in range(LANES):
            row = min(first + lane, len(out) - 1)
            responses[lane] = response = trials.responses[row]
            for i in range(width):
                memory[i * LANES + lane] = trials.points[row, i]
            for j in range(at.step - at.mode):
                memory[(at.mode + j) * LANES + lane] = trials.modes[response, j]
        store(values, 0, _find_mode(model, at, trials, load(responses, 0, LANES), memory))
        _invert(model, at, memory)
        _differentiate(model, at, memory)
        for lane in range(min(LANES, len(out) - first)):
            out[first + lane, 0] = values[lane]
            for i in range(width):
                out[first + lane, 1 + i] = memory[(at.gradient + i) * LANES + lane]
            if trials.keeps_modes and values[lane] == values[lane]:
                for j in range(at.step - at.mode):
                    trials.modes[responses[lane], j] = memory[(at.mode + j) * LANES + lane]


@inline
def _find_mode(model: Structure, at: Layout, trials: Trials, responses: Any, memory: Floats) -> Any:
    """Newton's method. It leaves H factorised at the mode, and returns the approximation."""
    (records, fixed), zero = model.design.shape, splat(0.0, LANES)
    for record in range(records):
        eta = _predictor(model, record, at.mode, memory) + model.offset[record]
        for i in range(fixed):
            eta = fma(get(memory, i), model.design[record, i], eta)
        put(memory, at.eta + record, eta)
        put(memory, at.spare + record, zero)
    value, share, longest = zero, zero, zero + 1.0
    for iteration in range(MAX_ITERATIONS):
        value = _assemble(model, at, trials, responses, share, memory)
        value -= _factorise(model, at, memory) * 0.5
        if iteration == MAX_ITERATIONS - 1 or not simd.any_lane(longest > TOLERANCE):
            break
        _solve(model, at, memory)
        longest = zero
        for record in range(records):
            put(memory, at.spare + record, _predictor(model, record, at.step, memory))
            longest = vmax(longest, vabs(get(memory, at.spare + record)))
        share = select(longest > FULL_MOVE, vmax(log(longest + 1.0), FULL_MOVE) / longest, 1.0)
        for j in range(at.step - at.mode):
            add_product(memory, at.mode + j, share, get(memory, at.step + j))
    return select(longest <= TOLERANCE, value, math.nan)


@inline
def _predictor(model: Structure, record: int, unknowns: int, memory: Floats) -> Any:
    """A record's loadings times the vector that starts at `unknowns`."""
    total, links = splat(0.0, LANES), model.links
    for link in range(len(links)):
        loading = get(memory, links[link, 2]) * model.covariates[record, links[link, 1]]
        total = fma(loading, get(memory, unknowns + model.unknowns[record, links[link, 0]]), total)
    return total


@inline
def _set_loadings(model: Structure, at: Layout, record: int, memory: Floats) -> None:
    """It also clears `solved`."""
    links = model.links
    clear(memory, at.loadings, at.mode)
    for link in range(len(links)):
        covariate = model.covariates[record, links[link, 1]]
        add_product(memory, at.loadings + links[link, 0], get(memory, links[link, 2]), covariate)


@inline
def _assemble(
    model: Structure, at: Layout, trials: Trials, responses: Any, share: Any, memory: Floats
) -> Any:
    """Take this share of the moves, and form H and the gradient by v. Returns sum(l) - v'Pv / 2."""
    value = splat(0.0, LANES)
    clear(memory, at.step, at.factor)
    for column in range(at.step - at.mode):
        mode = get(memory, at.mode + column)
        for entry in range(model.starts[column], model.starts[column + 1]):
            row, prior = model.rows[entry], model.prior[entry]
            put(memory, at.factor + entry, splat(prior, LANES))
            if prior:
                add_product(memory, at.step + row, mode, -prior)
                if row != column:
                    add_product(memory, at.step + column, get(memory, at.mode + row), -prior)
        value = fma(mode * 0.5, get(memory, at.step + column), value)
    for record in range(len(model.design)):
        add_product(memory, at.eta + record, share, get(memory, at.spare + record))
        successes = simd.gather(trials.successes, record * len(trials.modes), responses)
        failures = simd.gather(trials.failures, record * len(trials.modes), responses)
        loglik, score, weight, derivative = _of_records(
            trials.link, successes, failures, get(memory, at.eta + record), at.size, memory
        )
        value += loglik
        put(memory, at.score + record, score)
        put(memory, at.weight + record, weight)
        put(memory, at.spare + record, derivative)
        _set_loadings(model, at, record, memory)
        pair = 0
        for j in range(at.solved - at.loadings):
            loading = get(memory, at.loadings + j)
            add_product(memory, at.step + model.unknowns[record, j], loading, score)
            for k in range(j + 1):
                entry = at.factor + model.pairs[record, pair + k]
                add_product(memory, entry, loading * weight, get(memory, at.loadings + k))
            pair += j + 1
    return value


@inline
def _of_records(
    link: int, successes: Any, failures: Any, eta: Any, scratch: int, memory: Floats
) -> tuple[Any, Any, Any, Any]:
    """`of_record` in each lane. The usual links have vector code."""
    if link == LOGIT:
        odds, total = exp(vmax(-vabs(eta), -700.0)), successes + failures
        likelier = 1.0 / (odds + 1.0)
        p = select(eta > 0.0, likelier, odds * likelier)
        q = select(eta > 0.0, odds * likelier, likelier)
        loglik = successes * vmin(eta, 0.0) - failures * vmax(eta, 0.0) - total * log(odds + 1.0)
        return loglik, successes * q - failures * p, total * p * q, total * p * q * (q - p)
    if link == LOG:
        mean = failures * exp(vmin(vmax(eta, -MAX_EXPONENT), MAX_EXPONENT))
        return successes * eta - mean, successes - mean, mean, mean
    put(memory, scratch, successes)
    put(memory, scratch + 1, failures)
    put(memory, scratch + 2, eta)
    for i in range(scratch * LANES, (scratch + 1) * LANES):
        memory[i], memory[i + LANES], memory[i + 2 * LANES], memory[i + 3 * LANES] = of_record(
            link, memory[i], memory[i + LANES], memory[i + 2 * LANES]
        )
    loglik, score = get(memory, scratch), get(memory, scratch + 1)
    return loglik, score, get(memory, scratch + 2), get(memory, scratch + 3)


@inline
def _factorise(model: Structure, at: Layout, memory: Floats) -> Any:
    """Returns the log determinant, which is NaN if a pivot is lost to rounding."""
    log_determinant, update = splat(0.0, LANES), 0
    for column in range(at.step - at.mode):
        start, stop = at.factor + model.starts[column], at.factor + model.starts[column + 1]
        pivot = get(memory, start)
        log_determinant += select((pivot > 0.0) & (pivot < math.inf), log(pivot), math.nan)
        put(memory, start, 1.0 / pivot)
        for i in range(start + 1, stop):
            multiplier = get(memory, i) * get(memory, start)
            for j in range(i, stop):
                target = at.factor + model.targets[update + j - i]
                add_product(memory, target, -multiplier, get(memory, j))
            put(memory, i, multiplier)
            update += stop - i
    return log_determinant


@inline
def _solve(model: Structure, at: Layout, memory: Floats) -> None:
    """Replace `step` with inverse(H) times it."""
    starts, rows = model.starts, model.rows
    for column in range(at.step - at.mode):
        value = get(memory, at.step + column)
        for entry in range(starts[column] + 1, starts[column + 1]):
            add_product(memory, at.step + rows[entry], -value, get(memory, at.factor + entry))
        put(memory, at.step + column, value * get(memory, at.factor + starts[column]))
    for column in range(at.step - at.mode - 1, -1, -1):
        value = get(memory, at.step + column)
        for entry in range(starts[column] + 1, starts[column + 1]):
            value -= get(memory, at.factor + entry) * get(memory, at.step + rows[entry])
        put(memory, at.step + column, value)


@inline
def _invert(model: Structure, at: Layout, memory: Floats) -> None:
    """Takahashi's recurrences, which take the factor's updates backwards."""
    update = len(model.targets)
    clear(memory, at.inverse, at.eta)
    for column in range(at.step - at.mode - 1, -1, -1):
        start, stop = model.starts[column], model.starts[column + 1]
        for i in range(stop - 1, start, -1):
            update -= stop - i
            multiplier = -get(memory, at.factor + i)
            add_product(
                memory, at.inverse + i, multiplier, get(memory, at.inverse + model.targets[update])
            )
            for j in range(i + 1, stop):
                known = get(memory, at.inverse + model.targets[update + j - i])
                add_product(memory, at.inverse + i, -known, get(memory, at.factor + j))
                add_product(memory, at.inverse + j, known, multiplier)
        diagonal = get(memory, at.factor + start)
        for i in range(start + 1, stop):
            diagonal -= get(memory, at.factor + i) * get(memory, at.inverse + i)
        put(memory, at.inverse + start, diagonal)


@inline
def _differentiate(model: Structure, at: Layout, memory: Floats) -> None:
    """The determinant pulls on each linear predictor, and a solve carries that through the mode."""
    (records, fixed), links = model.design.shape, model.links
    clear(memory, at.gradient, at.loadings)
    clear(memory, at.step, at.factor)
    for record in range(records):
        _set_loadings(model, at, record, memory)
        leverage, pair = splat(0.0, LANES), 0
        for j in range(at.solved - at.loadings):
            for k in range(j + 1):
                entry = get(memory, at.inverse + model.pairs[record, pair + k])
                add_product(memory, at.solved + j, entry, get(memory, at.loadings + k))
                if k < j:
                    add_product(memory, at.solved + k, entry, get(memory, at.loadings + j))
            pair += j + 1
        for j in range(at.solved - at.loadings):
            leverage = fma(get(memory, at.loadings + j), get(memory, at.solved + j), leverage)
        pull = leverage * get(memory, at.spare + record) * -0.5
        put(memory, at.spare + record, pull)
        for j in range(at.solved - at.loadings):
            add_product(
                memory, at.step + model.unknowns[record, j], pull, get(memory, at.loadings + j)
            )
        for link in range(len(links)):
            weight = get(memory, at.weight + record) * -model.covariates[record, links[link, 1]]
            solved = get(memory, at.solved + links[link, 0])
            add_product(memory, at.gradient + links[link, 2], weight, solved)
    _solve(model, at, memory)
    for record in range(records):
        score = get(memory, at.score + record)
        carried = get(memory, at.weight + record) * _predictor(model, record, at.step, memory)
        by_eta = score + get(memory, at.spare + record) - carried
        for i in range(fixed):
            add_product(memory, at.gradient + i, by_eta, model.design[record, i])
        for link in range(len(links)):
            unknown = model.unknowns[record, links[link, 0]]
            by_loading = by_eta * get(memory, at.mode + unknown)
            by_loading += score * get(memory, at.step + unknown)
            covariate = model.covariates[record, links[link, 1]]
            add_product(memory, at.gradient + links[link, 2], by_loading, covariate)
