"""Rank correlations."""

from dataclasses import dataclass

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import RankedPairs, Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool
from gpustat.resample._statistics.base import BuiltIn, Reducer, correlation_score
from gpustat.resample._statistics.ordering import levels, midranks, ordered_levels, reordered


@dataclass(frozen=True, kw_only=True)
class RankCorrelation(BuiltIn):
    """Kendall's tau-b, or Spearman's correlation of the midranks."""

    kendall: bool
    samples: tuple[int, int | None] = (2, 2)
    is_rowwise: bool = True

    @property
    def cost_per_value(self) -> float:
        return 5.0 if self.kendall else 1.0

    def rounding_gain(self, observations: int) -> float:
        return 0.0  # Rounding keeps the order of the values.

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        xp, (x, y) = device.xp, map(device.put, pool.samples.flat)
        y_levels, order = levels(y, xp), xp.argsort(x)
        pairs = RankedPairs(
            device.put(pool.rows[0])[order],
            ordered_levels(reordered(x, order, xp), xp),
            reordered(y_levels, order, xp),
            int(y_levels.max()) + 1,
        )

        def reduce(tile: Tile) -> Array:
            sums = kernels(device).concordance(self.kendall, pairs, tile)
            return (sums[:, 0] / xp.sqrt(sums[:, 1] * sums[:, 2])).clip(-1, 1)

        tables = 4 * pairs.levels * len(x) if device.is_gpu else pairs.levels
        return Reducer(reduce, 2 * x.size * self.cost_per_value, 48 * len(x) + tables)

    def scores(self, samples: Samples) -> list[Array] | None:
        if self.kendall:
            return None
        return [correlation_score(midranks(values)) for values in samples.flat]
