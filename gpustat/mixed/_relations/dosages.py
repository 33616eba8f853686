"""Expected copies of an allele, as imputation gives them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU, Device
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import NO_CALL, Words
from gpustat.mixed._relations.centred import as_rows
from gpustat.mixed._relations.genotypes import Genotypes, blocks_of, refuse_calls

ROUNDING = 0.01  # Programs that print few digits can pass 0 or 2 by this much.


class Dosages(Genotypes):
    """Genotypes whose copies may be fractions, as imputation gives them.

    A scan tests the dosages themselves, and `markers`, `filter` and `to_frame` use them too. G,
    marker effects, predictions and the products use the nearest whole calls. A dosage takes four
    bytes, which is 16 times as much as a call.

    Parameters
    ----------
    calls : array_like or pandas.DataFrame
        A row for each animal and a column for each marker, with values from 0 to 2, or NaN.
    ids : array_like, optional
        The animals, as in `Genotypes`.
    markers : array_like or pandas.DataFrame, optional
        The names of the markers or their map, as in `Genotypes`.
    ungenotyped : {"refuse", "unrelated"}
        What a model does with a recorded animal that is not among these.

    Examples
    --------
    >>> from gpustat import mixed
    >>> dosages = mixed.Dosages([[0.25, 2], [0.75, 1.5]], ids=["a", "b"], markers=["rs1", "rs2"])
    >>> dosages.markers["frequency"].tolist()
    [0.25, 0.875]
    """

    def _pack(self, matrix: Array) -> Words:
        self._values, words = np.empty(matrix.shape[::-1], np.float32), []
        for piece, block in blocks_of(matrix):
            is_bad = is_no_dosage(1.0 * block)
            refuse_calls(piece, block, is_bad, "dosage must be from 0 to 2, or NaN")
            self._values[piece] = block.T
            words.append(nearest_calls(self._values[piece]))
        return np.concatenate(words)

    @classmethod
    def _beside(cls, calls: Genotypes, values: NDArray[np.float32]) -> "Dosages":
        """From the nearest calls, and a row of dosages for each marker."""
        dosages = cls.__new__(cls)
        vars(dosages).update(vars(calls), _values=values)
        return dosages

    @property
    def nbytes(self) -> int:
        """The memory of the dosages and of their nearest calls."""
        return self._words.nbytes + self._values.nbytes

    @property
    def markers(self) -> pd.DataFrame:
        """What is known of each marker, with half its mean dosage and its call rate."""
        return super().markers.assign(frequency=self._moments[0] / 2)

    def to_frame(self) -> pd.DataFrame:
        """Copy the dosages into a table.

        Returns
        -------
        pandas.DataFrame
            A row for each animal and a column for each marker, with NaN for a missing dosage.

        Examples
        --------
        >>> from gpustat import mixed
        >>> mixed.Dosages([[0.25], [1.5]], ids=["a", "b"]).to_frame()["1"].to_dict()
        {'a': 0.25, 'b': 1.5}
        """
        CPU.require(self._values.nbytes, "a copy of the dosages", "select fewer")
        return pd.DataFrame(self._values.T, self.ids, self._map.index, copy=True)

    @cached_property
    def _moments(self) -> Floats:
        """Each marker's mean, and its sum of squares about that."""
        moments, called = np.empty((2, self.shape[1])), len(self) - self._counts[:, NO_CALL]
        for rows in packing.pieces(*self._values.shape):
            block = self._values[rows].astype(float)
            means = np.nansum(block, axis=1) / np.where(called[rows], called[rows], np.nan)
            moments[:, rows] = means, np.nansum((block - means[:, None]) ** 2, axis=1)
        return moments

    def _tested_on(self, device: Device) -> "CentredDosages":
        return CentredDosages(self._values, self._moments[0], device)

    @property
    def _tested_squares(self) -> Floats:
        return self._moments[1]

    def _take(self, animals: Integers | None, markers: Integers | None) -> "Dosages":
        rows = np.arange(self.shape[1]) if markers is None else markers
        values = self._values[rows] if animals is None else self._values[np.ix_(rows, animals)]
        return Dosages._beside(super()._take(animals, markers), values)


@dataclass(frozen=True)
class CentredDosages:
    """They stay on the host, since they may not fit a GPU, and travel a block at a time."""

    values: NDArray[np.float32]
    means: Floats
    device: Device

    @property
    def animals(self) -> int:
        return self.values.shape[1]

    @property
    def markers(self) -> int:
        return len(self.values)

    def part(self, markers: Integers) -> "CentredDosages":
        return replace(self, values=self.values[as_rows(markers)], means=self.means[markers])

    def block(self, markers: slice, dtype: Any = np.float64) -> Array:
        values, means = self.device.put_all([self.values[markers], self.means[markers, None]])
        centred = values - means.astype(dtype)
        self.device.xp.copyto(centred, 0, where=self.device.xp.isnan(centred))
        return centred

    def transposed_times(self, values: Array) -> Array:
        values, sums = (
            self.device.put(values),
            self.device.xp.empty((self.markers, values.shape[1])),
        )
        with blas_threads():
            for rows in packing.pieces(self.markers, -(-self.animals // 32)):
                sums[rows] = self.block(rows) @ values
        return sums


def is_no_dosage(values: Any) -> NDArray[np.bool_]:
    return abs(values - 1) > 1 + ROUNDING


def nearest_calls(values: Any) -> Words:
    return packing.pack(np.fmin(np.rint(values), NO_CALL).astype(np.uint8))
