"""Statistics that follow from sums, which a kernel adds up as it draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._plans import Draws, Subsets
from gpustat.resample._samples import Samples
from gpustat.resample._statistic import Replicates, Statistic, kernels

EPS = np.finfo(float).eps


class Sums(NamedTuple):
    """Of one sample's deviations d from a centre: the sums of d, d^2, and d times its pair's d."""

    size: int
    centre: Array
    plain: Array
    squares: Array = None
    products: Array = None

    @property
    def shift(self) -> Array:
        return self.plain / self.size

    @property
    def mean(self) -> Array:
        return self.centre + self.shift

    @property
    def spread(self) -> Array:
        """The sum of squares about the mean; exactly 0 where only rounding is left of it."""
        spread = self.squares - self.plain * self.shift
        return abs(spread) * (spread > 2 * self.size * EPS * self.squares)

    def variance(self, ddof: int = 1) -> Array:
        return self.spread / (self.size - ddof)


def mean_difference(x: Sums, y: Sums) -> Array:
    return (x.centre - y.centre) + (x.shift - y.shift)


def welch_t(x: Sums, y: Sums) -> Array:
    return mean_difference(x, y) / (x.variance() / x.size + y.variance() / y.size) ** 0.5


def pearson(x: Sums, y: Sums) -> Array:
    scale = x.spread**0.5 * y.spread**0.5
    return ((y.products - x.plain * y.shift) * (scale > 0) / scale).clip(-1, 1)


def ratio(x: Sums, y: Sums) -> Array:
    return x.mean * x.size / (y.mean * y.size)


@dataclass(frozen=True)
class MomentStatistic(Statistic):
    """A formula in the `Sums` of each sample. `squares` and `products` say which it needs."""

    name: str
    formula: Callable[..., Array]
    sample_count: int = 1
    squares: bool = False
    products: bool = False

    def value(self, samples: Samples) -> Floats:
        self.require_samples(samples, self.sample_count)
        if self.products and not samples.paired:
            raise InputError(f"the statistic {self.name!r} is for a bootstrap with paired=True")
        centres, terms = self._terms(samples)
        totals = [table.sum(axis=-1, keepdims=True) for table in terms]
        return self._evaluate(samples.sizes, centres, totals).reshape(samples.batch)

    def jackknife(self, samples: Samples, group: list[int]) -> Floats:
        centres, terms = self._terms(samples)
        sizes = [size - (number in group) for number, size in enumerate(samples.sizes)]
        sums = [
            _sums_of_others(table) if members == group else table.sum(axis=-1, keepdims=True)
            for members, table in zip(samples.groups, terms, strict=True)
        ]
        return self._evaluate(sizes, centres, sums).reshape(*samples.batch, -1)

    def resampled(self, samples: Samples, draws: list[Draws], device: Device) -> Replicates:
        centres, terms = (list(map(device.put, arrays)) for arrays in self._terms(samples))

        def compute(chunk: Chunk) -> Array:
            plans = zip(terms, draws, strict=True)
            sums = [kernels(device).resample_sums(table, plan, chunk) for table, plan in plans]
            return self._evaluate(samples.sizes, centres, sums)

        return _replicates(compute, terms)

    def permuted(self, samples: Samples, subsets: Subsets, device: Device) -> Replicates:
        centres, terms = self._terms(Samples((np.concatenate(samples.arrays, axis=-1),)))
        centre, table = device.put(centres[0]), device.put(terms[0])
        total = table.sum(axis=-1, keepdims=True)

        def compute(chunk: Chunk) -> Array:
            first = kernels(device).subset_sums(table, subsets, chunk)
            return self._evaluate(samples.sizes, [centre, centre], [first, total - first])

        return _replicates(compute, [table])

    def _terms(self, samples: Samples) -> tuple[list[Floats], list[Floats]]:
        """Each sample's centre, and each group's terms as (data sets, terms, observations).

        The centre is the median: unlike the mean, it is near the bulk of every resample, so
        nothing cancels when an outlier is left out.
        """
        flat = [array.reshape(samples.data_sets, -1) for array in samples.arrays]
        centres = [np.partition(x, x.shape[1] // 2)[:, [x.shape[1] // 2]] for x in flat]
        tables = []
        for group in samples.groups:
            deviations = [flat[number] - centres[number] for number in group]
            terms = [term for d in deviations for term in ((d, d * d) if self.squares else (d,))]
            if self.products:
                terms.append(deviations[0] * deviations[1])
            tables.append(np.stack(terms, axis=1))
        return centres, tables

    def _evaluate(self, sizes: Sequence[int], centres: list[Array], sums: list[Array]) -> Array:
        """Apply the formula to each group's sums, laid out as (data sets, terms, replicates)."""
        terms = [table[:, term] for table in sums for term in range(table.shape[1])]
        each, shared = 1 + self.squares, terms[-1:] if self.products else []
        return self.formula(
            *(
                Sums(size, centre, *terms[each * number : each * (number + 1)], *shared)
                for number, (size, centre) in enumerate(zip(sizes, centres, strict=True))
            )
        )


def _sums_of_others(terms: Floats) -> Floats:
    """Those before plus those after, since the total less an outlier would cancel."""
    sums = np.zeros_like(terms)
    sums[..., 1:] = np.cumsum(terms[..., :-1], axis=-1)
    sums[..., :-1] += np.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]
    return sums


def _replicates(compute: Callable[[Chunk], Array], terms: list[Array]) -> Replicates:
    sums = sum(table.shape[0] * table.shape[1] for table in terms)
    return Replicates(
        compute, cost=sum(table.size for table in terms) + 5 * sums, scratch=32 * sums
    )
