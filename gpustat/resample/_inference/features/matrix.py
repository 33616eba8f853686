"""The user's samples x features, which reach the kernels a block at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Integers, as_array, picked
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._backend.device import Device
from gpustat._core.checks import real_array
from gpustat._errors import InputError

BLOCK_VALUES = 4_000_000  # Of the features that are standardised at once.


def real_values(values: Any, is_grid: bool) -> Array:
    """`values` as an array of at least two axes, in their own type if that is a real one."""
    is_plain = hasattr(values, "shape") and not np.ma.isMaskedArray(values)
    array = as_array(values) if is_plain else real_array(values, "values")
    if array.dtype.kind not in "biuf":
        array = real_array(values, "values")
    if array.ndim == 0 or (array.ndim > 2 and not is_grid) or array.size == 0 or len(array) < 2:
        raise InputError(
            f"values must be samples x features, with at least 2 samples, "
            f"but has the shape {array.shape}"
        )
    return array if array.ndim > 1 else array[:, None]


class Features(Rebuilt):
    """The host never copies the matrix whole, and a GPU gets it once if it fits."""

    def __init__(self, matrix: Array, device: Device) -> None:
        self.matrix, self._device = matrix, device
        self.size, self.count = matrix.shape

    @cached_property
    def _whole(self) -> Array | None:
        """The matrix as the kernels take it, if it can be had."""
        matrix, device = self.matrix, self._device
        if not device.is_gpu:
            is_ready = isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous
            return matrix if is_ready and matrix.dtype == np.float64 else None
        return self._put(matrix) if 8 * matrix.size <= device.budget() / 4 else None

    def _put(self, matrix: Array) -> Array:
        """Narrow types travel to a GPU as they are, and widen there."""
        is_narrow = self._device.is_gpu and matrix.dtype.itemsize < 8
        return self._device.put(self._device.put(matrix) if is_narrow else matrix, np.float64)

    def blocks(self, count: int) -> Iterator[slice]:
        step = max(int(min(BLOCK_VALUES, self._device.budget() / 100)) // self.size, 1)
        return (slice(start, min(start + step, count)) for start in range(0, count, step))

    def columns(self, block: slice) -> Array:
        """Neighbouring features on the device, as (samples, features) of float64."""
        return self._put((self.matrix if self._whole is None else self._whole)[:, block])

    def pick(self, which: Integers) -> tuple[Array, Array]:
        """A matrix on the device that holds these features, and their columns in it."""
        if self._whole is not None:
            return self._whole, self._device.put(which, np.int64)
        order = np.argsort(which)  # The columns are read in storage order.
        values = self._put(picked(self.matrix, slice(None), which[order]))
        return values, self._device.put(np.argsort(order), np.int64)
