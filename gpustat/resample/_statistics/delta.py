"""The delta method's standard error of a moment statistic, as a statistic in its own right."""

from dataclasses import dataclass
from typing import Any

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
from gpustat.resample._statistics.sums import Sums, UnitTerms

_AT_ONCE = 512  # Replicates, since a chunk loops over the terms and the strata in Python.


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
                variance += _variance(sources, tile, first_row, xp)
                first_row += units.count
            return xp.sqrt(xp.maximum(variance, 0))

        rows = int(np.prod(self.shape(pool.samples)))
        units = sum(terms.units.count for terms in groups)
        scratch = 16 * rows * sum(min(t.units.count, t.at_once) + 8 * t.shape[1] for t in groups)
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


def _variance(sources: list[tuple[Array, UnitTerms]], tile: Tile, first_row: int, xp: Any) -> Array:
    """`sources` are the gradient and the terms of each group that has these units."""
    variance, terms = 0, sources[0][1]
    for stratum in terms.units.spans:
        total = squares = 0
        for piece in terms.pieces(stratum):
            influence = sum(gradient @ source[piece] for gradient, source in sources)
            weighted = influence * tile.table(
                slice(first_row + piece.start, first_row + piece.stop)
            )
            ones = xp.ones(piece.stop - piece.start)  # A product is faster than a sum of few terms.
            total += weighted @ ones
            influence *= weighted
            squares += influence @ ones
        size = stratum.stop - stratum.start
        variance += (size * squares - total * total) / max(size - 1, 1)
    return variance
