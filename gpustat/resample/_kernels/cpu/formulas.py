"""Traced formulas on lanes. One interpreter serves them all, so none has to be compiled."""

from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    arena,
    carve,
    gather,
    iota,
    load,
    scatter,
    splat,
    view,
    vmin,
)
from gpustat._backend.trace import Program, interpret
from gpustat.resample._kernels.cpu.tiles import WIDE


class Formula(NamedTuple):
    """A program's `code`, the `size` of its memory, and where its outputs start in that.

    Attributes:
        arena: What the memory is carved from.
    """

    code: Integers
    size: int
    first_output: int
    outputs: int
    arena: Integers


def prepared(program: Program, lanes: int) -> Formula:
    size, inputs = program.memory_size, sum(shape[0] for shape in program.inputs)
    return Formula(program.code, size, inputs, program.outputs[0][0], arena(8 * lanes * size))


def apply(formula: Program, items: Floats | None, *constants: Floats) -> Floats:
    """A formula's outputs for each item of each row, as (outputs, rows, items).

    Args:
        items: The formula's first input, as (rows or 1, items, numbers). None is one empty item.
        constants: Its other inputs, one or two, each as (rows, numbers).
    """
    items = np.empty((1, 1, 0)) if items is None else items
    results = np.empty((*formula.outputs[0], len(constants[0]), items.shape[1]))
    by_row = constants[0] if len(constants) == 1 else np.concatenate(constants, axis=1)
    offsets = np.empty((2, WIDE), np.int64)
    _apply(prepared(formula, WIDE), items, by_row, offsets, results.reshape(len(results), -1))
    return results


@inline
def set_constants(memory: Any, first: int, constants: Any, zero: Any) -> None:
    for k in range(len(constants)):
        memory[first + k] = zero + constants[k]


@inline
def lanes_from(first: int, stop: int) -> Any:
    """Numbers from `first` on. Lanes that would pass `stop` repeat the last, and so its results."""
    return view(vmin(view(iota(WIDE) + first, np.int64), stop - 1), np.uint64)


@inline
def conclude(formula: Any, memory: Any, target: Any, data_set: int, replicate: Any) -> None:
    """Run the formula, and write its outputs."""
    interpret(formula.code, memory)
    rows, columns = target.values.shape
    for k in range(formula.outputs):
        offset = (k * (rows // formula.outputs) + data_set) * columns - target.first
        scatter(target.values, offset, replicate, memory[formula.first_output + k])


@kernel
def _apply(
    formula: Formula, items: Floats, constants: Floats, offsets: Integers, results: Floats
) -> None:
    (item_rows, count, width), total = items.shape, results.shape[1]
    memory, row, item = carve(formula.arena, splat(0.0, WIDE), formula.size), 0, 0
    for first in range(0, total, WIDE):
        for lane in range(WIDE):
            offsets[0, lane] = (row * count * (item_rows > 1) + item) * width
            offsets[1, lane] = row * constants.shape[1]
            if first + lane + 1 < total:
                row, item = (row, item + 1) if item + 1 < count else (row + 1, 0)
        for k in range(width):
            memory[k] = gather(items, k, load(offsets, 0, WIDE))
        for k in range(constants.shape[1]):
            memory[width + k] = gather(constants, k, load(offsets, WIDE, WIDE))
        interpret(formula.code, memory)
        for k in range(formula.outputs):
            result = memory[formula.first_output + k]
            scatter(results, k * total, lanes_from(first, total), result)
