"""Products with packed calls on a GPU: four launches for any number of columns."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat.mixed._kernels.packing import Calls

WIDTH = 8
THREADS = 256
MAX_TERMS = 2**17  # In a slice of the summed axis, so that its int32 sums cannot overflow.
MAX_PARTS = 128  # The blocks that share the measuring of a column.
_PRODUCTS, _DIGITS = "mixed/genotypes.cu", "mixed/digits.cu"


class Shape(NamedTuple):
    """The last four template arguments of a product, and the blocks to aim at for each SM."""

    warps: int
    tiles: int
    depth: int  # CHUNKS over animals, and ROWS over markers.
    stages: int
    blocks_per_sm: int


# The quickest on an H100, by (over animals, width, gaps).
SHAPES = {
    (True, 1, False): Shape(4, 1, 16, 4, 32),
    (True, 1, True): Shape(4, 1, 16, 4, 32),
    (True, WIDTH, False): Shape(4, 4, 4, 3, 6),
    (True, WIDTH, True): Shape(4, 2, 4, 3, 6),
    (False, 1, False): Shape(8, 2, 32, 4, 16),
    (False, 1, True): Shape(8, 2, 64, 4, 16),
    (False, WIDTH, False): Shape(4, 1, 128, 4, 6),
    (False, WIDTH, True): Shape(4, 1, 128, 3, 6),
}


class Card(NamedTuple):
    has_tensor_cores: bool  # With the asynchronous copies that feed them.
    multiprocessors: int
    shared_bytes: int


@cache
def card(xp: Any, index: int) -> Card:
    facts = xp.cuda.runtime.getDeviceProperties(index)
    return Card(facts["major"] >= 8, facts["multiProcessorCount"], facts["sharedMemPerBlockOptin"])


@dataclass(frozen=True)
class _Pass:
    """The sizes of one product, for one panel of columns."""

    over_animals: bool
    shape: Shape
    results_per_block: int
    terms_per_step: int
    steps: int
    digit_sets: int  # Missing calls take further digits over markers, and sums over animals.
    sum_sets: int

    @classmethod
    def of(cls, calls: Calls, width: int, over_animals: bool) -> "_Pass":
        shape, sets = SHAPES[over_animals, width, calls.has_gaps], 1 + calls.has_gaps
        tiles = shape.warps * shape.tiles
        if over_animals:
            step = 64 * shape.depth
            return cls(True, shape, 16 * tiles, step, blocks_for(calls.animals, step), 1, sets)
        steps = blocks_for(len(calls.words), shape.depth)
        return cls(False, shape, 64 * tiles, shape.depth, steps, sets, 1)

    @property
    def terms(self) -> int:
        return self.steps * self.terms_per_step


class Products:
    def __init__(self, calls: Calls, columns: int) -> None:
        xp = gpu.cupy()
        self._calls, self._card = calls, card(xp, xp.cuda.runtime.getDevice())
        self.uses_tensor_cores = self._card.has_tensor_cores
        self._width = width = 1 if columns == 1 else WIDTH
        self._panels = blocks_for(columns, width)
        self._passes = _Pass.of(calls, width, False), _Pass.of(calls, width, True)
        padded = self._panels * width
        digits = max(one.terms * one.digit_sets for one in self._passes)
        results = max(calls.animals, len(calls.words) * (1 + calls.has_gaps))
        self._digits = xp.empty(padded * digits, np.uint64)
        self._sums = xp.empty(2 * padded * results, np.int64)
        self._parts, self._summaries = xp.empty(2 * padded * MAX_PARTS), xp.empty(2 * padded)

    def times(self, effects: Array, out: Array, scale: float = 1.0) -> None:
        self._cut(self._passes[0], effects, self._calls.centres, len(out))
        self._multiply(self._passes[0], len(out))
        self._finish(self._passes[0], scale, out)

    def transposed_times(self, values: Array, out: Array, scale: float = 1.0) -> None:
        self._cut(self._passes[1], values, None, len(out))
        self._multiply(self._passes[1], len(out))
        self._finish(self._passes[1], scale, out)

    def _cut(self, sizes: _Pass, values: Array, centres: Array | None, results: int) -> None:
        source = values, *values.shape, self._width, centres
        parts = min(blocks_for(len(values) * self._width, 8 * THREADS), MAX_PARTS)
        Kernel(_DIGITS, "measure").launch((parts, self._panels), THREADS, *source, self._parts)
        sum_count = 2 * results * sizes.sum_sets * self._width
        blocks = blocks_for(max(sizes.terms * self._width, sum_count // 16), THREADS)
        layout = sizes.over_animals, sizes.digit_sets > 1, sizes.terms // WARP
        arrays = self._parts, parts, self._summaries, self._digits, self._sums, sum_count
        Kernel(_DIGITS, "cut").launch((blocks, self._panels), THREADS, *source, *layout, *arrays)

    def _multiply(self, sizes: _Pass, results: int) -> None:
        calls, width, shape = self._calls, self._width, sizes.shape
        operands = calls.words, *calls.words.shape, self._digits
        per_block = sizes.results_per_block if self.uses_tensor_cores else THREADS // width
        blocks = blocks_for(results, per_block)
        busy = shape.blocks_per_sm * self._card.multiprocessors // (blocks * self._panels)
        grid = blocks, min(max(busy, blocks_for(sizes.terms, MAX_TERMS)), sizes.steps), self._panels
        if not self.uses_tensor_cores:
            rest = sizes.terms // WARP, self._sums, results, calls.kind, calls.has_gaps
            kernel = Kernel(_PRODUCTS, "plain_product", (sizes.over_animals,))
            return kernel.launch(grid, (per_block, width), *operands, *rest)
        stage_bytes = sizes.terms_per_step * (per_block // 4 + 8 * width * sizes.digit_sets)
        stages = min(shape.stages, self._card.shared_bytes // stage_bytes)
        name = "over_animals" if sizes.over_animals else "over_markers"
        kernel = Kernel(_PRODUCTS, name, (width, calls.kind, calls.has_gaps, *shape[:3], stages))
        args = *operands, sizes.steps, self._sums, *[results] * (not sizes.over_animals)
        return kernel.launch(grid, WARP * shape.warps, *args, shared_bytes=stages * stage_bytes)

    def _finish(self, sizes: _Pass, scale: float, out: Array) -> None:
        layout = *out.shape, self._width, self._calls.centres, sizes.over_animals
        args = self._sums, *layout, sizes.sum_sets > 1, self._summaries, scale, out
        Kernel(_DIGITS, "finish").launch(blocks_for(out.size, THREADS), THREADS, *args)


def prepare(calls: Calls, columns: int) -> Products:
    return Products(calls, columns)


def unpack(words: Array, centres: Array, out: Array) -> None:
    kernel = Kernel(
        "mixed/unpack.cu", "unpack", ("float" if out.dtype == np.float32 else "double",)
    )
    args = words, words.shape[1], centres, *out.shape, out
    kernel.launch(blocks_for(out.size, THREADS), THREADS, *args)


def add_crossproducts(block: Array, total: Array) -> None:
    total += block.T @ block


def quadratic_forms(block: Array, lower: Array) -> Array:
    return (block @ lower * block).sum(axis=1)


def cholesky(matrix: Array) -> Array:
    with gpu.raising_linalg():
        return gpu.cupy().linalg.cholesky(matrix)


def invert(matrix: Array) -> tuple[Array, float]:
    xp = gpu.cupy()
    try:
        with gpu.raising_linalg():
            log_determinant = 2 * float(xp.log(xp.linalg.cholesky(matrix).diagonal()).sum())
            return xp.linalg.inv(matrix), log_determinant
    except np.linalg.LinAlgError:
        return matrix, np.nan
