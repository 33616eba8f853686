"""The user's data, checked and laid out for resampling."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import finite_array
from gpustat._errors import InputError

MOST_OBSERVATIONS = 2**31 - 1


@dataclass(frozen=True)
class Samples:
    """Samples of shape (*batch, observations); each place in the batch is one data set."""

    arrays: tuple[Floats, ...]
    paired: bool = False
    labels: Any = None  # The data sets' names, when they were the columns of a DataFrame.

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
    def groups(self) -> list[list[int]]:
        """The samples that are resampled together, by their numbers."""
        numbers = list(range(len(self.arrays)))
        return [numbers] if self.paired else [[number] for number in numbers]


def as_sequence(data: Any) -> list[Any]:
    """The samples in `data`. A frame would iterate over its column names."""
    if hasattr(data, "columns") or not hasattr(data, "__len__") or len(data) == 0:
        raise InputError("data must be a sequence of samples, such as (x,) or (x, y)")
    return list(data)


def check_samples(data: list[Any], axis: int, paired: bool, least: int) -> Samples:
    arrays = []
    for number, sample in enumerate(data):
        name = f"data[{number}]"
        array = finite_array(sample, name)
        if array.ndim == 0:
            raise InputError(f"{name} is one number; data is a sequence of samples, such as (x,)")
        if not isinstance(axis, int | np.integer) or not -array.ndim <= axis < array.ndim:
            raise InputError(f"{name} has {array.ndim} dimension(s), and so no axis {axis!r}")
        if not least <= array.shape[axis] <= MOST_OBSERVATIONS or array.size == 0:
            raise InputError(
                f"{name} has shape {array.shape}, but needs from {least} to "
                f"{MOST_OBSERVATIONS:,} observations along axis {axis}, and no empty axis"
            )
        arrays.append(array)
    # As in SciPy, the axis is counted after the samples are given equal dimensions.
    depth = max(array.ndim for array in arrays)
    arrays = [np.moveaxis(a[(None,) * (depth - a.ndim)], axis, -1) for a in arrays]
    shapes = [np.shape(sample) for sample in data]
    try:
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    except ValueError:
        raise InputError(f"samples of shapes {shapes} must match except on axis {axis}") from None
    if any(array.shape[-1] < least for array in arrays):
        raise InputError(f"samples of shapes {shapes} need equal numbers of dimensions")
    if paired and len({array.shape[-1] for array in arrays}) > 1:
        raise InputError(f"paired samples must have equal lengths, but have shapes {shapes}")
    labels = data[0].axes[1 - axis % 2] if hasattr(data[0], "columns") and depth == 2 else None
    full = tuple(np.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays)
    return Samples(full, paired, labels)
