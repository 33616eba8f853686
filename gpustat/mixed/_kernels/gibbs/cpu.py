"""The passes of a sweep on the CPU: a chain to a lane. Sums go by tiles, whatever the threads."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel
from gpustat._backend.simd import (
    aligned,
    arena,
    fma,
    load,
    splat,
    store,
)
from gpustat._core.streams import philox
from gpustat.mixed._kernels.gibbs.cpu_sites import TILE, WIDE, WIDTH, sites_kernel
from gpustat.mixed._kernels.gibbs.stages import Sweep, cut

ENTRY_COST = 5.0
MIN_SHARED_COST = 1e6  # Nanoseconds of work, below which threads would not pay.


class Passes:
    """The state `x` and the residuals of all `lanes` chains, and what a sweep does to them."""

    def __init__(self, layout: Sweep, y: Floats, lanes: int) -> None:
        self._layout, self._y, self._width = layout, y, min(lanes, WIDTH)
        self.x = aligned(layout.size * lanes, np.float64).reshape(-1, lanes)
        self._errors = aligned(y.size * lanes, np.float64).reshape(*y.shape, lanes)
        self._design, self._regressors = _rows(layout.design), _rows(layout.regressors)
        self._report, self._record_tiles = _rows(layout.report), cut(layout.pattern_starts, TILE)
        self._tiles = [cut(stage.colours, TILE) for stage in layout.stages]
        self._rounds = [
            _rounds(tiles, stage.colours, stage.work)
            for tiles, stage in zip(self._tiles, layout.stages, strict=True)
        ]

    def refresh(self) -> None:
        """Set the residuals to y - W x."""
        args = self._design, self._y.reshape(-1), self.x, self._errors
        _run_range(_residual_kernel(self._width), self._y.size, self._layout.design.nnz, *args)

    def draw_liabilities(self, cuts: Floats, key: int, sweep: int) -> None:
        """Replace residuals from 0 by those of liabilities between each pattern's `cuts`."""
        args = self._layout.pattern_starts, cuts, key, sweep, self._errors
        _run_range(_draw_liabilities, len(self._y), 20 * self._errors.size, *args)

    def draw_stage(
        self, number: int, precisions: Floats, prior: Floats, key: int, sweep: int
    ) -> Floats:
        """Draw each site given all others. Returns U'QU, to be made symmetric, above 1'QU."""
        stage, tiles, lanes = self._layout.stages[number], self._tiles[number], self.x.shape[1]
        effects = len(prior)
        sizes = (effects, 1) if effects <= 2 and self._y.shape[1] == 1 else (None, None)
        sums = np.empty((len(tiles) - 1, effects + 1, effects, lanes))
        state = precisions, prior, key, sweep, stage.of(self.x), self._errors

        def draw(start: int, stop: int, first: int) -> None:
            span, scratch = slice(first + start, first + stop), arena(100 * (effects + 2) ** 2)
            bounds = tiles[span.start : span.stop + 1]
            sites_kernel(self._width, *sizes)(stage.sites, bounds, *state, sums[span], scratch)

        for first, last, entries in self._rounds[number]:
            _run_range(draw, last - first, entries, first)
        return sums.sum(axis=0)

    def cross_products(self) -> Floats:
        """Cross-products of the regressors and then the residuals, summed within each pattern."""
        (records, traits), tiles, layout = self._y.shape, self._record_tiles, self._layout
        size = layout.regressors.shape[0] // records + traits
        sums = np.empty((len(tiles) - 1, size, size, self.x.shape[1]))
        args = tiles, self._regressors, self.x, self._errors, sums
        _run_range(_cross_kernel(self._width), len(sums), layout.regressors.nnz, *args)
        return np.add.reduceat(sums, np.searchsorted(tiles, layout.pattern_starts[:-1]))

    def move(self, number: int, factors: Floats, shifts: Floats) -> None:
        """Scale and shift each effect of a stage."""
        stage = self._layout.stages[number]
        args = stage.sites.is_free, factors, shifts, stage.of(self.x)
        _run_range(_move_kernel(self._width), len(stage.work), stage.sites.is_free.size, *args)

    def add_moments(self, chains: int, moments: Floats) -> None:
        """Add each reported effect and its square, over the first `chains`."""
        args = self._report, self.x, chains, moments
        _run_range(_moments_kernel(self._width), len(moments), self._layout.report.nnz, *args)


def _rows(matrix: sparse.csr_array) -> tuple[Integers, Integers, Floats]:
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


