"""Labels dealt out to units: in every way if there are few enough, and otherwise at random."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from gpustat._backend.arrays import Array, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._core.checks import whole_number
from gpustat._core.streams import MOST_REPLICATES
from gpustat._errors import InputError
from gpustat.resample._kernels import kernels
from gpustat.resample._kernels.arguments import SHUFFLE_STREAM, Choice, Draws, Split, Tile
from gpustat.resample._schemes.base import uniform_tile
from gpustat.resample._schemes.cases import tabled_urn

# Below this share for the smaller side, coins leave more to repair than starting with it empty.
_SHARE_FOR_COINS = 0.29


def check_count(n_resamples: float) -> float:
    if n_resamples == math.inf:
        return n_resamples
    return whole_number(n_resamples, "n_resamples", 1, MOST_REPLICATES)


class Arrangements(ABC):
    """`count` arrangements of labels on `units`; they are `exact` if they are all the `ways`."""

    def __init__(self, units: int, ways: float, wanted: float, device: Device) -> None:
        if wanted == math.inf and ways > MOST_REPLICATES:
            raise InputError(
                f"there are over {MOST_REPLICATES:,} arrangements, too many to enumerate; "
                "give a finite n_resamples"
            )
        self.units, self.exact, self.count = units, ways <= wanted, int(min(ways, wanted))
        self.scratch = units  # The bytes that a replicate of a tile takes to make.
        self._device, self._kernels = device, kernels(device)

    @property
    def extent(self) -> tuple[int, bool]:
        return self.count, self.exact

    @abstractmethod
    def tile(self, chunk: Chunk) -> Tile: ...

    def table(self, chunk: Chunk) -> Array:
        """The labels as (replicates, units)."""
        return self.tile(chunk).table()[0]


class Flips(Arrangements):
    """Each unit gets 0 or 1, whatever the others get."""

    def __init__(self, units: int, key: int, wanted: float, device: Device) -> None:
        super().__init__(units, 2 ** min(units, 33), wanted, device)
        self._plan = Split(key, units, ones=-1, start=-1, enumerated=self.exact)

    def tile(self, chunk: Chunk) -> Tile:
        return self._kernels.split(self._plan, chunk)


class Shuffles(Arrangements):
    """The `labels` change places within the strata that `bounds` mark."""

    def __init__(
        self, labels: Integers, bounds: Integers, key: int, wanted: float, device: Device
    ) -> None:
        ways, rest, choices = _enumeration(labels, bounds, min(wanted, MOST_REPLICATES))
        super().__init__(len(labels), ways, wanted, device)
        self._split = None
        if self.exact:
            self.scratch *= 5
            self._rest = device.put(rest, np.int32)
            self._choices = device.put(np.reshape(choices, (-1, len(Choice._fields))), np.int64)
        elif len(bounds) == 2 and labels.max() == 1:
            ones = int(np.count_nonzero(labels))
            is_even = min(ones, self.units - ones) > _SHARE_FOR_COINS * self.units
            self._split = Split(
                key, self.units, ones, -1 if is_even else int(2 * ones > self.units)
            )
        else:
            self.scratch *= 2
            lows = np.repeat(bounds[:-1].astype(np.int32), np.diff(bounds))
            sizes = np.arange(1, self.units + 1, dtype=np.int32) - lows
            self._urn, self._draws = tabled_urn(lows, sizes, device), Draws(key, SHUFFLE_STREAM)
            self._labels = device.put(labels, np.uint8 if labels.max() < 256 else np.int32)

    def tile(self, chunk: Chunk) -> Tile:
        if self.exact:
            return Tile(self._enumerated(chunk).cells.astype(np.uint8), chunk.size)
        if self._split:
            return self._kernels.split(self._split, chunk)
        tile = uniform_tile(0, 1, self.units, chunk.size, self._device)
        _, groups, _, lanes = tile.cells.shape
        whole = self.table(chunk._replace(stop=chunk.start + groups * lanes))
        tile.cells[0] = whole.reshape(groups, lanes, -1).transpose(0, 2, 1)
        return tile

    def table(self, chunk: Chunk) -> Array:
        if self.exact:
            return self._enumerated(chunk).table()[0]
        if self._split:
            return super().table(chunk)
        return self._kernels.shuffle(self._labels, self._urn, self._draws, chunk)

    def _enumerated(self, chunk: Chunk) -> Tile:
        return self._kernels.enumerate_labels(self._rest, self._choices, self.count, chunk)


def _enumeration(
    labels: Integers, bounds: Integers, most: float
) -> tuple[float, Integers, list[Choice]]:
    """The number of arrangements, or infinity once it passes `most`, and the steps to make them.

    A stratum starts with its commonest label everywhere, and the others choose their places.
    """
    ways, rest, choices = 1, labels.copy(), []
    for start, stop in pairwise(bounds.tolist()):
        lowest = int(labels[start:stop].min())
        counts, free = np.bincount(labels[start:stop] - lowest), stop - start
        rest[start:stop] = commonest = lowest + int(counts.argmax())
        for label in map(int, lowest + np.flatnonzero(counts)):
            if label != commonest:
                needed = int(counts[label - lowest])
                ways *= math.comb(free, min(needed, 33))  # 33 already give too many.
                if ways > most:
                    return math.inf, labels, []
                choices.append(Choice(start, stop, label, commonest, needed, free))
                free -= needed
    return ways, rest, choices
