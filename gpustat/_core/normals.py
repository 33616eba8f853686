"""Normal draws from the random streams. kernels/common/normals.cuh is the twin."""

import math
from typing import Any

import numpy as np

from gpustat._backend.elementary import cos_and_sin, log
from gpustat._backend.jit import inline
from gpustat._backend.simd import sqrt, view
from gpustat._core.streams import philox

_ONE = 1023 << 52


@inline
def _uniform(high: Any, low: Any) -> Any:
    """The middle of one of 2^52 equal parts of (0, 1)."""
    return view(high << 20 | low >> 12 | _ONE, np.float64) - (1 - 2.0**-53)


@inline
def uniform_pair(block: int, replicate: Any, stream: int, key: int) -> tuple[Any, Any]:
    zero = replicate & 0
    w0, w1, w2, w3 = philox(zero + block, replicate, zero, zero + stream, key)
    return _uniform(w0, w1), _uniform(w2, w3)


@inline
def box_muller(radial: Any, angular: Any) -> tuple[Any, Any]:
    """Two normal draws from two uniform ones, by Box and Muller's (1958) method."""
    radius = sqrt(log(radial) * -2.0)
    cos, sin = cos_and_sin((angular - 0.5) * (2 * math.pi))
    return radius * cos, radius * sin


@inline
def normal_pair(block: int, replicate: Any, stream: int, key: int) -> tuple[Any, Any]:
    """Normal draws 2 * block and 2 * block + 1."""
    radial, angular = uniform_pair(block, replicate, stream, key)
    return box_muller(radial, angular)
