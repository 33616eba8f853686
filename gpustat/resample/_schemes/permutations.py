"""The three types of permutation test."""

import math
from functools import cached_property

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.resample._kernels.arguments import Tile
from gpustat.resample._samples.codes import require_nested
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import Arrangements, Shuffles, SignFlips
from gpustat.resample._schemes.base import (
    CountingResampler,
    Pool,
    Resampler,
    Resamples,
    masked_index,
    take,
    with_lengths,
)

MAX_SAMPLES = 256  # A tile holds a sample's number in a byte.
_MAX_REDUNDANT = 10**7


class Permuter(Resampler):
    arrangements: Arrangements

    def exchangeable(self) -> list[tuple[Floats, Integers | None]]:
        """The arrays that are permuted along their last axis, each with its strata."""
        return [(array, self.samples.strata) for array in self.samples.arrays]


class _Relabelling(Permuter, CountingResampler):
    """A permuter that assigns the pooled observations to the samples anew."""

    @property
    def cells(self) -> int:
        return self.arrangements.scratch

    def tile(self, chunk: Chunk) -> Tile:
        return self.arrangements.tile(chunk)

    def _joined(self) -> Array:
        return np.concatenate(self.samples.arrays, axis=-1)

    @cached_property
    def _pooled(self) -> Array:
        return self.device.put(self._joined())


class Regrouping(_Relabelling):
    """Observations or clusters change samples. Each sample keeps its number of units."""

    arrangements: Shuffles

    def __init__(self, samples: Samples, device: Device, key: int, n_resamples: float) -> None:
        super().__init__(samples, device)
        self._units = units = Units(samples.observations, samples.strata, samples.clusters)
        sample_of = np.repeat(np.arange(len(samples.arrays), dtype=np.uint8), samples.sizes)
        if samples.clusters is not None:
            hint = (
                "it cannot change samples whole, so use Strata (--strata) to permute within "
                "clusters, or give different clusters different labels"
            )
            require_nested(samples.clusters, sample_of, "sample", hint)
        self.arrangements = Shuffles(units.pick(sample_of), units.bounds, key, n_resamples, device)
        self._key = key

    def pool(self) -> Pool:
        split, sizes = (
            self.arrangements.split if self._units.are_plain else None,
            self.samples.sizes,
        )
        return Pool(Samples((self._joined(),)), [self._units.of], len(sizes), split, sizes)

    def resamples(self, chunk: Chunk) -> Resamples:
        labels = self.arrangements.table(chunk)
        if not self._units.are_plain:
            labels = labels.take(self.device.put(self._units.of), axis=1)
        xp, arrays, lengths = self.device.xp, [], []
        for sample, orders in enumerate(self._orders):
            index, length = masked_index(
                labels == sample, self.device, self._units.clusters is None
            )
            if orders:
                index = xp.take_along_axis(index[0], orders.table(chunk), axis=1)[None]
            arrays.append(take(self._pooled, index, xp))
            lengths.append(length)
        return with_lengths(arrays, lengths)

    @cached_property
    def _orders(self) -> list[Shuffles | None]:
        """As in SciPy, a random arrangement also puts each sample in a random order."""
        if self.arrangements.exact or not self._units.are_plain:
            return [None] * len(self.samples.arrays)
        return [
            Shuffles(
                np.arange(size, dtype=np.int32),
                np.array([0, size]),
                self._key ^ number,
                0,
                self.device,
            )
            if size > 1
            else None
            for number, size in enumerate(self.samples.sizes, 1)
        ]

    def exchangeable(self) -> list[tuple[Floats, Integers | None]]:
        return [(self._joined(), self.samples.strata)]


