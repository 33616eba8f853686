"""Quantiles and trimmed means: averages over a window of ranks."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.trace import Program, record
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Scan, Sorted, Target, Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.base import Pool, Resampler
from gpustat.resample._schemes.cases import Cases
from gpustat.resample._statistics.base import MIN_SHARING_SETS, BuiltIn, Reducer, in_order_of_units
from gpustat.resample._statistics.ordering import order_pool
from gpustat.resample._statistics.replicates import Replicates


class _Ranked(NamedTuple):
    """A sample on a device. Its quantile, with or without any value, lies among those `near` it.

    Attributes:
        near: Up to three order statistics of each data set, from the rank `first` on.
    """

    values: Array
    ordered: Sorted
    near: Array
    first: int


@dataclass(frozen=True, kw_only=True)
class RankWindow(BuiltIn):
    """The mean over a window of ranks. For two samples, it is the first's minus the second's."""

    kind: Scan
    proportion: float

    @property
    def is_quantile(self) -> bool:
        return self.kind == Scan.QUANTILE

    def value(self, samples: Samples, device: Device) -> Array:
        averages = [
            self._of_sample(samples, number, device) for number in range(len(samples.arrays))
        ]
        return _difference(averages).reshape(samples.batch)

    def of_resamples(self, resamples: Samples, device: Device) -> Array:
        if not self.is_quantile:
            return self.value(resamples, device)
        quantiles = []
        for values in resamples.flat:
            rank, weight = self._position(values.shape[1])
            near = device.xp.sort(values)[:, rank : rank + 2]
            quantiles.append(near[:, 0] + weight * (near[:, -1] - near[:, 0]))
        return _difference(quantiles)

    def has_linear_jackknife(self, samples: Samples) -> bool:
        return samples.clusters is None

    def jackknife(self, samples: Samples, group: int, rows: int, device: Device) -> Array:
        if not self.has_linear_jackknife(samples):
            return super().jackknife(samples, group, rows, device)
        values = [
            self._without_each(samples, number, device)
            if number in samples.groups[group]
            else self._of_sample(samples, number, device)
            for number in range(len(samples.arrays))
        ]
        return in_order_of_units(_difference(values), samples.units[group])

    def replicates(self, resampler: Resampler) -> Replicates:
        if isinstance(resampler, Cases) and resampler.is_plain and self.is_quantile:
            # A tile's counts are slow on a GPU, but on a CPU the data sets can share them.
            is_shared = (
                resampler.samples.data_sets >= MIN_SHARING_SETS
                and not resampler.draws[0].stream_step
            )
            if resampler.device.is_gpu or not is_shared:
                return self._as_drawn(resampler)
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

    def _position(self, size: int) -> tuple[int, float]:
        """A quantile's rank, and its share of the way to the next."""
        rank, weight = divmod(self.proportion * (size - 1), 1)
        return int(rank), weight

    def _ranked(self, samples: Samples, number: int, device: Device) -> _Ranked:
        def build() -> _Ranked:
            values = device.put(samples.flat[number], np.float64)
            ordered = kernels(device).sort(values)
            first = self._position(max(values.shape[1] - 1, 1))[0]
            return _Ranked(values, ordered, device.put(ordered.values[:, first : first + 3]), first)

        return samples.resident.get(device, ("ranked", self.proportion, number), build)

    def _of_sample(self, samples: Samples, number: int, device: Device) -> Array:
        """As (data sets, 1)."""
        size = samples.sizes[number]
        if not self.is_quantile:
            trimmed, ordered = (
                int(self.proportion * size),
                device.xp.sort(device.put(samples.flat[number])),
            )
            return ordered[:, trimmed : size - trimmed].mean(axis=1, keepdims=True)
        data, (rank, weight) = self._ranked(samples, number, device), self._position(size)
        formula = _quantile_of(data.near.shape[1], rank - data.first, weight > 0, leaves_out=False)
        return kernels(device).apply(formula, None, data.near, _column(weight, data, device))[0]

    def _without_each(self, samples: Samples, number: int, device: Device) -> Array:
        """The statistic of one sample with each value left out in turn, in linear time."""
        size = samples.sizes[number] - 1
        if self.is_quantile:
            data, weight = self._ranked(samples, number, device), self._position(size)[1]
            formula = _quantile_of(data.near.shape[1], 0, weight > 0, leaves_out=True)
            constants = data.near, _column(weight, data, device)
            return kernels(device).apply(formula, data.values[..., None], *constants)[0]
        # The window widens by one rank, and loses the value, clipped to the window's range.
        xp, values, trimmed = (
            device.xp,
            device.put(samples.flat[number]),
            int(self.proportion * size),
        )
        wider = xp.sort(values)[:, trimmed : size + 1 - trimmed]
        lowest = wider[:, :1]
        averages = xp.clip(values, lowest, wider[:, -1:])
        averages -= lowest + (wider - lowest).sum(axis=1, keepdims=True)
        averages /= 2 * trimmed - size
        averages += lowest
        return averages

    def _as_drawn(self, cases: Cases) -> Replicates:
        device, samples, writers = cases.device, cases.samples, []
        for group, draws in zip(samples.groups, cases.draws, strict=True):
            for number in group:
                data = self._ranked(samples, number, device).ordered
                position = self._position(samples.sizes[number])
                writers.append(partial(kernels(device).drawn_quantiles, data, *position, draws))
        cost = 0.8 * samples.data_sets * (sum(samples.sizes) + 20)
        counts = 2 * kernels(device).LANES * max(samples.sizes)
        if len(writers) == 1:
            return Replicates.in_place(writers[0], device, cost, counts)

        def compute(chunk: Chunk) -> Array:
            quantiles = device.xp.empty((2, samples.data_sets, chunk.size))
            for number, write in enumerate(writers):
                write(chunk, Target(quantiles[number], chunk.start))
            return quantiles[0] - quantiles[1]

        scratch = 24 * samples.data_sets + counts / 32
        return Replicates(compute, device, cost, scratch, grain=32)


