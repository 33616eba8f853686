"""Quantiles and trimmed means: averages over a window of ranks."""

from dataclasses import dataclass

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._kernels import cuda, kernels
from gpustat.resample._kernels.arguments import Scan, Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool, Resampler
from gpustat.resample._schemes.cases import Cases
from gpustat.resample._statistics.base import BuiltIn, Reducer
from gpustat.resample._statistics.ordering import order_pool, reordered
from gpustat.resample._statistics.replicates import Replicates


@dataclass(frozen=True, kw_only=True)
class RankWindow(BuiltIn):
    """The mean over a window of ranks. For two samples, it is the first's minus the second's."""

    kind: Scan
    proportion: float

    @property
    def is_quantile(self) -> bool:
        return self.kind == Scan.QUANTILE

    def value(self, samples: Samples, device: Device) -> Array:
        averages = [self._average(device.xp.sort(device.put(x))) for x in samples.flat]
        return _difference(averages).reshape(samples.batch)

    def has_linear_jackknife(self, samples: Samples) -> bool:
        return samples.clusters is None

    def jackknife(self, samples: Samples, group: int, rows: int, device: Device) -> Array:
        if not self.has_linear_jackknife(samples):
            return super().jackknife(samples, group, rows, device)
        values = _difference(
            [
                self._without_each(x)
                if number in samples.groups[group]
                else self._average(np.sort(x))
                for number, x in enumerate(samples.flat)
            ]
        )
        units = samples.units[group]
        return values if units.are_plain else values[:, units.members]

    def replicates(self, resampler: Resampler) -> Replicates:
        wants_histogram = self.is_quantile and resampler.device.is_gpu
        if isinstance(resampler, Cases) and resampler.is_plain and wants_histogram:
            return self._by_histogram(resampler)
        return super().replicates(resampler)

    def reducer(self, pool: Pool, device: Device) -> Reducer:
        if pool.labelled:
            pooled = order_pool(pool, device)
            scans = [(pooled, sample) for sample in range(pool.labelled)]
        else:
            samples_and_rows = zip(pool.samples.arrays, pool.rows, strict=True)
            scans = [
                (order_pool(Pool(Samples((x,)), [rows]), device), 0) for x, rows in samples_and_rows
            ]

        def reduce(tile: Tile) -> Array:
            scan = kernels(device).scan
            return _difference(
                [scan(self.kind, self.proportion, *source, tile)[:, 2] for source in scans]
            )

        return Reducer(
            reduce, sum(data.values.size for data, _ in scans), 80 * pool.samples.data_sets
        )

    def _window(self, size: int) -> tuple[int, int, float]:
        """The first rank and the number of ranks, and the weight of the window one rank higher."""
        if not self.is_quantile:
            return int(self.proportion * size), size - 2 * int(self.proportion * size), 0.0
        rank, weight = divmod(self.proportion * (size - 1), 1)
        return int(rank), 1, weight

    def _average(self, ordered: Array) -> Array:
        start, length, weight = self._window(ordered.shape[1])
        low = ordered[:, start : start + length].mean(axis=1, keepdims=True)
        return low + weight * (ordered[:, start + 1, None] - low) if weight else low

    def _without_each(self, values: Floats) -> Floats:
        """The statistic with each value left out in turn, in linear time.

        Leaving out a value widens the window by one rank and removes that value, clipped to the
        window's range.
        """
        ordered, (start, length, weight) = np.sort(values), self._window(values.shape[1] - 1)

        def average(first: int) -> Floats:
            lowest, wider = ordered[:, first, None], ordered[:, first : first + length + 1]
            averages = values.clip(lowest, wider[:, -1:])
            averages -= lowest + (wider - lowest).sum(axis=1, keepdims=True)
            averages /= -length
            averages += lowest
            return averages

        low = average(start)
        return low + weight * (average(start + 1) - low) if weight else low

    def _by_histogram(self, cases: Cases) -> Replicates:
        device, samples, sorted_samples = cases.device, cases.samples, []
        for group, draws in zip(samples.groups, cases.draws, strict=True):
            for values in (device.put(samples.flat[sample]) for sample in group):
                order = device.xp.argsort(values)
                ranks = device.xp.argsort(order).astype(np.uint32)
                sorted_samples.append((reordered(values, order, device.xp), ranks, draws))

        def compute(chunk: Chunk) -> Array:
            quantiles = []
            for ordered, ranks, draws in sorted_samples:
                rank, _, weight = self._window(ordered.shape[1])
                pair = cuda.order_statistics(ordered, ranks, rank, draws, chunk)
                quantiles.append(pair[:, 0] + weight * (pair[:, 1] - pair[:, 0]))
            return _difference(quantiles)

        return Replicates(
            compute, device, 2.0 * sum(x.size for x in samples.arrays), 80 * samples.data_sets
        )


def _difference(values: list[Array]) -> Array:
    return values[0] - values[1] if len(values) == 2 else values[0]


def quantile(probability: float) -> RankWindow:
    """A sample quantile as a statistic, interpolated linearly like `numpy.quantile`."""
    value = finite_array(probability, "probability")
    if value.ndim or not 0 <= value <= 1:
        raise InputError(f"probability must be one number from 0 to 1, not {probability!r}")
    return RankWindow(name=f"quantile({value:g})", kind=Scan.QUANTILE, proportion=float(value))


def trimmed_mean(proportion: float = 0.2) -> RankWindow:
    """The mean without that proportion at each end, rounded down as in `scipy.stats.trim_mean`."""
    value = finite_array(proportion, "proportion")
    if value.ndim or not 0 <= value < 0.5:
        raise InputError(f"proportion must be one number from 0 to below 0.5, not {proportion!r}")
    return RankWindow(
        name=f"trimmed_mean({value:g})", kind=Scan.TRIMMED_MEAN, proportion=float(value)
    )
