"""The residual of the normal equations in one pass over the records, grouped by absorbed level.

Threads share the groups in parts. A column belongs to the first part that uses it, and each other
part adds to a ghost of its own, so that the result does not depend on the threads.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import kernel
from gpustat._backend.linking import pointer
from gpustat._backend.loops import keep_loop_rolled
from gpustat._backend.programs import Step
from gpustat._backend.simd import constant_or, fma, load, splat, stack, store
from gpustat.mixed._kernels.sparse.arguments import (
    WIDTH,
    Absorbed,
    Blocks,
    Grouping,
    require_indexable,
)
from gpustat.mixed._kernels.sparse.cpu.rows import (
    LARGE,
    MAX_K,
    NO_INTEGERS,
    NO_VECTOR,
    TILE,
    block_arrays,
    given,
    has,
    presence,
)

MIN_ENTRIES_PER_PART = 25_000
MIN_ENTRIES_PER_GHOST = 16
MAX_PADDED_LENGTH, MAX_PADDING = 8, 1.35

_NO_COLUMNS = np.empty((0, 0))


class _Sizes(NamedTuple):
    """What a kernel knows when it is compiled: the traits, absorbed effects and row length."""

    traits: int | None = None
    k: int | None = None
    length: int | None = None


class Normal:
    def __init__(
        self, design: sparse.csr_array, traits: int, grouping: Grouping | None = None
    ) -> None:
        require_indexable(design)
        count, self._height = design.shape[0] // traits, design.shape[1]
        rows = design.indptr.astype(np.int32), design.indices.astype(np.int32)
        self.order, group_starts, levels = _groups(*rows, traits, grouping)
        k = len(grouping.traits) if grouping else 0
        covariates, effect_traits = np.zeros((count, k)), NO_INTEGERS
        if grouping:
            entries, effect_traits = grouping.design.tocoo(), grouping.traits.astype(np.int32)
            covariates[entries.row // traits, entries.col % k] = entries.data
        starts, columns, values, length = _reordered(design, traits, self.order)
        covariates, self._sizes = covariates[self.order], _Sizes()
        if design.nnz >= LARGE:
            self._sizes = _Sizes(traits, k, length)
            # Counts and halves are exact in half the bytes, and bandwidth is the limit.
            values, covariates = _narrowed(values), _narrowed(covariates)
        bounds, ghost_starts, self._ghosts, columns = _parts(
            starts[::traits][group_starts], columns, self._height
        )
        self.spare, self._parts = len(self._ghosts), range(len(bounds) - 1)
        self._work = (len(columns) + 2 * len(starts)) / len(self._parts)
        largest = int(np.diff(group_starts).max(initial=0))
        groups = group_starts, levels, covariates, effect_traits, largest
        starts = NO_INTEGERS if self._sizes.length else starts
        self._arguments = (
            *(bounds, ghost_starts, self._ghosts, self._height, traits),
            *(self.order, starts, columns, values, *groups),
        )

    def residual(
        self,
        x: Floats,
        out: Floats,
        precisions: Blocks,
        absorbed: Absorbed,
        y: Floats | None = None,
        projected: Floats | None = None,
    ) -> list[Step]:
        matrices, *by_record = block_arrays(precisions)
        inverses, loads, effects = (given(array, NO_VECTOR) for array in absorbed)
        sides = loads, effects, given(y, _NO_COLUMNS), given(projected, _NO_COLUMNS)
        # Only the product with a direction, which every iteration needs, gets a kernel of its own.
        is_known = self._sizes.traits is not None and not any(array.size for array in sides)
        known, width = presence((*by_record, *sides), is_known), x.shape[1]
        arguments = *self._arguments, matrices, *by_record, inverses, *sides, x, out
        cost, merged = 1 + width // 4, (self._ghosts, self._height, out)
        return [
            Step(_residual(*self._sizes, width, known), self._parts, arguments, cost * self._work),
            Step(_merge_ghosts, range(self.spare), merged, cost, in_order=True),
        ]


def _groups(
    starts: Integers, columns: Integers, traits: int, grouping: Grouping | None
) -> tuple[Integers, Integers, Integers]:
    """The order of the records, where each group starts in it, and each group's level.

    Groups that end in one tile of columns come together, while that is in the cache, and then
    those of one size, so that branches are regular. A record without a level is a group.
    """
    tiles = _last_columns(starts[::traits].copy(), columns) // TILE
    if grouping is None:
        order = np.argsort(tiles, kind="stable").astype(np.int32)
        return order, np.arange(len(order) + 1, dtype=np.int32), NO_INTEGERS
    count, is_alone = grouping.design.shape[1] // len(grouping.traits), grouping.levels < 0
    groups = np.where(is_alone, count - 1 + np.cumsum(is_alone), grouping.levels)
    sizes = np.bincount(groups, minlength=count)
    keys = np.zeros(len(sizes), np.int64)
    keys[groups] = tiles
    by_key = np.argsort(keys * 32 + sizes.clip(max=31), kind="stable")
    ranks = np.empty_like(by_key)
    ranks[by_key] = np.arange(len(by_key))
    arrays = (
        np.argsort(ranks[groups], kind="stable"),
        np.append(0, np.cumsum(sizes[by_key])),
        np.where(by_key < count, by_key, -1),
    )
    order, group_starts, levels = (array.astype(np.int32) for array in arrays)
    return order, group_starts, levels


def _reordered(
    design: sparse.csr_array, traits: int, order: Integers
) -> tuple[Integers, Integers, Floats, int | None]:
    """The rows in this order of records. Short ones are padded to one length, which unrolls."""
    design = design[(order[:, None] * traits + np.arange(traits, dtype=np.int32)).ravel()]
    starts, columns = design.indptr.astype(np.int32), design.indices.astype(np.int32)
    lengths = np.diff(starts)
    length = int(lengths.max(initial=0))
    if not 0 < length <= MAX_PADDED_LENGTH or length > MAX_PADDING * lengths.mean():
        return starts, columns, design.data, None
    is_entry = (np.arange(length) < lengths[:, None]).ravel()
    values = np.zeros(len(is_entry))
    values[is_entry] = design.data
    columns = columns[(np.cumsum(is_entry, dtype=np.int32) - 1).clip(0)]
    return np.arange(0, len(values) + 1, length, dtype=np.int32), columns, values, length


def _narrowed(values: Floats) -> Any:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values


def _parts(group_entries: Integers, columns: Integers, height: int) -> tuple[Integers, ...]:
    """The parts' bounds among the groups and ghosts, each ghost's column, and the new columns."""
    for most in (16, 4, 2):
        parts = int(np.clip(len(columns) // MIN_ENTRIES_PER_PART, 1, most))
        bounds = np.searchsorted(group_entries, np.linspace(0, len(columns), parts + 1))
        bounds[-1], renamed = len(group_entries) - 1, columns.copy()
        ghost_starts, ghosts = np.zeros(parts + 1, np.int64), np.empty(len(columns), np.int32)
        slots = np.full((height, 2), -1, np.int32)
        _make_ghosts(group_entries[bounds], renamed, slots, ghost_starts, ghosts)
        if ghost_starts[-1] * MIN_ENTRIES_PER_GHOST <= len(columns):
            break
    return bounds, ghost_starts, ghosts[: ghost_starts[-1]].copy(), renamed


@kernel
def _last_columns(starts: Integers, columns: Integers) -> Integers:
    last = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(last)):
        for entry in range(starts[row], starts[row + 1]):
            last[row] = max(last[row], columns[entry])
    return last


@kernel
def _make_ghosts(
    bounds: Integers, columns: Integers, slots: Integers, starts: Integers, ghosts: Integers
) -> None:
    """A column's slot holds the last part that used it, and its name in that part."""
    count = 0
    for part in range(len(bounds) - 1):
        for entry in range(bounds[part], bounds[part + 1]):
            column = columns[entry]
            if slots[column, 0] < 0:
                slots[column, 1] = column
            elif slots[column, 0] != part:
                slots[column, 1], ghosts[count] = len(slots) + count, column
                count += 1
            slots[column, 0], columns[entry] = part, slots[column, 1]
        starts[part + 1] = count


