"""Maps from a whole line to a parameter's range.

A bound is reached at a finite coordinate, about which the map is symmetric. So a maximum on the
bound is an ordinary one, which Newton's method finds and confirms.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.optimize import Coordinate, Space
from gpustat._errors import InputError

Bounds: TypeAlias = Mapping[str, tuple[float | None, float | None]]
MAX_PARAMETERS = 100
_RESOLUTION = 0.01  # Of the start's distance from a parameter's one bound.


def above_zero(coordinate: Floats, resolution: Any) -> Floats:
    """Quadratic up to about `resolution`, and exponential beyond."""
    return resolution * np.sinh(coordinate) ** 2


def from_above_zero(value: Any, resolution: Any) -> Floats:
    return np.arcsinh(np.sqrt(value / resolution))


def between(coordinate: Floats, low: Any, high: Any) -> Floats:
    return low + (high - low) * np.sin(coordinate) ** 2


def from_between(value: Any, low: Any, high: Any) -> Floats:
    return np.arcsin(np.sqrt((value - low) / (high - low)))


class Ranges:
    """The coordinates of parameters with these bounds, which may be infinite.

    A coordinate's unit is its start's distance from its bound, or from 0.
    """

    def __init__(self, low: Floats, high: Floats) -> None:
        self.low, self.high = low, high
        self._is_free, self._is_boxed = np.isinf(low) & np.isinf(high), np.isfinite(high - low)
        self._bound = np.where(np.isinf(low), np.where(self._is_free, 0, high), low)
        self._width = np.where(self._is_boxed, high - low, 1)

    @classmethod
    def around(cls, starts: Mapping[str, Floats], bounds: Bounds) -> "Ranges":
        """From a user's bounds, within which the starts must lie."""
        if unknown := bounds.keys() - starts.keys():
            raise InputError(f"{sorted(unknown)} are not among the parameters {list(starts)}")
        try:
            low, high = np.array([bounds.get(name, (None, None)) for name in starts], float).T
        except (TypeError, ValueError):
            raise InputError(f"each bound must be a pair (low, high), unlike {bounds}") from None
        low, high = np.fmax(low, -np.inf), np.fmin(high, np.inf)
        for (name, value), lower, upper in zip(starts.items(), low, high, strict=True):
            if not ((lower < value) & (value < upper)).all():
                raise InputError(
                    f"the start of {name} must lie strictly between {lower} and {upper}"
                )
        return cls(low, high)

    @property
    def space(self) -> Space:
        strides = np.select([self._is_free, self._is_boxed], [math.inf, 0.3], 1.0)
        bounds = np.where(self._is_free, math.nan, 0)
        periods = np.where(self._is_boxed, math.pi / 2, math.inf)
        return Space(list(map(Coordinate, strides, bounds, periods, range(len(strides)))))

    def params(self, points: Floats, starts: Floats) -> Floats:
        distance = starts - self._bound
        offsets = [points * np.where(distance == 0, 1, distance), between(points, 0, self._width)]
        one_sided = above_zero(points, _RESOLUTION * distance)
        return self._bound + np.select([self._is_free, self._is_boxed], offsets, one_sided)

    def points(self, params: Floats, starts: Floats) -> Floats:
        params, distance = params.clip(self.low, self.high), starts - self._bound
        shares = (params - self._bound) / np.where(distance == 0, 1, distance)
        boxed = from_between(self._is_boxed * (params - self._bound), 0, self._width)
        one_sided = from_above_zero(np.abs(shares), _RESOLUTION)
        return np.select([self._is_free, self._is_boxed], [shares, boxed], one_sided)
