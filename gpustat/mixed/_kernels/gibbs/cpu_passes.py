"""The CPU's passes over records and effects: a chain to a lane. `cpu.Passes` describes them."""

import math
from functools import cache
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline
from gpustat._backend.simd import fma, load, splat, store
from gpustat._core.streams import philox
from gpustat._core.variates import normal_between, open_uniform
from gpustat.mixed._kernels.gibbs.cpu_sites import TILE, WIDE
from gpustat.mixed._kernels.gibbs.stages import Rows
from gpustat.mixed._kernels.gibbs.state import SWEEP, is_settled, kept_draw


@inline
def _row_times(rows: Rows, row: int, x: Floats, lane: int, width: int) -> Any:
    starts, columns, values = rows
    total = splat(0.0, width)
    for entry in range(starts[np.uint64(row)], starts[np.uint64(row + 1)]):
        total = fma(load(x, columns[entry] * x.shape[1] + lane, width), values[entry], total)
    return total


@cache
def residual_kernel(width: int) -> Any:
    def subtract(start: int, stop: int, rows: Rows, y: Floats, x: Floats, errors: Floats) -> None:
        for lane in range(0, x.shape[1], width):
            for row in range(start, stop):
                error = y[np.uint64(row)] - _row_times(rows, row, x, lane, width)
                store(errors, row * x.shape[1] + lane, error)

    return subtract


@cache
def moments_kernel(width: int) -> Any:
    def add_moments(
        start: int, stop: int, clock: Integers, rows: Rows, x: Floats, chains: int, out: Floats
    ) -> None:
        if kept_draw(clock) < 0:
            return
        values = np.empty((TILE, width))
        for first in range(start, stop, TILE):
            count = min(TILE, stop - first)
            for lane in range(0, chains, width):
                for row in range(count):
                    store(values, row * width, _row_times(rows, first + row, x, lane, width))
                for row in range(count):
                    total = square = 0.0
                    for chain in range(width):
                        value = values[row, chain] if lane + chain < chains else 0.0
                        total, square = total + value, square + value * value
                    out[first + row, 0] += total
                    out[first + row, 1] += square

    return add_moments


@cache
def move_kernel(width: int) -> Any:
    def move(
        start: int,
        stop: int,
        is_free: Any,
        numbers: Integers,
        factors: Floats,
        shifts: Floats,
        x: Floats,
    ) -> None:
        _, effects, lanes = x.shape
        for first in range(start, stop, TILE):
            for effect in range(effects):
                for lane in range(0, lanes, width):
                    at = numbers[effect] * lanes + lane
                    factor, shift = load(factors, at, width), load(shifts, at, width)
                    for site in range(first, min(first + TILE, stop)):
                        if is_free[site, effect]:
                            offset = (site * effects + effect) * lanes + lane
                            store(x, offset, fma(load(x, offset, width), factor, shift))

    return move


@cache
def cross_kernel(width: int) -> Any:
    def cross(
        start: int,
        stop: int,
        clock: Integers,
        tiles: Integers,
        rows: Rows,
        x: Floats,
        errors: Floats,
        sums: Floats,
    ) -> None:
        if not is_settled(clock):
            return
        (_, traits, lanes), size, length = errors.shape, sums.shape[1], TILE * width + WIDE
        columns, partial, given = np.empty((size, length)), np.empty(WIDE), size - traits
        for tile in range(start, stop):
            first, count = tiles[tile], tiles[tile + 1] - tiles[tile]
            for lane in range(0, lanes, width):
                for a in range(size):
                    for row in range(count):
                        if a < given:
                            value = _row_times(rows, (first + row) * given + a, x, lane, width)
                        else:
                            at = ((first + row) * traits + a - given) * lanes + lane
                            value = load(errors, at, width)
                        store(columns, a * length + row * width, value)
                    store(columns, a * length + count * width, splat(0.0, WIDE))
                    for b in range(a + 1):
                        products = splat(0.0, WIDE)
                        for at in range(0, count * width, WIDE):
                            left = load(columns, a * length + at, WIDE)
                            products = fma(left, load(columns, b * length + at, WIDE), products)
                        store(partial, 0, products)
                        total = splat(0.0, width)
                        for at in range(0, WIDE, width):
                            total += load(partial, at, width)
                        store(sums, ((tile * size + a) * size + b) * lanes + lane, total)
                        store(sums, ((tile * size + b) * size + a) * lanes + lane, total)

    return cross


def add_tiles(start: int, stop: int, groups: Integers, sums: Floats, out: Floats) -> None:
    for group in range(start, stop):
        for column in range(out.shape[1]):
            out[group, column] = 0.0
        for tile in range(groups[group], groups[group + 1]):
            for column in range(out.shape[1]):
                out[group, column] += sums[tile, column]


def draw_liabilities(
    start: int,
    stop: int,
    bounds: Integers,
    values: Floats,
    key: int,
    clock: Integers,
    errors: Floats,
) -> None:
    cuts = len(bounds) - 2
    for category in range(cuts + 1):
        above = values.shape[1] - cuts + category
        for record in range(max(start, bounds[category]), min(stop, bounds[category + 1])):
            for chain in range(errors.shape[2]):
                low = values[chain, above - 1] if category > 0 else -math.inf
                high = values[chain, above] if category < cuts else math.inf
                w0, w1, _, _ = philox(record, chain, 0, clock[SWEEP], key)
                error, share = errors[record, 0, chain], open_uniform(w0, w1)
                errors[record, 0, chain] = normal_between(low + error, high + error, share)


def offset_shifts(start: int, stop: int, offsets: Floats, shifts: Floats, x: Floats) -> None:
    for slot in range(start, stop):
        for effect in range(len(shifts)):
            for chain in range(x.shape[1]):
                x[slot, chain] -= offsets[slot, effect] * shifts[effect, chain]


def store_draw(
    start: int,
    stop: int,
    clock: Integers,
    rows: Rows,
    x: Floats,
    values: Floats,
    traced: Integers,
    trace: Floats,
) -> None:
    draw, count = kept_draw(clock), values.shape[1]
    if draw < 0:
        return
    for chain in range(start, stop):
        for column in range(count):
            trace[draw, chain, column] = values[chain, column]
        for column in range(len(traced)):
            at = (draw * trace.shape[1] + chain) * trace.shape[2] + count + column
            store(trace, at, _row_times(rows, traced[column], x, chain, 1))
