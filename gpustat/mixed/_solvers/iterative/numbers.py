"""Small arrays that change together."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats
from gpustat.mixed._kernels.sparse.twins import SparseKernels


class Numbers:
    """Named arrays in one buffer on a device, so that new values travel in one copy."""

    def __init__(self, shapes: Mapping[Hashable, tuple[int, ...]], kernels: SparseKernels) -> None:
        self._kernels, self._views, start = kernels, {}, 0
        self._buffer = kernels.zeros(sum(map(math.prod, shapes.values())))
        for name, shape in shapes.items():
            self._views[name] = self._buffer[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)

    def __getitem__(self, name: Hashable) -> Array:
        return self._views[name]

    def write(self, values: Mapping[Any, Floats]) -> None:
        flat = np.concatenate([values[name].ravel() for name in self._views])
        self._kernels.write(self._buffer, flat)