def _merge_ghosts(start: int, stop: int, ghosts: Integers, height: int, out: Floats) -> None:
    width = out.shape[1]
    for ghost in range(start, stop):
        at, source = ghosts[ghost] * width, (height + ghost) * width
        if width == WIDTH:
            store(out, at, load(out, at, WIDTH) + load(out, source, WIDTH))
        else:
            store(out, at, load(out, at, 1) + load(out, source, 1))


@cache
def _residual(
    known_traits: int | None,
    known_k: int | None,
    length: int | None,
    width: int,
    known: tuple[int, ...],
) -> Any:
    has_index, has_scales, has_loads, has_effects, has_y, has_projected = known
    trait_capacity, effect_capacity = known_traits or MAX_K, known_k or MAX_K
    known_length = length or 0

    def residual(
        first_part: int,
        stop_part: int,
        bounds: Integers,
        ghost_starts: Integers,
        ghosts: Integers,
        height: int,
        trait_count: int,
        order: Integers,
        starts: Integers,
        columns: Integers,
        values: Any,
        group_starts: Integers,
        levels: Integers,
        covariates: Any,
        effect_traits: Integers,
        largest_group: int,
        matrices: Floats,
        index: Integers,
        scales: Floats,
        inverses: Floats,
        loads: Floats,
        effects: Floats,
        y: Floats,
        projected: Floats,
        x: Floats,
        out: Floats,
    ) -> None:
        traits, k = constant_or(known_traits, trait_count), constant_or(known_k, len(effect_traits))
        zero, weighted = splat(0.0, width), np.empty(largest_group * traits * width)
        errors = stack(zero, trait_capacity)
        sums, solved = stack(zero, effect_capacity), stack(zero, effect_capacity)
        column_of, value_of, start_of = pointer(columns, 0), pointer(values, 0), pointer(starts, 0)
        trait_of, record_of = pointer(effect_traits, 0), pointer(order, 0)
        for part in range(first_part, stop_part):
            for ghost in range(ghost_starts[part], ghost_starts[part + 1]):
                store(x, (height + ghost) * width, load(x, ghosts[ghost] * width, width))
                store(out, (height + ghost) * width, zero)
            for group in range(bounds[part], bounds[part + 1]):
                first = np.int64(pointer(group_starts, 0)[group]) if k else group
                stop = pointer(group_starts, 1)[group] if k else group + 1
                level = pointer(levels, 0)[group] if k else -1
                for a in range(k):
                    is_loaded = has(len(loads), has_loads) and level >= 0
                    sums[a] = load(loads, (level * k + a) * width, width) if is_loaded else zero
                for r in range(first, stop):
                    if known_k:
                        keep_loop_rolled()
                    for t in range(traits):
                        row = r * traits + t
                        begin = row * known_length if known_length else start_of[row]
                        total = zero
                        if has(len(y), has_y):
                            total = load(y, (record_of[r] * traits + t) * width, width)
                        for j in range(known_length or start_of[row + 1] - begin):
                            term = load(x, column_of[begin + j] * width, width)
                            total = fma(term, -value_of[begin + j], total)
                        errors[t] = (
                            total * pointer(scales, 0)[r] if has(len(scales), has_scales) else total
                        )
                    pattern = pointer(index, 0)[r] if has(len(index), has_index) else 0
                    precision, at = pointer(matrices, pattern * traits**2), (r - first) * traits
                    for s in range(traits):
                        total = errors[0] * precision[s * traits]
                        for t in range(1, traits):
                            total = fma(errors[t], precision[s * traits + t], total)
                        store(weighted, (at + s) * width, total)
                    for a in range(k):
                        term = load(weighted, (at + trait_of[a] * (traits > 1)) * width, width)
                        sums[a] = fma(term, pointer(covariates, r * k)[a], sums[a])
                for a in range(k):
                    total = zero
                    if level >= 0:
                        for b in range(k):
                            total = fma(sums[b], pointer(inverses, (level * k + a) * k)[b], total)
                        if has(len(effects), has_effects):
                            store(effects, (level * k + a) * width, total)
                    solved[a] = total
                for r in range(first, stop):
                    if known_k:
                        keep_loop_rolled()
                    pattern = pointer(index, 0)[r] if has(len(index), has_index) else 0
                    weight = pointer(scales, 0)[r] if has(len(scales), has_scales) else 1.0
                    for s in range(traits):
                        precision = pointer(matrices, (pattern * traits + s) * traits)
                        total = load(weighted, ((r - first) * traits + s) * width, width)
                        for a in range(k):
                            share = precision[trait_of[a] * (traits > 1)] * weight
                            total = fma(solved[a], -share * pointer(covariates, r * k)[a], total)
                        if has(len(projected), has_projected):
                            store(projected, (record_of[r] * traits + s) * width, total)
                        row = r * traits + s
                        begin = row * known_length if known_length else start_of[row]
                        for j in range(known_length or start_of[row + 1] - begin):
                            at = column_of[begin + j] * width
                            store(out, at, fma(total, value_of[begin + j], load(out, at, width)))

    return residual
