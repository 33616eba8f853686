"""Quantiles, which need only counts over the sorted sample."""

from dataclasses import dataclass

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._plans import Draws, Subsets
from gpustat.resample._samples import Samples
from gpustat.resample._statistic import Replicates, Statistic, kernels


@dataclass(frozen=True)
class Quantile(Statistic):
    name: str
    probability: float

    def value(self, samples: Samples) -> Floats:
        self.require_samples(samples, 1)
        return np.asarray(np.quantile(samples.arrays[0], self.probability, axis=-1))

    def jackknife(self, samples: Samples, group: list[int]) -> Floats:
        ordered, size = np.sort(samples.arrays[0]), samples.sizes[0]
        rank, weight = self._position(size - 1)
        ranks = rank, min(rank + 1, size - 2)
        low, high = (ordered[..., r + (np.arange(size) <= r)] for r in ranks)
        return low + weight * (high - low)

    def resampled(self, samples: Samples, draws: list[Draws], device: Device) -> Replicates:
        values = samples.arrays[0].reshape(samples.data_sets, -1)
        order = np.argsort(values)
        ordered = device.put(np.take_along_axis(values, order, axis=1))
        ranks = device.put(np.argsort(order), np.uint32)
        rank, weight = self._position(values.shape[1])

        def compute(chunk: Chunk) -> Array:
            pair = kernels(device).order_statistics(ordered, ranks, rank, draws[0], chunk)
            return pair[:, 0] + weight * (pair[:, 1] - pair[:, 0])

        counts = 0 if device.is_gpu else 4 * values.shape[1]
        return Replicates(compute, cost=2.0 * values.size, scratch=40 * len(values) + counts)

    def permuted(self, samples: Samples, subsets: Subsets, device: Device) -> Replicates:
        raise InputError(f"the statistic {self.name!r} takes one sample, so it compares nothing")

    def _position(self, size: int) -> tuple[int, float]:
        """The order statistic at or below the quantile, and the weight of the next one."""
        rank, weight = divmod(self.probability * (size - 1), 1)
        return int(rank), weight


def quantile(probability: float) -> Quantile:
    """A sample quantile as a statistic, interpolated linearly like `numpy.quantile`."""
    value = finite_array(probability, "probability")
    if value.ndim or not 0 <= value <= 1:
        raise InputError(f"probability must be one number from 0 to 1, not {probability!r}")
    return Quantile(f"quantile({value:g})", float(value))
