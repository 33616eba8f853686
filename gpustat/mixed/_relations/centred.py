"""The centred genotype matrix Z, as products with the packed calls on either device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, picked, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.mixed._kernels.genotypes.cpu import mirrored
from gpustat.mixed._kernels.genotypes.twins import KERNELS, Products
from gpustat.mixed._kernels.packing import CALLS, HOMOZYGOUS, PER_WORD, Calls, Words

EXACT_IN_FLOAT32 = 2**24


class Markers(Protocol):
    """Centred calls or dosages on a device, as a scan needs them."""

    @property
    def animals(self) -> int: ...

    @property
    def markers(self) -> int: ...

    def part(self, markers: Integers) -> "Markers":
        """Some of the markers, by their rising positions."""

    def block(self, markers: slice, dtype: Any = np.float64) -> Array:
        """Z[:, markers]'."""

    def transposed_times(self, values: Array) -> Array:
        """Z' @ values."""


def as_rows(positions: Integers) -> slice | Integers:
    """Rising positions as a slice, if they have no gaps, since that takes no copy."""
    is_run = positions[-1] - positions[0] == len(positions) - 1
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


@dataclass(frozen=True)
class Centred:
    """Z has a row per animal: its copies less twice the frequency, and 0 for a missing call.

    With S = copies - 1, and N marking the missing calls, Z = S + (N - 1) diag(centres). Arguments
    may be on the host or the device; results are on the device.
    """

    words: Array
    animals: int
    centres: Array
    has_gaps: bool
    device: Device

    @classmethod
    def put(
        cls, words: Words, animals: int, frequencies: Floats, has_gaps: bool, device: Device
    ) -> "Centred":
        if device.is_gpu:
            device.require(words.nbytes, "the packed genotypes", "pass device='cpu'")
        placed, centres = device.put_all([words, _centres(frequencies)])
        return cls(placed, animals, centres, has_gaps, device)

    @property
    def markers(self) -> int:
        return len(self.words)

    def recentred(self, frequencies: Floats) -> "Centred":
        return replace(self, centres=self.device.put(_centres(frequencies)))

    def part(self, markers: Integers) -> "Centred":
        rows = as_rows(markers)
        return replace(self, words=picked(self.words, rows), centres=picked(self.centres, rows))

    def products(self, columns: int) -> Products:
        """The products with this many columns, for a caller that brings the arrays."""
        calls = Calls(self.words, self.animals, self.centres, self.has_gaps)
        return KERNELS.on(self.device).prepare(calls, columns)

    def times(self, effects: Array) -> Array:
        """Z @ effects."""
        out = self.device.xp.empty((self.animals, effects.shape[1]))
        self.products(out.shape[1]).times(self.device.put(effects, float), out)
        return out

    def transposed_times(self, values: Array) -> Array:
        """Z' @ values."""
        out = self.device.xp.empty((self.markers, values.shape[1]))
        self.products(out.shape[1]).transposed_times(self.device.put(values, float), out)
        return out

    def by_animal(self, kind: int, effects: Array) -> Array:
        """Each animal's sum of the effects times its calls, which are read as `kind` says."""
        calls = Calls(self.words, self.animals, kind=kind)
        out = self.device.xp.empty((self.animals, effects.shape[1]))
        KERNELS.on(self.device).prepare(calls, out.shape[1]).times(effects, out)
        return out

    def squares(self) -> Floats:
        """The diagonal of Z Z'."""
        varies = 1.0 * (abs(self.centres) < 1)
        centres = varies * self.centres
        products = self.by_animal(HOMOZYGOUS, varies) - self.by_animal(CALLS, centres)
        return to_host(products - self.times(centres))[:, 0]

    def block(self, markers: slice, dtype: Any = np.float64) -> Array:
        """Z[:, markers]'. The frequencies must be of these animals, or of more."""
        return self._unpack(self.words[markers], self.centres[markers], self.animals, dtype)

    def crossed(self, other: "Centred") -> Floats:
        """Z @ other.Z', on the host."""
        if other is self:
            return self._crossed_with_itself()
        out = np.empty((self.animals, other.animals))

        def work(chunk: Chunk) -> None:
            words = other.words[:, chunk.start // PER_WORD : -(-chunk.stop // PER_WORD)]
            columns = self._unpack(self.device.put(words), other.centres, chunk.size, np.float64)
            out[:, chunk.rows] = to_host(self.times(columns))

        _in_order(work, other.animals, CPU, 1e9, grain=PER_WORD)
        return out

    def _crossed_with_itself(self) -> Floats:
        """Without gaps, S S' is exact in single precision, and is centred afterwards."""
        xp, count = self.device.xp, self.animals
        is_whole = not self.has_gaps and self.markers < EXACT_IN_FLOAT32
        dtype, centres = (np.float32, 0 * self.centres) if is_whole else (float, self.centres)
        total = xp.zeros((count, count), dtype)

        def work(chunk: Chunk) -> None:
            block = self._unpack(self.words[chunk.rows], centres[chunk.rows], count, dtype)
            KERNELS.on(self.device).add_crossproducts(block, total)

        with blas_threads():
            cost, scratch = 0.02 * count**2, 8 * count
            _in_order(work, self.markers, self.device, cost, scratch=scratch, grain=256)
        lower = to_host(total).astype(float, copy=False)
        if is_whole:
            halves = self.by_animal(CALLS, self.centres) - (self.centres**2).sum() / 2
            lower -= (halves := to_host(halves))
            lower -= halves.T
        return mirrored(lower)

    def _unpack(self, words: Array, centres: Array, animals: int, dtype: Any) -> Array:
        out = self.device.xp.empty((len(words), animals), dtype)
        KERNELS.on(self.device).unpack(words, centres, out)
        return out


def _centres(frequencies: Floats) -> Floats:
    """A marker without calls is like one that does not vary."""
    return 2 * np.nan_to_num(frequencies)[:, None] - 1


def _in_order(
    work: Callable[[Chunk], None], count: int, device: Device, cost: float, **sizes: Any
) -> None:
    batch.run(work, count, device, cost=cost, label="relationships", schedule="in order", **sizes)
