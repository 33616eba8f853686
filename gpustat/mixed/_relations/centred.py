"""The centred genotype matrix Z, as products with the packed calls on either device."""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.genotypes.twins import KERNELS, Products
from gpustat.mixed._kernels.packing import CALLS, HOMOZYGOUS, LINE, PER_WORD, Calls, Words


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
        # A marker without calls is like one that does not vary.
        words, self._centres = device.put_all([words, 2 * np.nan_to_num(frequencies)[:, None] - 1])
        self._calls = Calls(words, animals, self._centres, has_gaps)

    def products(self, columns: int) -> Products:
        """The products with this many columns, for a caller that brings the arrays."""
        return KERNELS.on(self.device).prepare(self._calls, columns)

    def times(self, effects: Array, first: int = 0) -> Array:
        """Z[first:] @ effects, where `first` starts a cache line."""
        out = self.device.xp.empty((self.animals - first, effects.shape[1]))
        self.products(out.shape[1]).times(self.device.put(effects, float), out, first=first)
        return out

    def transposed_times(self, values: Array) -> Array:
        """Z' @ values."""
        out = self.device.xp.empty((self.markers, values.shape[1]))
        self.products(out.shape[1]).transposed_times(self.device.put(values, float), out)
        return out

    def by_animal(self, kind: int, effects: Array) -> Array:
        """Each animal's sum of the effects times its calls, which are read as `kind` says."""
        calls = Calls(self._calls.words, self.animals, kind=kind)
        out = self.device.xp.empty((self.animals, effects.shape[1]))
        KERNELS.on(self.device).prepare(calls, out.shape[1]).times(effects, out)
        return out

    def squares(self) -> Floats:
        """The diagonal of Z Z'."""
        varies = 1.0 * (abs(self._centres) < 1)
        centres = varies * self._centres
        products = self.by_animal(HOMOZYGOUS, varies) - self.by_animal(CALLS, centres)
        return to_host(products - self.times(centres))[:, 0]

    def rows(self, animals: slice) -> Array:
        """Z[animals]', for a slice that starts at a multiple of 32."""
        words = self._calls.words[:, animals.start // PER_WORD : -(-animals.stop // PER_WORD)]
        codes = packing.unpack(words, self.device.xp)[:, : animals.stop - animals.start]
        calls, centres = self.device.put([0.0, 1, 0, -1])[codes], self._centres
        return (calls - centres) * (codes != 2) * (abs(centres) < 1)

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
