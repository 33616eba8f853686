"""The centred genotype matrix Z, as products with the packed calls on either device."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.genotypes.twins import KERNELS
from gpustat.mixed._kernels.packing import CALLS, HOMOZYGOUS, LINE, MISSING, PER_WORD, Words


class Centred:
    """Z has a row per animal: its copies less twice the frequency, and 0 for a missing call.

    With S = copies - 1, and N marking the missing calls, Z = S + (N - 1) diag(centres). Arguments
    may be on the host or the device; results are on the device.
    """

    def __init__(
        self, words: Words, animals: int, frequencies: Floats, has_gaps: bool, device: Device
    ) -> None:
        if device.is_gpu:
            device.require(words.nbytes, "the packed genotypes", "pass device='cpu'")
        self.animals, self.markers, self.device = animals, len(words), device
        self._has_gaps = has_gaps
        self._kernels = KERNELS.on(device)
        centres = 2 * np.nan_to_num(frequencies, nan=0.5)[:, None] - 1
        # Rounding would leave a marker that does not vary a little off 0.
        varies = 1.0 * (frequencies * (1 - frequencies) > 0)[:, None]
        self._words, self._centres, self._varies = device.put_all([words, centres, varies])

    def times(self, effects: Array, first: int = 0) -> Array:
        """Z[first:] @ effects, where `first` starts a cache line."""
        effects = self.device.put(effects) * self._varies
        offsets = effects * self._centres
        total = self.by_animal(CALLS, effects, first) - offsets.sum(axis=0)
        return total + self.by_animal(MISSING, offsets, first) if self._has_gaps else total

    def transposed_times(self, values: Array) -> Array:
        """Z' @ values."""
        values = self.device.put(values)
        called = values.sum(axis=0)
        if self._has_gaps:
            called = called - self._kernels.over_animals(self._words, values, MISSING)
        total = self._kernels.over_animals(self._words, values, CALLS)
        return (total - self._centres * called) * self._varies

    def by_animal(self, kind: int, effects: Array, first: int = 0) -> Array:
        """Each animal's sum of the effects times its calls, which are read as `kind` says."""
        sums = self._kernels.over_markers(self._words, effects, kind, first // PER_WORD)
        return sums[: self.animals - first]

    def squares(self) -> Floats:
        """The diagonal of Z Z'."""
        centres = self._centres * self._varies
        products = self.by_animal(HOMOZYGOUS, self._varies) - self.by_animal(CALLS, centres)
        return to_host(products - self.times(centres))[:, 0]

    def rows(self, animals: slice) -> Array:
        """Z[animals]', for a slice that starts at a multiple of 32."""
        words = self._words[:, animals.start // PER_WORD : -(-animals.stop // PER_WORD)]
        codes = packing.unpack(words, self.device.xp)[:, : animals.stop - animals.start]
        calls = self.device.put([0.0, 1, 0, -1])[codes]
        return (calls - self._centres) * (codes != 2) * self._varies

    def crossed(self, other: "Centred") -> Floats:
        """Z @ other.Z', on the host. Of a symmetric one, only a triangle is computed."""
        out = np.empty((self.animals, other.animals))

        def work(chunk: Chunk) -> None:
            start = chunk.start if other is self else 0
            first = start - start % (LINE * PER_WORD)
            products = self.times(other.rows(chunk.rows), first)
            out[start:, chunk.rows] = to_host(products[start - first :])
            if other is self:
                out[chunk.rows, chunk.stop :] = out[chunk.stop :, chunk.rows].T
                square = np.tril(out[chunk.rows, chunk.rows])
                out[chunk.rows, chunk.rows] = square + np.tril(square, -1).T

        batch.run(
            work,
            other.animals,
            CPU,
            cost=1e9,
            label="relationships",
            grain=PER_WORD,
            schedule="in order",
        )
        return out
