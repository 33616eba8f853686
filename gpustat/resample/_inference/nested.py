"""A bootstrap within each resample, for studentized and double intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._kernels.summaries.description import Description
from gpustat.resample._schemes.base import Resampler
from gpustat.resample._schemes.lookup import bootstrap_resampler
from gpustat.resample._schemes.options import Scheme
from gpustat.resample._statistics.base import Statistic
from gpustat.resample._statistics.replicates import Replicates

_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples fill (0, 1) evenly.


@dataclass(frozen=True)
class Nested:
    """Resample b of one data set is resampled `count` times, from stream b of `key`."""

    statistic: Statistic
    outer: Resampler
    scheme: Scheme
    key: int
    count: int
    estimate: Floats

    def standard_errors(self) -> Replicates:
        return self._summaries(lambda inner, _: inner.std, np.zeros_like(self.estimate))

    def inner_levels(self, rounding: Floats) -> Replicates:
        """The share of inner replicates below the estimate, which is uniform for an exact pivot."""

        def level(inner: Description, numbers: Integers) -> Floats:
            fraction = (inner.below + (numbers + 1) * _GOLDEN % 1) / (inner.present + 1)
            return np.where(inner.present > 0, fraction, np.nan)

        return self._summaries(level, rounding)

    def _summaries(
        self, summarise: Callable[[Description, Integers], Floats], rounding: Floats
    ) -> Replicates:
        device, rows = self.outer.device, len(self.estimate)

        def compute(chunk: Chunk) -> Array:
            summaries, start = [], chunk.start
            for samples in self.outer.as_data(chunk):
                if not min(samples.sizes):  # It drew none of the shared clusters of some sample.
                    summaries.append(np.full((rows, 1), np.nan))
                    start += 1
                    continue
                resampler = bootstrap_resampler(samples, self.scheme, device, self.key, start)
                numbers = np.tile(start + np.arange(samples.data_sets), rows)
                inner = self.statistic.replicates(resampler).collect(
                    len(numbers), range(self.count)
                )
                estimate, tie = (np.repeat(x, samples.data_sets) for x in (self.estimate, rounding))
                summary = summarise(Distribution(inner, estimate, device, tie).description, numbers)
                summaries.append(summary.reshape(rows, -1))
                start += samples.data_sets
            return device.put(np.concatenate(summaries, axis=1))

        size = sum(self.outer.samples.sizes)
        return Replicates(
            compute, device, 0.1 * size * self.count, 8 * (size + rows * self.count), in_order=True
        )
