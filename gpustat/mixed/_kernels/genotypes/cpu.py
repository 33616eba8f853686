"""Products with packed calls on the CPU: one column by its `digits`, and several by `tables`."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
from scipy import linalg

from gpustat._backend.arrays import Floats
from gpustat.mixed._kernels.genotypes import digits, tables
from gpustat.mixed._kernels.packing import MISSING, PER_WORD, Calls

MAX_ALONE = 3  # A pass through the tables costs more than this many single columns.


@dataclass(frozen=True)
class Products:
    """Arithmetic limits these, not memory, so missing calls get a pass of their own."""

    calls: Calls
    columns: int

    def times(self, effects: Floats, out: Floats, scale: float = 1.0, first: int = 0) -> None:
        centres = self.calls.centres
        effects = effects * (scale if centres is None else scale * (abs(centres) < 1))
        self._over_markers(effects, self.calls.kind, first, out)
        if centres is not None:
            out -= (offsets := effects * centres).sum(axis=0)
            if self.calls.has_gaps:
                out += self._over_markers(offsets, MISSING, first, np.empty_like(out))

    def transposed_times(self, values: Floats, out: Floats, scale: float = 1.0) -> None:
        centres = self.calls.centres
        self._over_animals(values, self.calls.kind, out)
        if centres is not None:
            called = values.sum(axis=0)
            if self.calls.has_gaps:
                called = called - self._over_animals(values, MISSING, np.empty_like(out))
            out -= centres * called
        out *= scale if centres is None else scale * (abs(centres) < 1)

    def _over_markers(self, values: Floats, kind: int, first: int, out: Floats) -> Floats:
        for group, way in self._groups():
            way.over_markers(
                self.calls.words, values[:, group], kind, first // PER_WORD, out[:, group]
            )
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


def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of a positive definite matrix, or NaN. It is overwritten."""
    root, failed = linalg.lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
    if failed:
        return matrix, np.nan
    log_determinant = 2 * np.log(root.diagonal()).sum()
    lower = linalg.lapack.dpotri(root, lower=False, overwrite_c=True)[0].T
    for first in range(0, len(lower), 256):
        band = slice(first, first + 256)
        lower[:first, band] = lower[band, :first].T
        lower[band, band] += np.tril(lower[band, band], -1).T
    return lower, log_determinant