class Swaps(_Relabelling):
    """The values of a row change samples, in the same way for all rows of a cluster.

    A lone sample is swapped with its negative, which flips signs. Strata have no effect, since no
    value leaves its row.
    """

    _FIXED = 0  # The leading samples that take no part.

    def __init__(self, samples: Samples, device: Device, key: int, n_resamples: float) -> None:
        super().__init__(samples, device)
        self._units = Units(samples.observations, None, samples.clusters)
        self._width = len(samples.arrays) - self._FIXED
        if self._width <= 2:
            self.arrangements = SignFlips(self._units.count, key, n_resamples, device)
        else:
            labels = np.tile(np.arange(self._width, dtype=np.uint8), self._units.count)
            bounds = np.arange(0, len(labels) + 1, self._width)
            self.arrangements = Shuffles(labels, bounds, key, n_resamples, device)

    def pool(self) -> Pool:
        of = self._units.of
        if self._width <= 2:
            split = self.arrangements.split if self._units.are_plain else None
            return Pool(Samples(self._sides()), [of, of], self._width, split, (len(of), len(of)))
        rows = np.concatenate([of * self._width + sample for sample in range(self._width)])
        return Pool(Samples((self._joined(),)), [rows], self._width)

    def resamples(self, chunk: Chunk) -> Resamples:
        xp, size = self.device.xp, self.samples.observations
        labels = self.arrangements.table(chunk).reshape(chunk.size, self._units.count, -1)
        if not self._units.are_plain:
            labels = labels.take(self.device.put(self._units.of), axis=1)
        arrays = []
        for sample in range(self._width):
            source = (
                labels[..., 0] ^ sample if self._width <= 2 else (labels == sample).argmax(axis=-1)
            )
            arrays.append(
                take(self._pooled, (source.astype(np.int64) * size + xp.arange(size))[None], xp)
            )
        return Resamples(arrays)

    def exchangeable(self) -> list[tuple[Floats, Integers | None]]:
        return [
            (self._joined(), np.tile(np.arange(self.samples.observations), max(self._width, 2)))
        ]

    def _sides(self) -> tuple[Array, ...]:
        arrays = self.samples.arrays[self._FIXED :]
        if self._width == 1 and arrays[0].dtype.kind not in "if":
            return arrays[0].astype(float), -arrays[0].astype(float)
        return arrays if self._width > 1 else (arrays[0], -arrays[0])

    def _joined(self) -> Array:
        return np.concatenate(self._sides(), axis=-1)


class ScoreSwaps(Swaps):
    """Of the samples (labels, first, second), two models' scores are swapped."""

    _FIXED = 1


class Pairings(Permuter):
    """Each sample is shuffled separately.

    Shuffling the first sample too repeats every pairing many times, but SciPy does so. We hold the
    first fixed only if that makes enumeration feasible and the statistic ignores the order of rows.
    """

    arrangements: Shuffles

    def __init__(
        self, samples: Samples, device: Device, key: int, n_resamples: float, ignores_order: bool
    ) -> None:
        super().__init__(samples, device)
        units, width = samples.units[0], len(samples.arrays)
        self._positions = None
        if not units.are_plain:
            members = units.member_matrix("a test of pairings")
            self._positions = device.put_all([members, np.argsort(members, axis=None)])

        orders = math.exp(min(sum(math.lgamma(size + 1) for size in np.diff(units.bounds)), 50))
        self._fixed = int(
            ignores_order
            and round(orders) ** (width - 1) <= n_resamples
            and round(orders) ** width > min(n_resamples, _MAX_REDUNDANT)
        )
        self._shuffled = width - self._fixed
        labels = np.tile(np.arange(units.count, dtype=np.int32), self._shuffled)
        ends = [units.bounds[1:] + sample * units.count for sample in range(self._shuffled)]
        self.arrangements = Shuffles(labels, np.concatenate([[0], *ends]), key, n_resamples, device)

    def orders(self, chunk: Chunk) -> list[Array]:
        """For each sample, an index for `take`."""
        xp = self.device.xp
        table = self.arrangements.table(chunk).reshape(chunk.size, self._shuffled, -1)
        if self._positions:
            members, positions = self._positions
            table = members[table].reshape(chunk.size, self._shuffled, -1).take(positions, axis=-1)
        fixed = [
            xp.tile(xp.arange(table.shape[-1]), (1, chunk.size, 1)) for _ in range(self._fixed)
        ]
        return fixed + [table[None, :, sample] for sample in range(self._shuffled)]

    def resamples(self, chunk: Chunk) -> Resamples:
        pairs = zip(self.arrays, self.orders(chunk), strict=True)
        return Resamples([take(array, order, self.device.xp) for array, order in pairs])


def permuter(
    kind: str, samples: Samples, device: Device, key: int, n_resamples: float, ignores_order: bool
) -> Permuter:
    if len(samples.arrays) > MAX_SAMPLES:
        raise InputError(f"data holds {len(samples.arrays)} samples, but at most {MAX_SAMPLES} fit")
    if kind == "pairings":
        return Pairings(samples, device, key, n_resamples, ignores_order)
    if kind == "independent":
        return Regrouping(samples, device, key, n_resamples)
    return (Swaps if kind == "samples" else ScoreSwaps)(samples, device, key, n_resamples)
