"""Products with packed calls on the CPU: one column by its `digits`, and several by `tables`."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from scipy import linalg

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import kernel
from gpustat._backend.simd import fma, load, store
from gpustat.mixed._kernels.genotypes import digits, tables
from gpustat.mixed._kernels.packing import MISSING, Calls, Words

MAX_ALONE = 3  # A pass through the tables costs more than this many single columns.
_CODES_IN_BYTE = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
# For each byte, its four calls' copies - 1, and then -1 for each that was called.
_READINGS = np.array([[0, 1, 0, -1], [-1, -1, 0, -1]])[:, _CODES_IN_BYTE].swapaxes(0, 1)
_READINGS_BY_TYPE = {np.dtype(kind): _READINGS.astype(kind, "C") for kind in "fd"}


@dataclass(frozen=True)
class Products:
    """Arithmetic limits these, not memory, so missing calls get a pass of their own."""

    calls: Calls
    columns: int

    def times(self, effects: Floats, out: Floats, scale: float = 1.0) -> None:
        centres = self.calls.centres
        effects = effects * (scale if centres is None else scale * (abs(centres) < 1))
        self._over_markers(effects, self.calls.kind, out)
        if centres is not None:
            out -= (offsets := effects * centres).sum(axis=0)
            if self.calls.has_gaps:
                out += self._over_markers(offsets, MISSING, np.empty_like(out))

    def transposed_times(self, values: Floats, out: Floats, scale: float = 1.0) -> None:
        centres = self.calls.centres
        self._over_animals(values, self.calls.kind, out)
        if centres is not None:
            called = values.sum(axis=0)
            if self.calls.has_gaps:
                called = called - self._over_animals(values, MISSING, np.empty_like(out))
            out -= centres * called
        out *= scale if centres is None else scale * (abs(centres) < 1)

    def _over_markers(self, values: Floats, kind: int, out: Floats) -> Floats:
        for group, way in self._groups():
            way.over_markers(self.calls.words, values[:, group], kind, out[:, group])
        return out

    def _over_animals(self, values: Floats, kind: int, out: Floats) -> Floats:
        for group, way in self._groups():
            way.over_animals(self.calls.words, values[:, group], kind, out[:, group])
        return out

    def _groups(self) -> list[tuple[slice | int, ModuleType]]:
        """The columns that go together, and their kernels."""
        count, width = self.columns, tables.WIDTH
        together = count - count % width if count % width <= MAX_ALONE else count
        wide = [(slice(first, first + width), tables) for first in range(0, together, width)]
        return [*wide, *((column, digits) for column in range(together, count))]


def prepare(calls: Calls, columns: int) -> Products:
    return Products(calls, columns)


def unpack(words: Words, centres: Floats, out: Any) -> None:
    _unpack(words.view(np.uint8), _READINGS_BY_TYPE[out.dtype], centres, out)


@kernel
def _unpack(codes: Any, readings: Any, centres: Floats, out: Any) -> None:
    animals = out.shape[1]
    for marker in range(len(out)):
        centre = centres[marker, 0]
        for byte in range(animals // 4):
            at = 8 * np.int64(codes[np.uint64(marker), np.uint64(byte)])
            four = fma(load(readings, at + 4, 4), centre, load(readings, at, 4))
            store(out, marker * animals + 4 * byte, four)
        for animal in range(animals - animals % 4, animals):
            reading = readings[codes[marker, animal // 4], :, animal % 4]
            out[marker, animal] = reading[0] + reading[1] * centre


def add_crossproducts(block: Any, total: Any) -> None:
    linalg.get_blas_funcs("syrk", [total])(1, block.T, 1, total.T, overwrite_c=True)


def quadratic_forms(block: Floats, lower: Floats) -> Floats:
    return np.vecdot(linalg.blas.dtrmm(1, lower.T, block.T).T, block)


def cholesky(matrix: Floats) -> Floats:
    return linalg.cholesky(matrix.T, check_finite=False).T


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of a positive definite matrix, or NaN. It is overwritten."""
    root, failed = linalg.lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
    if failed:
        return matrix, np.nan
    log_determinant = 2 * np.log(root.diagonal()).sum()
    return mirrored(linalg.lapack.dpotri(root, lower=False, overwrite_c=True)[0].T), log_determinant


def mirrored(lower: Floats) -> Floats:
    """Copy the lower triangle over the upper, in place."""
    for first in range(0, len(lower), 256):
        band = slice(first, first + 256)
        lower[:first, band] = lower[band, :first].T
        lower[band, band] = np.tril(lower[band, band]) + np.tril(lower[band, band], -1).T
    return lower
