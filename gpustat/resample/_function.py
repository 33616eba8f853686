"""The user's own function as a statistic. It sees the same resamples as the built-in ones."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat.resample._plans import Draws, Subsets
from gpustat.resample._samples import Samples
from gpustat.resample._statistic import Replicates, Statistic, kernels


class UserFunction(Statistic):
    """A vectorised function gets the device's arrays and `axis=-1`; a plain one, NumPy vectors."""

    def __init__(
        self,
        function: Callable[..., Any],
        vectorized: bool | None,
        batch: int | None,
        device: Device,
    ) -> None:
        self.name = getattr(function, "__name__", "statistic")
        self._function, self._batch, self._device = function, batch, device
        self._vectorized = bool(vectorized)
        if vectorized is None:
            with suppress(TypeError, ValueError):  # Some compiled functions have no signature.
                self._vectorized = "axis" in inspect.signature(function).parameters

    def value(self, samples: Samples) -> Floats:
        return to_host(self._apply([self._device.put(a.copy()) for a in samples.arrays]))

    def jackknife(self, samples: Samples, group: list[int]) -> Floats:
        xp, size = self._device.xp, samples.sizes[group[0]]

        def indices(chunk: Chunk) -> list[Array]:
            kept = xp.arange(size - 1)
            without = kept + (kept >= xp.arange(chunk.start, chunk.stop)[:, None])
            return [
                without if number in group else xp.tile(xp.arange(whole), (chunk.size, 1))
                for number, whole in enumerate(samples.sizes)
            ]

        replicates = self._replicates(list(map(self._device.put, samples.arrays)), indices)
        return replicates.collect(self.value(samples).shape, size, self._device, "jackknife")

    def resampled(self, samples: Samples, draws: list[Draws], device: Device) -> Replicates:
        def indices(chunk: Chunk) -> list[Array]:
            chosen = []
            for group, plan in zip(samples.groups, draws, strict=True):
                sets = samples.data_sets if plan.stream_step else 1
                picks = kernels(device).resample_indices(sets, samples.sizes[group[0]], plan, chunk)
                batch = samples.batch if plan.stream_step else ()
                chosen += [picks.reshape(*batch, chunk.size, -1)] * len(group)
            return chosen

        return self._replicates(list(map(device.put, samples.arrays)), indices)

    def permuted(self, samples: Samples, subsets: Subsets, device: Device) -> Replicates:
        pooled = device.put(np.concatenate(samples.arrays, axis=-1))

        def indices(chunk: Chunk) -> list[Array]:
            members = kernels(device).subset_members(pooled.shape[-1], subsets, chunk)
            return [side.nonzero()[1].reshape(chunk.size, -1) for side in (members, ~members)]

        return self._replicates([pooled, pooled], indices)

    def _replicates(
        self, arrays: list[Array], indices: Callable[[Chunk], list[Array]]
    ) -> Replicates:
        """`indices` gives each sample's picks, as (replicates, picks) or with the batch ahead."""

        def pick(array: Array, index: Array) -> Array:
            if index.ndim == 2:
                return array.take(index, axis=-1)
            return self._device.xp.take_along_axis(array[..., None, :], index, axis=-1)

        def compute(chunk: Chunk) -> Array:
            return self._apply(list(map(pick, arrays, indices(chunk))))

        values = sum(array.size for array in arrays)
        # The floor keeps a chunk short in a function that is slow per call.
        cost = 20.0 * values + (0 if self._vectorized else 2e5)
        return Replicates(compute, cost, 32 * values, in_order=True, grain=1, most=self._batch)

    def _apply(self, arrays: list[Array]) -> Array:
        """The statistic over the last axis; a vector statistic puts its own axes first."""
        if self._vectorized:
            return self._device.xp.asarray(self._function(*arrays, axis=-1), dtype=np.float64)
        shape = arrays[0].shape[:-1]
        rows = zip(*(to_host(a).reshape(-1, a.shape[-1]) for a in arrays), strict=True)
        values = np.moveaxis(np.array([self._function(*row) for row in rows], np.float64), 0, -1)
        return values.reshape((*values.shape[:-1], *shape))