def _column(weight: float, data: _Ranked, device: Device) -> Array:
    return device.put(np.full((len(data.near), 1), weight))


@lru_cache(32)
def _quantile_of(width: int, rank: int, interpolates: bool, leaves_out: bool) -> Program:
    """A quantile, from the value that is left out, `width` order statistics, and the weight."""

    def formula(left_out: Any, near: Any, weight: Any) -> Any:
        if leaves_out:
            near = np.where(left_out <= near[:-1], near[1:], near[:-1])
        low = near[rank : rank + 1]
        return low + weight * (near[rank + 1] - low) if interpolates else low

    return record(formula, int(leaves_out), width, 1)


def _difference(values: list[Array]) -> Array:
    return values[0] - values[1] if len(values) == 2 else values[0]


def quantile(probability: float) -> RankWindow:
    """Make the statistic that is a sample quantile, interpolated linearly as by `numpy.quantile`.

    Parameters
    ----------
    probability : float
        From 0 to 1.

    Returns
    -------
    statistic
        A value for the `statistic` of `bootstrap`, `jackknife` or `permutation_test`.

    Examples
    --------
    >>> from gpustat import resample
    >>> result = resample.bootstrap((range(101),), resample.quantile(0.75), rng=1)
    >>> print(result.estimate)
    75.0
    """
    value = finite_array(probability, "probability")
    if value.ndim or not 0 <= value <= 1:
        raise InputError(f"probability must be one number from 0 to 1, not {probability!r}")
    return RankWindow(name=f"quantile({value:g})", kind=Scan.QUANTILE, proportion=float(value))


def trimmed_mean(proportion: float = 0.2) -> RankWindow:
    """Make the statistic that is the mean of a sample without its extremes.

    Parameters
    ----------
    proportion : float
        The share to cut from each end, below 0.5. The number of values is rounded down, as in
        `scipy.stats.trim_mean`.

    Returns
    -------
    statistic
        A value for the `statistic` of `bootstrap`, `jackknife` or `permutation_test`.

    Examples
    --------
    >>> from gpustat import resample
    >>> print(resample.jackknife(([1, 2, 3, 4, 500],), resample.trimmed_mean(0.2)).estimate)
    3.0
    """
    value = finite_array(proportion, "proportion")
    if value.ndim or not 0 <= value < 0.5:
        raise InputError(f"proportion must be one number from 0 to below 0.5, not {proportion!r}")
    return RankWindow(
        name=f"trimmed_mean({value:g})", kind=Scan.TRIMMED_MEAN, proportion=float(value)
    )