def _run_range(work: Callable[..., None], count: int, entries: int, *args: Any) -> None:
    """Call work(start, stop, *args) to cover `count`; in one call if the entries are few."""
    cost = ENTRY_COST * entries
    if cost < MIN_SHARED_COST:
        work(0, count, *args)
    else:
        batch.run(lambda c: work(c.start, c.stop, *args), count, CPU, cost=cost / count, label=None)


def _rounds(tiles: Integers, colours: Integers, work: Integers) -> list[tuple[int, int, int]]:
    """Ranges of tiles to draw in turn, each with its number of entries.

    A large colour is one range, which threads share. Small ones in a row are joined and given 0
    entries, so that one thread draws them in order.
    """
    rounds: list[tuple[int, int, int]] = []
    for start, stop in pairwise(colours):
        first, last = np.searchsorted(tiles, [start, stop]).tolist()
        entries = int(work[start:stop].sum())
        if settings.thread_count() > 1 and ENTRY_COST * entries >= MIN_SHARED_COST:
            rounds.append((first, last, entries))
        else:
            rounds.append((rounds.pop()[0] if rounds and not rounds[-1][2] else first, last, 0))
    return rounds


@inline
def _row_times(rows: Any, row: int, x: Floats, lane: int, width: int) -> Any:
    starts, columns, values = rows
    total = splat(0.0, width)
    for entry in range(starts[row], starts[row + 1]):
        total = fma(load(x, columns[entry] * x.shape[1] + lane, width), values[entry], total)
    return total


@cache
def _residual_kernel(width: int) -> Any:
    @kernel
    def subtract(start: int, stop: int, rows: Any, y: Floats, x: Floats, errors: Floats) -> None:
        for lane in range(0, x.shape[1], width):
            for row in range(np.uint64(start), np.uint64(stop)):
                error = y[row] - _row_times(rows, np.uint32(row), x, lane, width)
                store(errors, np.int64(row) * x.shape[1] + lane, error)

    return subtract


@cache
def _moments_kernel(width: int) -> Any:
    @kernel
    def add_moments(start: int, stop: int, rows: Any, x: Floats, chains: int, out: Floats) -> None:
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
def _move_kernel(width: int) -> Any:
    @kernel
    def move(
        start: int, stop: int, is_free: Any, factors: Floats, shifts: Floats, x: Floats
    ) -> None:
        _, effects, lanes = x.shape
        for first in range(start, stop, TILE):
            for effect in range(effects):
                for at in range(effect * lanes, (effect + 1) * lanes, width):
                    factor, shift = load(factors, at, width), load(shifts, at, width)
                    for site in range(first, min(first + TILE, stop)):
                        if is_free[site, effect]:
                            offset = site * effects * lanes + at
                            store(x, offset, fma(load(x, offset, width), factor, shift))

    return move


@cache
def _cross_kernel(width: int) -> Any:
    @kernel
    def cross(
        start: int, stop: int, tiles: Integers, rows: Any, x: Floats, errors: Floats, sums: Floats
    ) -> None:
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


@inline
def _tail(z: float) -> float:
    return 0.5 * math.erfc(z * math.sqrt(0.5))


@inline
def _between(low: float, high: float, uniform: float) -> float:
    """A truncated normal draw by inversion, from the nearer tail.

    The quantile is Abramowitz and Stegun's 26.2.23, refined by a step of Halley's method.
    """
    sign = 1.0 if low > -high else -1.0
    near, far = (low, high) if sign > 0 else (-high, -low)
    beyond = _tail(far)
    above = beyond + (uniform if sign > 0 else 1 - uniform) * (_tail(near) - beyond)
    tail = max(min(above, 1 - above), 1e-300)
    t = math.sqrt(-2 * math.log(tail))
    z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    newton = (_tail(z) - tail) * math.sqrt(2 * math.pi) * math.exp(z * z / 2)
    z += newton / (1 - z * newton / 2)
    return sign * min(max(z if above < 0.5 else -z, near), far)


@kernel
def _draw_liabilities(
    start: int, stop: int, bounds: Integers, cuts: Floats, key: int, sweep: int, errors: Floats
) -> None:
    for category in range(len(bounds) - 1):
        for record in range(max(start, bounds[category]), min(stop, bounds[category + 1])):
            for chain in range(errors.shape[2]):
                high, low, _, _ = philox(record, chain, 0, sweep, key)
                uniform = ((high << 20 | low >> 12) + 0.5) * 2.0**-52
                error = errors[record, 0, chain]
                errors[record, 0, chain] = _between(
                    cuts[category, chain] + error, cuts[category + 1, chain] + error, uniform
                )
