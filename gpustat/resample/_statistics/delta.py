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
from gpustat.resample._statistics.replicates import WORKSPACE
from gpustat.resample._statistics.sums import UnitTerms

_STEP = 1e-20  # Relative to the term. A complex step has no cancellation, so it may be tiny.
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
        sum_functions, centres = self.statistic.by_count(pool, device)
        steps = [_STEP * _magnitudes(terms) + 1e-300 for terms in groups]

        def gradient(sums: list[Array], group: int) -> Array:
            """By complex steps, as (values, data sets, replicates, terms)."""
            partials = []
            for term in range(sums[group].shape[1]):
                perturbed, step = [table.astype(complex) for table in sums], steps[group][:, term]
                perturbed[group][:, term] += 1j * step
                partials.append(self.statistic.evaluate(perturbed, centres, device).imag / step)
            return xp.stack(partials, axis=-1)

        def reduce(tile: Tile) -> Array:
            sums, variance, first_row = [sum_of(tile) for sum_of in sum_functions], 0, 0
            for group, units in enumerate(pool.samples.distinct_units):
                sources = [(gradient(sums, g), groups[g]) for g in pool.samples.sharing(group)]
                variance += _variance(sources, tile, first_row)
                first_row += units.count
            return xp.sqrt(xp.maximum(variance, 0))

        rows = int(np.prod(self.shape(pool.samples)))
        units = sum(terms.units.count for terms in groups)
        scratch = 16 * rows * sum(min(t.units.count, t.at_once) + 8 * t.shape[1] for t in groups)
        min_chunk = min(int(WORKSPACE / 4 / (scratch + units)), _AT_ONCE)
        return Reducer(reduce, 5.0 * rows * units + scratch, scratch, min_chunk)


def _magnitudes(terms: UnitTerms) -> Array:
    return sum(abs(terms[piece]).sum(axis=-1, keepdims=True) for piece in terms.pieces())


def _variance(sources: list[tuple[Array, UnitTerms]], tile: Tile, first_row: int) -> Array:
    """`sources` are the gradient and the terms of each group that has these units."""
    variance, terms = 0, sources[0][1]
    for stratum in terms.units.spans:
        total = squares = 0
        for piece in terms.pieces(stratum):
            influence = sum(gradient @ source[piece] for gradient, source in sources)
            weighted = influence * tile.table(
                slice(first_row + piece.start, first_row + piece.stop)
            )
            total += weighted.sum(axis=-1)
            influence *= weighted
            squares += influence.sum(axis=-1)
        size = stratum.stop - stratum.start
        variance += (size * squares - total * total) / max(size - 1, 1)
    return variance
