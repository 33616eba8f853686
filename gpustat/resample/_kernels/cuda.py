"""Resampling on a GPU: the twins of the functions in `cpu`. A tile's lanes are a warp's."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import DEFAULT_SHARED_BYTES, WARP, Kernel, blocks_for
from gpustat._backend.trace import Program
from gpustat.resample._kernels.arguments import (
    COIN_STREAM,
    REPAIR_STREAM,
    RESTART_ATTEMPT,
    Centred,
    Draws,
    RankedPairs,
    Scan,
    Sorted,
    SortedPool,
    Split,
    SplitTable,
    Target,
    Tile,
    Urn,
    centre_step,
    draws_per_word,
    term_count,
)

LANES = WARP
THREADS = 256
CACHED_VALUES = 4096  # The most float64 values that a block keeps in shared memory.
SMALL_SAMPLE = 256  # Below this, a warp's lanes would have too few draws each to share a resample.
ROUNDS = 8  # Resamples for each team of a block, to amortise loading the values.
MAX_COUNTED_SORT = 2048  # Up to this length, counting ranks beats the launches of a real sort.


def _launch(file: str, name: str, template: tuple[Any, ...], threads: int, *args: Any) -> None:
    Kernel(f"resample/{file}.cu", name, template).launch(
        blocks_for(threads, THREADS), THREADS, *args
    )


@lru_cache(256)
def formula_kernel(name: str, formula: Program, *template: int) -> Kernel:
    code = formula.cuda(
        "terms", "constants", *["more_constants"] * len(formula.inputs[2:]), "outputs"
    )
    macros = ("FORMULA", code), ("OUTPUTS", formula.outputs[0][0])
    return Kernel("resample/formulas.cu", name, template, macros)


def _columns(chunk: Chunk, target: Target) -> tuple[Any, ...]:
    return target.values, target.values.shape[-1], chunk.start - target.first


def _as_arguments(tile: Tile) -> tuple[Any, ...]:
    draw_sets, _, units, _ = tile.cells.shape
    return tile.cells, draw_sets, units, tile.replicates


def count_draws(cells: Array, first_row: int, urn: Urn, draws: Draws, chunk: Chunk) -> None:
    data_sets, _, units, _ = cells.shape
    words = cells.view(np.uint32)  # There is no atomic addition of bytes.
    _draw(True, data_sets, urn, draws, chunk, units, first_row, words)


def list_draws(data_sets: int, urn: Urn, draws: Draws, chunk: Chunk) -> Array:
    picks = gpu.cupy().empty((data_sets, chunk.size, urn.slots), np.int32)
    _draw(False, data_sets, urn, draws, chunk, urn.slots, 0, picks.view(np.uint32))
    return picks


def _draw(counted: bool, data_sets: int, urn: Urn, draws: Draws, chunk: Chunk, *out: Any) -> None:
    resamples = data_sets * chunk.size
    common = data_sets, urn.slots, urn.choices, *draws, chunk.start, chunk.size
    if urn.block_length > 1:
        blocks = urn.block_length, urn.restart, RESTART_ATTEMPT
        _launch("draws", "draw_blocks", (counted,), resamples, *common, *blocks, *out)
    else:
        threads = resamples * blocks_for(urn.slots, 4 * urn.per_word)
        strata = len(urn.lows) > 0, urn.lows, urn.sizes
        _launch("draws", "draw_units", (counted,), threads, *common, urn.per_word, *strata, *out)


def normal_draws(
    data_sets: int, size: int, draws: Draws, chunk: Chunk, exponential: bool = False
) -> Array:
    pairs = blocks_for(size, 2)
    normals = gpu.cupy().empty((data_sets, chunk.size, 2 * pairs))
    args = data_sets, pairs, *draws, chunk.start, chunk.size, exponential, normals
    _launch("draws", "normal_draws", (), data_sets * chunk.size * pairs, *args)
    return normals[..., :size]


def split(rule: Split, chunk: Chunk) -> Tile:
    shape = 1, blocks_for(chunk.size, LANES), rule.units, LANES
    cells = gpu.cupy().full(shape, max(rule.start, 0), np.uint8)
    args = *rule, COIN_STREAM, REPAIR_STREAM, chunk.start, chunk.size, cells
    _launch("arrangements", "split", (), chunk.size, *args)
    return Tile(cells, chunk.size)


def shuffle(labels: Array, urn: Urn, draws: Draws, chunk: Chunk) -> Array:
    shuffled = gpu.cupy().empty((len(labels), chunk.size), labels.dtype)
    args = labels, urn.slots, urn.lows, urn.sizes, draws.key, draws.stream, chunk.start, chunk.size
    label_type = "u8" if labels.dtype == np.uint8 else "int"
    _launch("arrangements", "shuffle", (label_type,), chunk.size, *args, shuffled)
    return shuffled.T


def enumerate_labels(rest: Array, steps: Array, total: int, chunk: Chunk) -> Tile:
    cells = gpu.cupy().empty((1, blocks_for(chunk.size, LANES), len(rest), LANES), np.int32)
    cells[...] = rest[:, None]
    args = steps, len(steps), total, len(rest), chunk.start, chunk.size, cells
    _launch("arrangements", "enumerate_labels", (), chunk.size, *args)
    return Tile(cells, chunk.size)


def table_chi_squares(rows: Array, columns: Array, draws: Draws, chunk: Chunk) -> Array:
    unplaced, statistics = map(gpu.cupy().empty, [(len(columns), chunk.size), chunk.size])
    args = rows, len(rows), columns, len(columns), draws.key, draws.stream, chunk.start, chunk.size
    _launch("tables", "table_chi_squares", (), chunk.size, *args, unplaced, statistics)
    return statistics


def centre(values: Array, products: bool) -> Centred:
    xp, (data_sets, size, width) = gpu.cupy(), values.shape
    constants = xp.empty((data_sets, width + 2 * term_count(width, products)))
    centred = Centred(xp.empty(values.shape), constants)
    Kernel("resample/moments.cu", "centre", (width, products)).launch(
        data_sets,
        WARP if size < SMALL_SAMPLE else THREADS,
        values,
        size,
        centre_step(size),
        *centred,
    )
    return centred


def apply(formula: Program, items: Array | None, *constants: Array) -> Array:
    item_shape, (rows, width) = (1, 1, 0) if items is None else items.shape, constants[0].shape
    results = gpu.cupy().empty((*formula.outputs[0], rows, item_shape[1]))
    more = (constants[1], constants[1].shape[1]) if len(constants) > 1 else (None, 0)
    args = items, *item_shape, constants[0], rows, width, *more, results
    blocks = blocks_for(rows * item_shape[1], THREADS)
    formula_kernel("apply", formula).launch(blocks, THREADS, *args)
    return results


def drawn_moments(
    formula: Program, data: Centred, draws: Draws, chunk: Chunk, target: Target
) -> None:
    data_sets, size, width = data.deviations.shape
    products = formula.inputs[0][0] > term_count(width, False)
    team, cached = 1 if size < SMALL_SAMPLE else WARP, width * size <= CACHED_VALUES
    per_block = THREADS // team * (ROUNDS if cached and team > 1 else 1)
    formula_kernel("drawn_moments", formula, width, products, team, CACHED_VALUES * cached).launch(
        *(data_sets * blocks_for(chunk.size, per_block), THREADS),
        *(*data, data_sets, size, draws_per_word(size), *draws, chunk.start, chunk.size, per_block),
        *_columns(chunk, target),
    )


def split_moments(
    formula: Program, table: SplitTable, rule: Split, chunk: Chunk, target: Target
) -> None:
    (data_sets, origins, _), words = table.values.shape, blocks_for(rule.units, 32)
    threads = min(128, DEFAULT_SHARED_BYTES // (4 * words) // WARP * WARP)
    formula_kernel("split_moments", formula, table.both).launch(
        *(blocks_for(chunk.size, threads), threads),
        *(table.values, table.constants, data_sets, origins, words),
        *(*rule, COIN_STREAM, REPAIR_STREAM, chunk.start, chunk.size, *_columns(chunk, target)),
        shared_bytes=4 * words * threads,
    )


def weighted_sums(values: Array, products: bool, rows: Array, label: int, tile: Tile) -> Array:
    data_sets, size, width = values.shape
    sums = gpu.cupy().empty((data_sets, term_count(width, products), tile.replicates))
    args = values, data_sets, size, rows, label, *_as_arguments(tile), sums
    _launch("moments", "weighted_sums", (width, products), data_sets * tile.replicates, *args)
    return sums


def scan(kind: Scan, proportion: float, data: SortedPool, sample: int, tile: Tile) -> Array:
    data_sets, size = data.values.shape
    sums = gpu.cupy().empty((data_sets, 4, tile.replicates))
    args = proportion, *data, data_sets, size, sample, *_as_arguments(tile), sums
    _launch("scans", "scan", (int(kind),), data_sets * tile.replicates, *args)
    return sums


def sort(values: Array) -> Sorted:
    xp, (rows, size) = gpu.cupy(), values.shape
    if size > MAX_COUNTED_SORT:
        order = xp.argsort(values)
        return Sorted(xp.take_along_axis(values, order, 1), xp.argsort(order).astype(np.uint32))
    data = Sorted(xp.empty(values.shape), xp.empty(values.shape, np.uint32))
    _launch("quantiles", "rank_values", (), values.size, values, rows, size, *data)
    return data


def drawn_quantiles(
    data: Sorted, rank: int, weight: float, draws: Draws, chunk: Chunk, target: Target
) -> None:
    data_sets, size = data.values.shape
    _launch(
        *("quantiles", "drawn_quantiles", (THREADS // WARP,), data_sets * chunk.size * WARP),
        *(*data, data_sets, size, draws_per_word(size), rank, weight),
        *(*draws, chunk.start, chunk.size, *_columns(chunk, target)),
    )


def concordance(kendall: bool, pairs: RankedPairs, tile: Tile) -> Array:
    xp, (data_sets, size) = gpu.cupy(), pairs.rows.shape
    sums = xp.empty((data_sets, 3, tile.replicates))
    tables = xp.zeros((pairs.levels + 1, data_sets * tile.replicates), np.int32)
    args = *pairs, data_sets, size, *_as_arguments(tile), tables, sums
    _launch("concordance", "concordance", (kendall,), data_sets * tile.replicates, *args)
    return sums
