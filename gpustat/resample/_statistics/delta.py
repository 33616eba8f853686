"""The delta method's standard error of a moment statistic, as a statistic in its own right."""

from dataclasses import dataclass

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat.resample._kernels.arguments import Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool
from gpustat.resample._statistics.base import BuiltIn, Reducer
from gpustat.resample._statistics.moments import MomentStatistic
from gpustat.resample._statistics.regression import LeastSquares, factors_of_terms
from gpustat.resample._statistics.replicates import WORKSPACE
from gpustat.resample._statistics.sums import Sums, UnitTerms, sums_of_runs

_AT_ONCE = 512  # Replicates, since a chunk loops over the terms in Python.


@dataclass(frozen=True, kw_only=True)
class DeltaError(BuiltIn):
    """The standard error from the variance of the units' influences within strata.

    A unit's influence is the gradient of the statistic times the unit's terms. This gives s /
    sqrt(n) for a mean, and the sandwich estimator, by cluster if there are any, for regression
    coefficients.
    """

    statistic: MomentStatistic

    def shape(self, samples: Samples) -> tuple[int, ...]:
        return self.statistic.shape(samples)

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        xp, groups = device.xp, self.statistic.unit_terms(pool.samples, device)
        sum_functions = self.statistic.by_count(pool, device)[0]

        def reduce(tile: Tile) -> Array:
            sums, variance, first_row = [sum_of(tile) for sum_of in sum_functions], 0, 0
            for group, units in enumerate(pool.samples.distinct_units):
                sources = [
                    (self.statistic.gradient(sums, groups, g, device), groups[g])
                    for g in pool.samples.sharing(group)
                ]
                variance += _variance(sources, tile, first_row, device)
                first_row += units.count
            return xp.sqrt(xp.maximum(variance, 0))

        rows = int(np.prod(self.shape(pool.samples)))
        units = sum(terms.units.count for terms in groups)
        scratch = 16 * rows * sum(min(t.units.count, t.at_once) + 8 * t.shape[1] for t in groups)
        scratch += 16 * rows * sum(len(terms.units.bounds) for terms in groups)
        min_chunk = min(int(WORKSPACE / 4 / (scratch + units)), _AT_ONCE)
        return Reducer(reduce, 5.0 * rows * units + scratch, scratch, min_chunk)


@dataclass(frozen=True, kw_only=True)
class SandwichError(DeltaError):
    """For a regression on single observations, one weighted X'X serves all the coefficients."""

    statistic: LeastSquares

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        xp, (terms,) = device.xp, self.statistic.unit_terms(pool.samples, device)
        (sum_of,), size = self.statistic.by_count(pool, device)[0], terms.units.count
        entries = 1 + len(pool.samples.arrays)
        i, j = device.put_all(factors_of_terms(entries))

        def reduce(tile: Tile) -> Array:
            effects, residual = self.statistic.influence_factors(sum_of(tile), terms.centres, xp)
            totals: Array = 0
            for piece in terms.pieces():
                products = terms[piece]
                squares = (residual.transpose(1, 2, 0) @ products[:, :entries]) ** 2
                squares *= tile.table(piece)
                totals += products @ squares.transpose(0, 2, 1)
            totals = totals.transpose(1, 0, 2) * (2 - (i == j))[:, None, None]
            variance = (effects[:, i] * effects[:, j] * totals).sum(axis=1)
            return xp.sqrt(xp.maximum(variance, 0) * (size / (size - 1)))

        data_sets, count = terms.shape
        scratch = 24 * data_sets * (min(size, terms.at_once) + entries * count)
        min_chunk = min(int(WORKSPACE / 4 / (scratch + size)), _AT_ONCE)
        return Reducer(reduce, 0.5 * data_sets * count * size + scratch, scratch, min_chunk)


def delta_error(statistic: MomentStatistic, samples: Samples) -> BuiltIn:
    """Means and regressions of single observations have quicker forms of the same error."""
    if samples.units[0].are_plain and isinstance(statistic, LeastSquares):
        return SandwichError(name="standard error", statistic=statistic)
    if samples.units[0].are_plain and statistic.is_linear and len(samples.groups[0]) == 1:
        return MomentStatistic(name="standard error", formula=_error_of_means, products=True)
    return DeltaError(name="standard error", statistic=statistic)


def _error_of_means(*samples: Sums) -> Array:
    return samples[0].xp.sqrt(sum(x.variance() / x.size for x in samples))


def _variance(
    sources: list[tuple[Array, UnitTerms]], tile: Tile, first_row: int, device: Device
) -> Array:
    """`sources` are the gradient and the terms of each group that has these units."""
    gradient, terms = sources[0]
    bounds, sizes = terms.units.bounds, np.diff(terms.units.bounds)
    weights = 1 / np.maximum(sizes - 1, 1)
    squares, totals = 0, device.xp.zeros((*gradient.shape[:-1], len(sizes)))
    for piece in terms.pieces():
        strata = slice(
            bounds.searchsorted(piece.start, "right") - 1, bounds.searchsorted(piece.stop)
        )
        edges = bounds[strata.start : strata.stop + 1].clip(piece.start, piece.stop) - piece.start
        influence = sum(gradient @ source[piece] for gradient, source in sources)
        weighted = influence * tile.table(slice(first_row + piece.start, first_row + piece.stop))
        totals[..., strata] += sums_of_runs(weighted, edges[:-1], device)
        influence *= weighted
        squares += influence @ device.put((sizes * weights)[strata].repeat(np.diff(edges)))
    return squares - (totals * totals) @ device.put(weights)
