"""The user's data, checked and laid out for resampling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Integers, as_array, to_host
from gpustat._backend.resident import Resident
from gpustat._core.checks import choice, real_array
from gpustat._errors import InputError
from gpustat.resample._samples.codes import straddles
from gpustat.resample._samples.units import SharedUnits, Units

MAX_OBSERVATIONS = 2**31 - 5


@dataclass(frozen=True)
class Samples:
    """Samples of shape (*batch, observations). Each index into the batch is one data set.

    Attributes:
        strata, clusters: Codes for the rows of paired samples, and else for the samples joined.
        labels: The data sets' names, when they were the columns of a DataFrame.
        has_missing: Some values are NaN, and each data set drops its own.
        shares_clusters: Some cluster spans unpaired samples, so they are all drawn together.
        precision: The narrowest floating-point type in the user's data.
    """

    arrays: tuple[Array, ...]
    paired: bool = False
    strata: Integers | None = None
    clusters: Integers | None = None
    labels: Any = None
    has_missing: bool = False
    shares_clusters: bool = False
    precision: Any = np.float64

    @property
    def batch(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    @property
    def data_sets(self) -> int:
        return math.prod(self.batch)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(array.shape[-1] for array in self.arrays)

    @property
    def observations(self) -> int:
        """The number of rows if the samples are paired, and otherwise their total size."""
        return self.sizes[0] if self.paired else sum(self.sizes)

    @property
    def flat(self) -> list[Array]:
        """The samples as (data sets, observations)."""
        return [array.reshape(self.data_sets, -1) for array in self.arrays]

    @property
    def groups(self) -> list[list[int]]:
        """The samples that are resampled together, by their numbers."""
        numbers = list(range(len(self.arrays)))
        return [numbers] if self.paired else [[number] for number in numbers]

    @cached_property
    def resident(self) -> Resident:
        """What a statistic keeps on a device, for its value, its replicates and its jackknife."""
        return Resident()

    @cached_property
    def units(self) -> list[Units]:
        """The resampling units of each group."""
        ends = accumulate((self.sizes[group[0]] for group in self.groups), initial=0)
        spans = [slice(start, stop) for start, stop in pairwise(ends)]
        if not self.shares_clusters:
            return [Units(s.stop - s.start, *self._codes_at(s)) for s in spans]
        joined = Units(self.observations, self.strata, self.clusters)
        return [
            SharedUnits(s.stop - s.start, *self._codes_at(s), joined=joined, span=s) for s in spans
        ]

    @property
    def distinct_units(self) -> list[Units]:
        """The units of each group, listed only once if all groups share them."""
        return self.units[:1] if self.shares_clusters else self.units

    def sharing(self, group: int) -> range:
        """The groups that have the same units as `group`, which is one of them."""
        return range(len(self.groups)) if self.shares_clusters else range(group, group + 1)

    def with_codes(self, strata: Integers | None, clusters: Integers | None) -> "Samples":
        shares_clusters = False
        if clusters is not None and len(self.groups) > 1:
            origins = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
            shares_clusters = bool(straddles(clusters, origins).any())
        return replace(self, strata=strata, clusters=clusters, shares_clusters=shares_clusters)

    def part(self, data_sets: slice) -> "Samples":
        """A run of the data sets, with the batch flattened to one axis."""
        if len(self.batch) == 1:
            return replace(self, arrays=tuple(array[data_sets] for array in self.arrays))
        batch = self.batch or (1,)
        positions = np.unravel_index(np.arange(*data_sets.indices(self.data_sets)), batch)
        return replace(self, arrays=tuple(a.reshape(*batch, -1)[positions] for a in self.arrays))

    def by_sizes(self) -> Iterator[tuple[Integers, "Samples"]]:
        """The data sets of a `part` without their NaN: those of equal sizes, and their numbers."""
        sizes = np.column_stack([mask.sum(axis=1) for mask in self._present()])
        kinds = (
            np.unique(sizes, axis=0, return_inverse=True)[1] if len(sizes) > 1 else np.zeros(1, int)
        )
        for kind in range(kinds.max() + 1):
            numbers = np.flatnonzero(kinds == kind)
            yield (
                numbers,
                replace(self, arrays=tuple(a[numbers] for a in self.arrays)).drop_missing(),
            )

    def drop_missing(self) -> "Samples":
        """Drop the NaN from one data set or, without codes, from several that have as many."""
        present = self._present()
        pairs = zip(self.arrays, present, strict=True)
        arrays = tuple(array[mask].reshape(*self.batch, -1) for array, mask in pairs)
        rows = np.concatenate(present[:1] if self.paired else present, axis=None)
        strata, clusters = self._codes_at(rows)
        return replace(self, arrays=arrays, strata=strata, clusters=clusters, has_missing=False)

    def _present(self) -> list[Array]:
        """A mask for each sample. Paired samples lose the whole row."""
        present = [array == array for array in self.arrays]
        return [np.logical_and.reduce(present)] * len(present) if self.paired else present

    def _codes_at(self, index: Any) -> tuple[Integers | None, Integers | None]:
        strata, clusters = (c if c is None else c[index] for c in (self.strata, self.clusters))
        return strata, clusters


def as_sequence(data: Any) -> list[Any]:
    """The samples in `data`. A frame would iterate over its column names."""
    if hasattr(data, "columns") or not hasattr(data, "__len__") or len(data) == 0:
        raise InputError("data must be a sequence of samples, such as (x,) or (x, y)")
    return list(data)


def check_samples(
    data: list[Any], axis: int, paired: bool, min_size: int, nan_policy: str, for_function: bool
) -> Samples:
    """Check the samples, move their observations to the last axis, and broadcast their batches.

    With `for_function`, integers, booleans and text keep their types, and infinities are allowed.
    """
    omit = choice(nan_policy, "nan_policy", ("raise", "omit")) == "omit"
    arrays, has_missing = [], False
    for number, sample in enumerate(data):
        name = f"data[{number}]"
        array = to_host(
            sample if for_function and _is_discrete(sample) else real_array(sample, name)
        )
        if array.ndim == 0:
            raise InputError(f"{name} is one number; data is a sequence of samples, such as (x,)")
        if array.size == 0:
            raise InputError(f"{name} has shape {array.shape}, and so no observations")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            missing = np.isnan(array)
            has_missing |= bool(missing.any())
            if not omit:
                _refuse(array, missing, name, "correct it, or pass nan_policy='omit'")
            if not for_function:
                _refuse(array, np.isinf(array), name, "built-in statistics need finite values")
        arrays.append(array)

    # As in SciPy, the axis is counted after the samples are given equal dimensions.
    ndim, shapes = max(array.ndim for array in arrays), [array.shape for array in arrays]
    if not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
        raise InputError(f"the samples have {ndim} dimension(s), and so no axis {axis!r}")
    arrays = [np.moveaxis(a[(None,) * (ndim - a.ndim)], axis, -1) for a in arrays]
    try:
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    except ValueError:
        raise InputError(f"samples of shapes {shapes} must match except on axis {axis}") from None
    sizes = [array.shape[-1] for array in arrays]
    if any(len(shape) < ndim and size == 1 for shape, size in zip(shapes, sizes, strict=True)):
        raise InputError(f"samples of shapes {shapes} need equal numbers of dimensions")
    if min(sizes) < min_size or sum(sizes) > MAX_OBSERVATIONS:
        raise InputError(
            f"the samples have {sizes} observations along axis {axis}, but each needs at least "
            f"{min_size}, and all together at most {MAX_OBSERVATIONS:,}"
        )
    if paired and len(set(sizes)) > 1:
        raise InputError(f"paired samples must have equal lengths, but have shapes {shapes}")
    labels = data[0].axes[1 - axis % 2] if hasattr(data[0], "columns") and ndim == 2 else None
    full = tuple(np.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays)
    return Samples(full, paired, labels=labels, has_missing=has_missing)


def _is_discrete(sample: Any) -> bool:
    try:
        array = as_array(sample)
    except ValueError:  # It is ragged, as `real_array` will say.
        return False
    if array.dtype.kind == "O":
        return all(isinstance(value, str) for value in array.flat)
    return array.dtype.kind in "biuUS" and not np.ma.is_masked(sample)


def _refuse(array: Array, bad: Array, name: str, hint: str) -> None:
    if bad.any():
        index = [int(i) for i in np.unravel_index(bad.argmax(), bad.shape)]
        raise InputError(f"{name}{index} is {array[tuple(index)]}; {hint}")
