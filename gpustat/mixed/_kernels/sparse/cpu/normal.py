"""The residual of the normal equations in one pass over the records, grouped by absorbed level.

Threads share the groups in parts. A column belongs to the first part that uses it, and each other
part adds to a ghost of its own, so that the result does not depend on the threads.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.hot_loops import keep_loop_rolled
from gpustat._backend.linking import pointer
from gpustat._backend.programs import Step
from gpustat._backend.simd import constant_or, fma, load, prefetch, splat, stack, store
from gpustat.mixed._kernels.sparse.arguments import (
    WIDTH,
    Absorbed,
    Blocks,
    Grouping,
    require_indexable,
)
from gpustat.mixed._kernels.sparse.cpu.arrangement import (
    MAX_PADDED_LENGTH,
    Rows,
    groups_of,
    padded,
    parts_of,
)
from gpustat.mixed._kernels.sparse.cpu.rows import (
    AHEAD,
    LARGE,
    MAX_K,
    NO_FLOATS,
    NO_INTEGERS,
    NO_VECTOR,
    TILE,
    block_arrays,
    given,
    has,
    presence,
)

_NO_COLUMNS = np.empty((0, 0))


class _Form(NamedTuple):
    """What a kernel knows when it is compiled. For a small model that is nothing.

    Attributes:
        k: The absorbed term's effects.
        is_by_trait: Whether that term has just one effect for each trait.
    """

    traits: int | None = None
    k: int | None = None
    length: int = 0
    shares_values: bool = False
    is_by_trait: bool = False
    has_covariates: int = -1
    has_twins: int = -1


class Normal:
    def __init__(
        self, design: sparse.csr_array, traits: int, grouping: Grouping | None = None
    ) -> None:
        require_indexable(design)
        is_large, height = design.nnz >= LARGE, design.shape[1]
        self.order, group_starts, levels = groups_of(design, traits, grouping)
        design = design[(self.order[:, None] * traits + np.arange(traits, dtype=np.int32)).ravel()]
        covariates, effect_traits, twins = NO_FLOATS, NO_INTEGERS, NO_INTEGERS
        if grouping:
            effect_traits, entries = grouping.traits.astype(np.int32), grouping.design.tocoo()
            if (entries.data != 1).any() or not grouping.is_complete:
                by_record = np.zeros((len(self.order), len(effect_traits)))
                by_record[entries.row // traits, entries.col % len(effect_traits)] = entries.data
                covariates = by_record[self.order].ravel()
            if grouping.twin is not None:  # Its effects are then read and written once a group.
                columns, firsts = grouping.twin
                twins = firsts[levels].astype(np.int32)
                design.data[(columns.start <= design.indices) & (design.indices < columns.stop)] = 0
                design.eliminate_zeros()
        rows = Rows(design.indptr.astype(np.int32), design.indices.astype(np.int32), design.data)
        self._form = _Form()
        if is_large:
            rows, is_by_trait = padded(rows), effect_traits.tolist() == list(range(traits))
            known = rows.length or 0, rows.shares_values, is_by_trait
            self._form = _Form(traits, len(effect_traits), *known, *presence((covariates, twins)))
        self._parts, renamed = parts_of(rows.starts[::traits][group_starts], rows.columns, height)
        self.spare, self._height = len(self._parts.ghosts), height
        self._work = (len(renamed) + 2 * len(rows.starts)) / (len(self._parts.bounds) - 1)
        largest = int(np.diff(group_starts).max(initial=0))
        self._arguments = (
            *(*self._parts, height, traits, self.order),
            *(NO_INTEGERS if rows.length else rows.starts, renamed, rows.values),
            *(group_starts, levels, twins, covariates, effect_traits, largest),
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
        is_known = self._form.traits is not None and not any(array.size for array in sides)
        known, width = presence((*by_record, *sides), is_known), x.shape[1]
        arguments = *self._arguments, matrices, *by_record, inverses, *sides, x, out
        parts, cost = range(len(self._parts.bounds) - 1), 1 + width // 4
        merged = self._parts.ghosts, self._height, out
        return [
            Step(_residual(self._form, width, known), parts, arguments, cost * self._work),
            Step(_merge_ghosts, range(self.spare), merged, cost, in_order=True),
        ]


def _merge_ghosts(start: int, stop: int, ghosts: Integers, height: int, out: Floats) -> None:
    width = out.shape[1]
    for ghost in range(start, stop):
        at, source = ghosts[ghost] * width, (height + ghost) * width
        if at >= 0 and width == WIDTH:
            store(out, at, load(out, at, WIDTH) + load(out, source, WIDTH))
        elif at >= 0:
            store(out, at, load(out, at, 1) + load(out, source, 1))


@cache
def _residual(form: _Form, width: int, known: tuple[int, ...]) -> Any:
    known_traits, known_k, length, shares_values, is_by_trait, has_covariates, has_twins = form
    has_index, has_scales, has_loads, has_effects, has_y, has_projected = known
    trait_capacity, effect_capacity = known_traits or MAX_K, known_k or MAX_K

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
        twins: Integers,
        covariates: Floats,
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
        errors, by_trait = stack(zero, trait_capacity), stack(zero, trait_capacity)
        sums, solved = stack(zero, effect_capacity), stack(zero, effect_capacity)
        column_of, value_of, start_of = pointer(columns, 0), pointer(values, 0), pointer(starts, 0)
        trait_of, record_of = pointer(effect_traits, 0), pointer(order, 0)
        with_twins, with_covariates = (
            has(len(twins), has_twins),
            has(len(covariates), has_covariates),
        )
        # Adding to -0 changes no number, so the compiler drops such additions.
        empty = splat(-0.0, width)
        shared = stack(zero, MAX_PADDED_LENGTH)
        for j in range(length if shares_values else 0):
            shared[j] = zero + values[j]
        for part in range(first_part, stop_part):
            for ghost in range(ghost_starts[part], ghost_starts[part + 1]):
                source = pointer(ghosts, 0)[ghost] * width
                store(x, (height + ghost) * width, load(x, source, width) if source >= 0 else zero)
                store(out, (height + ghost) * width, zero)
            for group in range(bounds[part], bounds[part + 1]):
                first = np.int64(pointer(group_starts, 0)[group]) if k else group
                stop = pointer(group_starts, 1)[group] if k else group + 1
                level = pointer(levels, 0)[group] if k else -1
                twin = pointer(twins, 0)[group] if with_twins else 0
                for a in range(k if with_twins and width > 1 else 0):
                    # A tile's groups come by size, an order that the hardware cannot foresee.
                    prefetch(x, (twin + a + TILE) * width)
                    prefetch(out, (twin + a + TILE) * width)
                for a in range(k):
                    is_loaded = has(len(loads), has_loads) and level >= 0
                    sums[a] = load(loads, (level * k + a) * width, width) if is_loaded else zero
                    solved[a] = load(x, (twin + a) * width, width) if with_twins else zero

                # First the weighted errors without the absorbed effects, and their sums.
                for r in range(first, stop):
                    if known_k:
                        keep_loop_rolled()
                    pattern = pointer(index, 0)[r] if has(len(index), has_index) else 0
                    precision, at = pointer(matrices, pattern * traits**2), (r - first) * traits
                    weight = pointer(scales, 0)[r] if has(len(scales), has_scales) else 1.0
                    for t in range(traits):
                        row, total = r * traits + t, empty
                        begin = row * length if length else np.int64(start_of[row])
                        for j in range(length or start_of[row + 1] - begin):
                            if width > 1:
                                later = column_of[min(begin + j + AHEAD, len(columns) - 1)] * width
                                prefetch(x, later)
                                prefetch(out, later)
                            term = load(x, column_of[begin + j] * width, width)
                            value = shared[j] if shares_values else empty + value_of[begin + j]
                            total = fma(term, -value, total)
                        if has(len(y), has_y):
                            total += load(y, (record_of[r] * traits + t) * width, width)
                        errors[t] = total
                    for a in range(k if with_twins else 0):
                        covariate = pointer(covariates, r * k)[a] if with_covariates else 1.0
                        t = a if is_by_trait else trait_of[a] * (traits > 1)
                        errors[t] = fma(solved[a], -covariate, errors[t])
                    for s in range(traits):
                        total = errors[0] * precision[s * traits]
                        for t in range(1, traits):
                            total = fma(errors[t], precision[s * traits + t], total)
                        by_trait[s] = total * weight
                        if k:
                            store(weighted, (at + s) * width, by_trait[s])
                    for a in range(k):
                        covariate = pointer(covariates, r * k)[a] if with_covariates else 1.0
                        t = a if is_by_trait else trait_of[a] * (traits > 1)
                        sums[a] = fma(by_trait[t], covariate, sums[a])

                for a in range(k):
                    total = empty
                    if level >= 0:
                        for b in range(k):
                            total = fma(sums[b], pointer(inverses, (level * k + a) * k)[b], total)
                        if has(len(effects), has_effects):
                            store(effects, (level * k + a) * width, total)
                    solved[a] = total
                for a in range(k if with_twins else 0):
                    sums[a] = load(out, (twin + a) * width, width)

                # Then the errors with those effects, which go back to the columns.
                for r in range(first, stop):
                    if known_k:
                        keep_loop_rolled()
                    pattern = pointer(index, 0)[r] if has(len(index), has_index) else 0
                    weight = pointer(scales, 0)[r] if has(len(scales), has_scales) else 1.0
                    for s in range(traits):
                        precision = pointer(matrices, (pattern * traits + s) * traits)
                        at = ((r - first) * traits + s) * width
                        total = load(weighted, at, width) if k else by_trait[s]
                        for a in range(k):
                            covariate = pointer(covariates, r * k)[a] if with_covariates else 1.0
                            t = a if is_by_trait else trait_of[a] * (traits > 1)
                            total = fma(solved[a], -precision[t] * weight * covariate, total)
                        if has(len(projected), has_projected):
                            store(projected, (record_of[r] * traits + s) * width, total)
                        row, by_trait[s] = r * traits + s, total
                        begin = row * length if length else np.int64(start_of[row])
                        for j in range(length or start_of[row + 1] - begin):
                            at = column_of[begin + j] * width
                            value = shared[j] if shares_values else empty + value_of[begin + j]
                            store(out, at, fma(total, value, load(out, at, width)))
                    for a in range(k if with_twins else 0):
                        covariate = pointer(covariates, r * k)[a] if with_covariates else 1.0
                        t = a if is_by_trait else trait_of[a] * (traits > 1)
                        sums[a] = fma(by_trait[t], covariate, sums[a])
                for a in range(k if with_twins else 0):
                    store(out, (twin + a) * width, sums[a])

    return residual
