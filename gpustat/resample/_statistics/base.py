"""The interface of statistics, and what the built-in ones share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, picked
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import Tile
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.ties import AVERAGED_GAIN
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.base import (
    CountingResampler,
    Pool,
    Resampler,
    counting_pool,
    take,
    uniform_tile,
)
from gpustat.resample._schemes.cases import LeaveOut
from gpustat.resample._schemes.permutations import Pairings
from gpustat.resample._statistics.replicates import Replicates

MIN_SHARING_SETS = 4  # From this many data sets on, shared draws are best made once, as a tile.
_PAIRS_AT_ONCE = 2**18


class Statistic(ABC):
    """A function of the samples. The axes of a vector statistic precede those of the batch."""

    name: str

    @property
    def cost_per_value(self) -> float:
        """Roughly the nanoseconds on one core for each value of a resample."""
        return 1.0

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
        """Whether the whole jackknife takes linear time, and not quadratic time."""
        return False

    def rounding_gain(self, observations: int) -> float:
        """How much rounding moves the statistic, over how much it moves a value.

        Each is measured against its own spread. A median takes on the whole error of one value,
        although its spread shrinks with the root of the number of `observations`.
        """
        return max(2 * math.sqrt(observations), AVERAGED_GAIN)


class Reducer(NamedTuple):
    """Turns a tile into replicates. `cost` and `scratch` are for one, as in `batch.run`.

    `min_chunk` replicates at a time are enough to amortise the fixed cost of a call.
    """

    reduce: Callable[[Tile], Array]
    cost: float
    scratch: float
    min_chunk: int = 1


@dataclass(frozen=True, kw_only=True)
class BuiltIn(Statistic):
    """A statistic that needs only to know how often each observation is in each sample.

    Attributes:
        samples: The minimum and maximum number of samples that it takes; None for no limit.
        is_rowwise: Whether it relates the values in a row of paired samples to each other.
        omnibus: Whether a difference in any direction makes it large, so that a test has one tail.
        null_centre: Given the samples' sizes, its value where they do not differ.
    """

    name: str
    samples: tuple[int, int | None] = (1, 1)
    is_rowwise: bool = False
    omnibus: bool = False
    null_centre: Callable[..., float] = lambda *sizes: 0.0

    @abstractmethod
    def reducer(self, pool: Pool, device: Device) -> Reducer: ...

    def for_samples(self, samples: Samples, by_rows: bool) -> "BuiltIn":
        """Check that the statistic applies, and return its form for these samples.

        `by_rows` says that the values in a row stay together.
        """
        (min_samples, max_samples), count = self.samples, len(samples.arrays)
        if not min_samples <= count <= (max_samples or count):
            number = min_samples if max_samples else f"{min_samples} or more"
            raise InputError(
                f"the statistic {self.name!r} takes {number} sample(s), as in "
                f"data={'(x,)' if min_samples == 1 else '(x, y)'}, but data holds {count}"
            )
        if self.is_rowwise and not samples.paired:
            raise InputError(
                f"the statistic {self.name!r} needs paired=True or, in a test, "
                "permutation_type='pairings'"
            )
        return self

    def shape(self, samples: Samples) -> tuple[int, ...]:
        """The shape of the results."""
        return samples.batch

    def value(self, samples: Samples, device: Device) -> Array:
        units = sum(units.count for units in samples.units)
        reducer = self.reducer(counting_pool(samples), device)
        return reducer.reduce(uniform_tile(1, 1, units, 1, device)).reshape(self.shape(samples))

    def of_resamples(self, resamples: Samples, device: Device) -> Array:
        """As `value`, for data on the device that nothing else will be asked of."""
        return self.value(resamples, device)

    def replicates(self, resampler: Resampler) -> Replicates:
        device = resampler.device
        if isinstance(resampler, Pairings) and (scores := self.scores(resampler.samples)):
            return _sums_of_products(scores, resampler)
        if isinstance(resampler, CountingResampler):
            pool = resampler.pool()
            if not (pool.labelled and self.is_rowwise):
                reduce, cost, scratch, min_chunk = self.reducer(pool, device)
                return Replicates(
                    lambda chunk: reduce(resampler.tile(chunk)),
                    device,
                    cost + resampler.cells,
                    scratch + resampler.cells,
                    grain=max(kernels(device).LANES, min_chunk),
                )

        def compute(chunk: Chunk) -> Array:
            arrays = tuple(resampler.resamples(chunk).arrays)
            return self.of_resamples(replace(resampler.samples, arrays=arrays), device)

        values = sum(array.size for array in resampler.samples.arrays)
        return Replicates(
            compute, device, 20.0 * values, 48 * values, in_order=resampler.runs_in_order
        )

    def scores(self, samples: Samples) -> list[Array] | None:
        """Two arrays whose dot product is the statistic under any pairing, if such arrays exist."""
        return None


def _sums_of_products(scores: list[Array], pairings: Pairings) -> Replicates:
    device = pairings.device
    scores = device.put_all(scores)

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


def in_order_of_units(by_observation: Array, units: Units) -> Array:
    """Reorder the columns of a jackknife of single observations."""
    return by_observation if units.are_plain else picked(by_observation, slice(None), units.members)


def correlation_score(values: Floats) -> Floats:
    """Centre each row and scale it to length 1, so that dot products are correlations."""
    score = values - values[:, :1]
    score -= score.mean(axis=1, keepdims=True)
    score /= np.sqrt(np.einsum("ij,ij->i", score, score))[:, None]
    return score
