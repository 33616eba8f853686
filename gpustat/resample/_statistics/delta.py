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


def delta_error(statistic: MomentStatistic, samples: Samples) -> BuiltIn:
    """For means of single observations, it is a formula in sums that are added as they come."""
    if statistic.is_linear and len(samples.groups[0]) == 1 and samples.units[0].are_plain:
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
