"""Maps from a whole line to a parameter's range.

A bound is reached at a finite coordinate, about which the map is symmetric. So a maximum on the
bound is an ordinary one, which Newton's method finds and confirms.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats


def above_zero(coordinate: Floats, resolution: Any) -> Floats:
    """Quadratic up to about `resolution`, and exponential beyond."""
    return resolution * np.sinh(coordinate) ** 2


def from_above_zero(value: Any, resolution: Any) -> Floats:
    return np.arcsinh(np.sqrt(value / resolution))


def between(coordinate: Floats, low: Any, high: Any) -> Floats:
    return low + (high - low) * np.sin(coordinate) ** 2


def from_between(value: Any, low: Any, high: Any) -> Floats:
    return np.arcsin(np.sqrt((value - low) / (high - low)))
