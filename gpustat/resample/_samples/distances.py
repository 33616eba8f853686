"""The user's distance matrices, checked and made square."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._core.checks import real_array
from gpustat._core.labels import labels_of
from gpustat._errors import InputError
from gpustat.resample._samples.labels import align
from gpustat.resample._samples.ties import precision_of

MAX_SAMPLES = 20_000
_TILE = 256  # The side of the squares that are compared with their mirror images.
# Departures from symmetry and from a diagonal of 0 that count as rounding, as shares of the largest
# entry. The root of a difference of squares keeps only half of its digits.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Distances:
    """A finite and symmetric matrix on the host, with 0 on its diagonal. It is never written to.

    Attributes:
        labels: The samples' labels as a pandas Index, or None.
        largest: The largest magnitude of an entry.
        eps: The relative rounding of the type that the entries came in.
    """

    matrix: Floats
    labels: Any
    largest: float
    eps: float

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def rows(self) -> Any:
        """The positions of the samples, with their labels if there are any, for `align`."""
        import pandas as pd

        positions = np.arange(len(self))
        return positions if self.labels is None else pd.Series(positions, self.labels)

    def labelled_as(self, table: Any) -> Self:
        """With the table's index, if the samples' names are not in that but in one text column."""
        import pandas as pd

        if self.labels is None or labels_of(table) is None or self.labels.isin(table.index).all():
            return self
        keys = [
            column.dropna().drop_duplicates(keep=False)
            for _, column in table.select_dtypes(exclude="number").items()
        ]
        keys = [key for key in keys if self.labels.isin(key).all()]
        if len(keys) != 1 or not table.index.is_unique:
            return self
        return replace(self, labels=keys[0].index[pd.Index(keys[0]).get_indexer(self.labels)])

    def take(self, rows: Integers) -> Self:
        """The distances among those samples, in that order."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        _require_room(len(rows))
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, matrix=self.matrix[np.ix_(rows, rows)], labels=labels)

    def ranked(self) -> Self:
        """The ranks of the distances. Ties get the mean of their ranks."""
        from scipy.spatial.distance import squareform

        _require_room(len(self), copies=3)
        values = squareform(self.matrix, checks=False)
        order = values.argsort()
        values = values[order]
        bounds = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
        values[order] = np.repeat((bounds[:-1] + bounds[1:] + 1) / 2, np.diff(bounds))
        del order, bounds
        return replace(self, matrix=squareform(values), largest=float(len(values)), eps=0.0)


def as_distances(value: Any, name: str, partner: Any, is_strict: bool) -> Distances:
    """Check a square or condensed matrix.

    Args:
        partner: An input that it will be matched with, which shows whether the columns of a frame
            without an index are named for the samples.
        is_strict: Whether to refuse negative entries and a diagonal, in place of ignoring that.
    """
    labels = None
    if hasattr(value, "ids") and hasattr(value, "condensed_form"):  # scikit-bio's DistanceMatrix.
        import pandas as pd

        labels, value = pd.Index(value.ids), value.data
    if not hasattr(value, "shape"):
        value = real_array(value, name)
    samples = _count_samples(tuple(value.shape), name)
    if labels_of(value) is not None and value.ndim == 2:
        value, labels = _with_columns_in_order(value, name, partner)
    eps = float(np.finfo(precision_of(value)).eps)
    if value.ndim == 1 or eps > np.finfo(float).eps:
        _require_room(samples)
    matrix = to_host(real_array(value, name))
    if matrix.ndim == 1:
        from scipy.spatial.distance import squareform

        matrix = squareform(matrix)
    return _checked(Distances(matrix, labels, 0, eps), name, is_strict)


def align_with_distances(inputs: dict[str, Any]) -> dict[str, Any]:
    """As `align`, with the `rows` of some distances first. The label 7 also matches "7".

    `read_distances` and scikit-bio keep labels as text, where pandas reads numbers.
    """
    indexes = {name: x for name, value in inputs.items() if (x := labels_of(value)) is not None}
    if any(index.inferred_type == "string" for index in indexes.values()):
        samples = len(next(iter(inputs.values())))
        inputs = inputs | {
            name: inputs[name].set_axis(index.astype(str))
            for name, index in indexes.items()
            if _are_numbered(index, samples)
        }
    return align(inputs)


def _are_numbered(index: Any, samples: int) -> bool:
    """Whether the labels are the samples' numbers. Those of a longer table may only count rows."""
    return index.dtype.kind in "iu" and (len(index) == samples or index.min() > 0)


