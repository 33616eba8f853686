"""The shape that every statistic has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.ties import AVERAGED_GAIN
from gpustat.resample._schemes.base import (
    CountingResampler,
    Pool,
    Resampler,
    own_pool,
    take,
    uniform_tile,
)
from gpustat.resample._schemes.cases import LeaveOut
from gpustat.resample._schemes.permutations import Pairings
from gpustat.resample._statistics.replicates import Replicates

_PAIRS_AT_ONCE = 2**18


class Statistic(ABC):
    """Its results have its own axes, if it is a vector, and then those of the data sets."""

    name: str

    @abstractmethod
    def value(self, samples: Samples, device: Device) -> Array:
        """The statistic of each data set."""

    @abstractmethod
    def replicates(self, resampler: Resampler) -> Replicates:
        """The statistic of each resample."""

    def jackknife(self, samples: Samples, group: int, rows: int, device: Device) -> Array:
        """As (rows, units), the values with each unit of one group left out."""
        replicates = Replicates.of(self.replicates, LeaveOut(samples, device, group))
        return replicates.collect(rows, range(samples.units[group].count), "jackknife")

    def has_linear_jackknife(self, samples: Samples) -> bool:
        """Whether all of the jackknife takes about as long as a few resamples."""
        return False

    def rounding_gain(self, observations: int) -> float:
        """How much rounding moves the statistic, over how much it moves a value.

        Each is measured against its own spread. A median takes on the whole error of one value,
        although its spread shrinks with the root of the number of `observations`.
        """
        return max(2 * math.sqrt(observations), AVERAGED_GAIN)


class Reducer(NamedTuple):
    """Turns a tile into replicates, with the `cost` and `scratch` of each as in `chunks.run`.

    `fewest` replicates at a time repay the work that does not depend on their number.
    """

    reduce: Callable[[Tile], Array]
    cost: float
    scratch: float
    fewest: int = 1


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Statistic):
    """A statistic that needs only to know how often each observation is in each sample.

    Attributes:
        samples: The fewest and the most samples that it takes; None for no limit.
        of_rows: Whether it relates the values in a row of paired samples to each other.
        omnibus: Whether a difference in any direction makes it large, so that a test has one tail.
        null_centre: Given the samples' sizes, its value where they do not differ.
    """

    name: str
    samples: tuple[int, int | None] = (1, 1)
    of_rows: bool = False
    omnibus: bool = False
    null_centre: Callable[..., float] = lambda *sizes: 0.0

    @abstractmethod
    def reducer(self, pool: Pool, device: Device) -> Reducer: ...

    def fitted_to(self, samples: Samples, by_rows: bool) -> "BuiltIn":
        """The form of this statistic for these samples, whose rows are cases if `by_rows`."""
        (fewest, most), count = self.samples, len(samples.arrays)
        if not fewest <= count <= (most or count):
            number = fewest if most else f"{fewest} or more"
            raise InputError(
                f"the statistic {self.name!r} takes {number} sample(s), as in "
                f"data={'(x,)' if fewest == 1 else '(x, y)'}, but data holds {count}"
            )
        if self.of_rows and not samples.paired:
            raise InputError(
                f"the statistic {self.name!r} needs paired=True or, in a test, "
                "permutation_type='pairings'"
            )
        return self

    def shape(self, samples: Samples) -> tuple[int, ...]:
        """That of the results."""
        return samples.batch

    def value(self, samples: Samples, device: Device) -> Array:
        units = sum(units.count for units in samples.units)
        reducer = self.reducer(own_pool(samples), device)
        return reducer.reduce(uniform_tile(1, 1, units, 1, device)).reshape(self.shape(samples))

    def replicates(self, resampler: Resampler) -> Replicates:
        device = resampler.device
        if isinstance(resampler, Pairings) and (scores := self.scores(resampler.samples)):
            return _sums_of_products(scores, resampler)
        if isinstance(resampler, CountingResampler):
            pool = resampler.pool()
            if not (pool.labelled and self.of_rows):
                reduce, cost, scratch, fewest = self.reducer(pool, device)
                return Replicates(
                    lambda chunk: reduce(resampler.tile(chunk)),
                    device,
                    cost + resampler.cells,
                    scratch + resampler.cells,
                    grain=max(kernels(device).LANES, fewest),
                )

        def compute(chunk: Chunk) -> Array:
            arrays = tuple(resampler.resamples(chunk).arrays)
            return self.value(replace(resampler.samples, arrays=arrays), device)

        values = sum(array.size for array in resampler.samples.arrays)
        return Replicates(
            compute, device, 20.0 * values, 48 * values, in_order=resampler.runs_in_order
        )

    def scores(self, samples: Samples) -> list[Array] | None:
        """Two arrays whose products sum to the statistic under any pairing, if there are such."""
        return None


def _sums_of_products(scores: list[Array], pairings: Pairings) -> Replicates:
    device = pairings.device
    scores = [device.put(score) for score in scores]

    def compute(chunk: Chunk) -> Array:
        total, orders = 0, pairings.orders(chunk)
        for start in range(0, scores[0].shape[1], _PAIRS_AT_ONCE):
            pieces = (order[..., start : start + _PAIRS_AT_ONCE] for order in orders)
            x, y = (
                take(score, piece, device.xp) for score, piece in zip(scores, pieces, strict=True)
            )
            x *= y
            total += x.sum(axis=-1)
        return device.xp.clip(total, -1, 1)

    return Replicates(compute, device, 8.0 * scores[0].size, 32 * scores[0].size)


def correlation_score(values: Floats) -> Floats:
    """Each row centred, and of length 1."""
    score = values - values[:, :1]
    score -= score.mean(axis=1, keepdims=True)
    score /= np.sqrt(np.einsum("ij,ij->i", score, score))[:, None]
    return score
