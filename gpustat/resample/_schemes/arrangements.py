"""Arrangements of labels on units: all of them if they are few, and else a random sample."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import whole_number
from gpustat._core.streams import MAX_REPLICATES
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import SHUFFLE_STREAM, Draws, EnumerationStep, Split, Tile
from gpustat.resample._schemes.base import tile_of
from gpustat.resample._schemes.cases import tabled_urn

# If the smaller sample has less than this share, filling it from empty is faster than coin tosses.
_SHARE_FOR_COINS = 0.29


def check_count(n_resamples: float) -> float:
    if n_resamples == math.inf:
        return n_resamples
    return whole_number(n_resamples, "n_resamples", 1, MAX_REPLICATES)


class Arrangements(ABC):
    """`count` arrangements of labels on `units`. They are `exact` if all `total` are enumerated."""

    def __init__(self, units: int, total: float, n_resamples: float, device: Device) -> None:
        if n_resamples == math.inf and total > MAX_REPLICATES:
            raise InputError(
                f"there are over {MAX_REPLICATES:,} arrangements, too many to enumerate; "
                "give a finite n_resamples"
            )
        self.units = units
        self.exact = total <= n_resamples
        self.count = int(min(total, n_resamples))
        self.scratch = units  # The bytes needed to make one replicate of a tile.
        self.split: Split | None = None  # The rule that makes them, if it is that simple.
        self._device, self._kernels = device, kernels(device)

    @property
    def extent(self) -> tuple[int, bool]:
        return self.count, self.exact

    @abstractmethod
    def tile(self, chunk: Chunk) -> Tile: ...

    def table(self, chunk: Chunk) -> Array:
        """The labels as (replicates, units)."""
        return self.tile(chunk).table()[0]


class SignFlips(Arrangements):
    """Each unit gets the label 0 or 1 independently, which stands for its sign."""

    def __init__(self, units: int, key: int, n_resamples: float, device: Device) -> None:
        super().__init__(units, 2 ** min(units, 33), n_resamples, device)
        self.split = Split(key, units, ones=-1, start=-1, enumerated=self.exact)

    def tile(self, chunk: Chunk) -> Tile:
        assert self.split
        return self._kernels.split(self.split, chunk)


class Shuffles(Arrangements):
    """Permutations of the `labels` within the strata that `bounds` mark."""

    def __init__(
        self, labels: Integers, bounds: Integers, key: int, n_resamples: float, device: Device
    ) -> None:
        total, rest, steps = _enumeration(labels, bounds, min(n_resamples, MAX_REPLICATES))
        super().__init__(len(labels), total, n_resamples, device)
        self.draws = Draws(key, SHUFFLE_STREAM)
        if self.exact:
            self.scratch *= 5
            self._rest = device.put(rest, np.int32)
            self._steps = device.put(
                np.reshape(steps, (-1, len(EnumerationStep._fields))), np.int64
            )
        elif len(bounds) == 2 and labels.max() == 1:
            ones = int(np.count_nonzero(labels))
            is_even = min(ones, self.units - ones) > _SHARE_FOR_COINS * self.units
            self.split = Split(key, self.units, ones, -1 if is_even else int(2 * ones > self.units))
        else:
            self.scratch *= 2
            lows = np.repeat(bounds[:-1].astype(np.int32), np.diff(bounds))
            sizes = np.arange(1, self.units + 1, dtype=np.int32) - lows
            self._urn = tabled_urn(lows, sizes, device)
            self._labels = device.put(labels, np.uint8 if labels.max() < 256 else np.int32)

    def tile(self, chunk: Chunk) -> Tile:
        if self.exact:
            return Tile(self._enumerated(chunk).cells.astype(np.uint8), chunk.size)
        if self.split:
            return self._kernels.split(self.split, chunk)
        return tile_of(self.table(chunk), self._device)

    def table(self, chunk: Chunk) -> Array:
        if self.exact:
            return self._enumerated(chunk).table()[0]
        if self.split:
            return super().table(chunk)
        return self._kernels.shuffle(self._labels, self._urn, self.draws, chunk)

    def _enumerated(self, chunk: Chunk) -> Tile:
        return self._kernels.enumerate_labels(self._rest, self._steps, self.count, chunk)


def _enumeration(
    labels: Integers, bounds: Integers, limit: float
) -> tuple[float, Integers, list[EnumerationStep]]:
    """The number of arrangements, the initial labels, and the steps that enumerate them.

    Each stratum starts with its commonest label on every unit, and each step then chooses the units
    for one other label. The number is infinite if it exceeds `limit`.
    """
    total, rest, steps = 1, labels.copy(), []
    for start, stop in pairwise(bounds.tolist()):
        lowest = int(labels[start:stop].min())
        counts, free = np.bincount(labels[start:stop] - lowest), stop - start
        rest[start:stop] = commonest = lowest + int(counts.argmax())
        for label in map(int, lowest + np.flatnonzero(counts)):
            if label != commonest:
                needed = int(counts[label - lowest])
                total *= math.comb(free, min(needed, 33))  # 33 already give too many.
                if total > limit:
                    return math.inf, labels, []
                steps.append(EnumerationStep(start, stop, label, commonest, needed, free))
                free -= needed
    return total, rest, steps