def _count_samples(shape: tuple[int, ...], name: str) -> int:
    samples = (1 + math.isqrt(1 + 8 * shape[0])) // 2 if len(shape) == 1 else max(shape, default=0)
    if shape not in ((samples, samples), (samples * (samples - 1) // 2,)):
        raise InputError(
            f"{name} must be a square matrix, or the n (n - 1) / 2 distances that "
            f"scipy.spatial.distance.pdist returns, but has the shape {shape}"
        )
    if not 3 <= samples <= MAX_SAMPLES:
        raise InputError(f"{name} must have from 3 to {MAX_SAMPLES:,} samples, but has {samples:,}")
    return samples


def _require_room(samples: int, copies: int = 1) -> None:
    CPU.require(8 * copies * samples**2, "the square matrix of distances", "use fewer samples")


def _with_columns_in_order(frame: Any, name: str, partner: Any) -> tuple[Any, Any]:
    """The frame with its columns in the order of its rows, and the samples' labels."""
    index, columns = frame.index, frame.columns
    if index.equals(columns):
        return frame, index
    # pandas reads the numbers in a header as text, and the same numbers in an index as numbers.
    rows, names = index.map(str), columns.map(str)
    if rows.is_unique and names.is_unique and (order := names.get_indexer(rows)).min() >= 0:
        return frame.iloc[:, order], index
    positions = list(range(len(index)))
    if index.tolist() == positions:
        axes = getattr(partner, "axes", ())
        return frame, columns if any(columns.isin(axis).any() for axis in axes) else index
    if columns.tolist() != positions and names.isin(rows).any():
        raise InputError(
            f"{name} must have the same labels on its rows and its columns, each once, but they "
            f"differ in {sorted(set(rows) ^ set(names))[:5] or 'their repeats'}"
        )
    return frame, index


def _checked(given: Distances, name: str, is_strict: bool) -> Distances:
    matrix, labels = given.matrix, given.labels

    def entry(i: Any, j: Any) -> str:
        where = [int(i), int(j)] if labels is None else labels[[i, j]].tolist()
        return f"{name}{where} is {matrix[i, j]:.8g}"

    if (diagonal := np.abs(matrix.diagonal())).any():
        if is_strict and (is_far := diagonal > _ROUNDING * np.nanmax(matrix)).any():
            raise InputError(
                f"{entry(is_far.argmax(), is_far.argmax())}, but a sample's distance from itself "
                "must be 0; turn similarities into distances first"
            )
        _require_room(len(matrix))
        matrix = matrix.copy()
        np.fill_diagonal(matrix, 0)
    lowest, highest = float(matrix.min()), float(matrix.max())
    if not math.isfinite(lowest + highest):
        first = np.unravel_index(np.isfinite(matrix).argmin(), matrix.shape)
        raise InputError(f"{entry(*first)}, but every distance must be finite")
    largest = max(highest, -lowest)
    if is_strict and lowest < -_ROUNDING * largest:
        raise InputError(f"{entry(*divmod(int(matrix.argmin()), len(matrix)))}, which is negative")
    gap, i, j = _largest_asymmetry(matrix)
    if gap > max(_ROUNDING, 4 * given.eps) * largest:
        raise InputError(
            f"{name} is not symmetric: {entry(i, j)}, but {entry(j, i)}; if only one triangle is "
            "filled in, add the matrix to its transpose"
        )
    if gap:
        _require_room(len(matrix))
        matrix = matrix + matrix.T
        matrix /= 2
    # A symmetric matrix in Fortran's order, as pandas keeps it, is its own transpose in C's.
    matrix = np.ascontiguousarray(matrix.T if matrix.flags.f_contiguous else matrix)
    return replace(given, matrix=matrix, largest=largest)


def _largest_asymmetry(matrix: Floats) -> tuple[float, int, int]:
    """The largest difference between an entry and its mirror image, and where that is."""
    worst = 0.0, 0, 0
    for top in range(0, len(matrix), _TILE):
        for left in range(0, top + 1, _TILE):
            rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
            if not np.array_equal(tile := matrix[rows, columns], mirror := matrix[columns, rows].T):
                gaps = np.abs(tile - mirror)
                i, j = divmod(int(gaps.argmax()), gaps.shape[1])
                worst = max(worst, (float(gaps[i, j]), top + i, left + j))
    return worst
