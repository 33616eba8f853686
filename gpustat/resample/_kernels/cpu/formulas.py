"""Traced formulas on lanes. One interpreter serves them all, so none has to be compiled."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import arena, carve, gather, load, splat, store
from gpustat._backend.trace import Program, interpret
from gpustat.resample._kernels.cpu.tiles import LANES


class Formula(NamedTuple):
    """A program's `code`, the `size` of its memory, and where its outputs start in that.

    Attributes:
        arena: What the memory is carved from.
        lanes: Space for one vector.
    """

    code: Integers
    size: int
    first_output: int
    outputs: int
    arena: Integers
    lanes: Floats


def prepared(program: Program, lanes: int) -> Formula:
    size, inputs = program.memory_size, sum(shape[0] for shape in program.inputs)
    scratch = arena(8 * lanes * size), np.empty(lanes)
    return Formula(program.code, size, inputs, program.outputs[0][0], *scratch)


def apply(formula: Program, items: Floats | None, *constants: Floats) -> Floats:
    """A formula's outputs for each item of each row, as (outputs, rows, items).

    Args:
        items: The formula's first input, as (rows or 1, items, numbers). None is one empty item.
        constants: Its other inputs, one or two, each as (rows, numbers).
    """
    items = np.empty((1, 1, 0)) if items is None else items
    results = np.empty((*formula.outputs[0], len(constants[0]), items.shape[1]))
    by_row = constants[0] if len(constants) == 1 else np.concatenate(constants, axis=1)
    offsets = np.empty((2, LANES), np.int64)
    _apply(prepared(formula, LANES), items, by_row, offsets, results.reshape(len(results), -1))
    return results


@inline
def set_constants(memory: Any, first: int, constants: Any, zero: Any) -> None:
    for k in range(len(constants)):
        memory[first + k] = zero + constants[k]


@inline
def store_some(array: Any, offset: int, vector: Any, count: int, lanes: Any) -> None:
    """Store at most `count` of a vector's lanes, since another thread may own what follows."""
    if count >= len(lanes):
        store(array, offset, vector)
    else:
        store(lanes, 0, vector)
        for lane in range(count):
            array.flat[offset + lane] = lanes[lane]


@inline
def conclude(formula: Any, memory: Any, target: Any, data_set: int, first: int, stop: int) -> None:
    """Run the formula, and write the replicates from `first` on, but none from `stop` on."""
    interpret(formula.code, memory)
    rows, columns = target.values.shape
    offset, stride = data_set * columns + first - target.first, rows * columns
    if formula.outputs > 1:
        stride //= formula.outputs
    for k in range(formula.outputs):
        result = memory[formula.first_output + k]
        store_some(target.values, offset + k * stride, result, stop - first, formula.lanes)


@kernel
def _apply(
    formula: Formula, items: Floats, constants: Floats, offsets: Integers, results: Floats
) -> None:
    (item_rows, count, width), total = items.shape, results.shape[1]
    memory, row, item = carve(formula.arena, splat(0.0, LANES), formula.size), 0, 0
    for first in range(0, total, LANES):
        for lane in range(LANES):
            offsets[0, lane] = (row * count * (item_rows > 1) + item) * width
            offsets[1, lane] = row * constants.shape[1]
            if first + lane + 1 < total:
                row, item = (row, item + 1) if item + 1 < count else (row + 1, 0)
        for k in range(width):
            memory[k] = gather(items, k, load(offsets, 0, LANES))
        for k in range(constants.shape[1]):
            memory[width + k] = gather(constants, k, load(offsets, LANES, LANES))
        interpret(formula.code, memory)
        for k in range(formula.outputs):
            result = memory[formula.first_output + k]
            store_some(results, k * total + first, result, total - first, formula.lanes)
