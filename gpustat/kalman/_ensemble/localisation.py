"""How much each observation counts for each state in the local filter."""

import math
import numbers
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.kalman._kernels.ensemble.model import Taper

MIN_WEIGHT = 1e-6  # Below this the formula has lost most of its digits, and the weight is dropped.


def gaspari_cohn(distances: Floats) -> Floats:
    """Equation 4.10 of Gaspari and Cohn (1999), for distances up to 2 half-widths."""
    near = np.polyval([-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1], distances)
    far = np.polyval([1 / 12, -1 / 2, 5 / 8, 5 / 3, -5, 4], distances)
    return np.where(distances <= 1, near, far - 2 / 3 / np.maximum(distances, 1))


def taper_for(
    radius: Any,
    positions: Any,
    period: Any,
    states: int,
    observed: int,
    sources: list[list[int]] | None,
) -> Taper:
    """`sources` has the states that each observation is made from, if they are known."""
    if radius is None or radius == math.inf:
        if radius is None and (positions is not None or period is not None):
            raise InputError("positions and period serve the local filter, so give a radius too")
        return Taper(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    from scipy.spatial import KDTree

    if not isinstance(radius, numbers.Real) or not float(radius) > 0:
        raise InputError(f"radius must be a positive number or None, not {radius!r}")
    if positions is None:
        positions, period = np.arange(states), states if period is None else period
    is_pair = isinstance(positions, tuple) and len(positions) == 2 and np.ndim(positions[0]) > 0
    of_states = _points(positions[0] if is_pair else positions, states, "states")
    if is_pair:
        sites, owners = _points(positions[1], observed, "observations"), np.arange(observed)
    elif sources is None:
        raise InputError(
            "the local filter cannot tell where a Simulator's observations are; pass "
            "positions=(those of the states, those of the observations)"
        )
    else:
        sites = of_states[[state for states_read in sources for state in states_read]]
        owners = np.arange(observed).repeat(list(map(len, sources)))
    if sites.shape[1] != of_states.shape[1]:
        raise InputError("the states and the observations need the same number of coordinates")

    periods = _periods(period, sites.shape[1])
    first, second = (KDTree(_wrapped(x, periods), boxsize=periods) for x in (of_states, sites))
    pairs = first.sparse_distance_matrix(second, 2 * float(radius), output_type="ndarray")
    pairs = pairs[np.argsort(pairs["v"], kind="stable")]
    weights = gaspari_cohn(pairs["v"] / float(radius))
    keys = (pairs["i"] * observed + owners[pairs["j"]])[weights > MIN_WEIGHT]
    keys, nearest = np.unique(keys, return_index=True)
    starts = np.searchsorted(keys, np.arange(states + 1) * observed)
    return Taper(starts, keys % observed, np.sqrt(weights[weights > MIN_WEIGHT][nearest]))


def _points(given: Any, count: int, what: str) -> Floats:
    points = finite_array(given, "positions")
    if points.ndim not in (1, 2) or len(points) != count or not points.size:
        raise InputError(
            f"the positions of the {what} have shape {points.shape}, but must be ({count},) or "
            f"({count}, coordinates)"
        )
    return points.reshape(count, -1)


def _periods(given: Any, coordinates: int) -> Floats:
    """0 stands for a coordinate that does not wrap around."""
    entries = given if np.ndim(given) else [given] * coordinates
    periods = [math.inf if entry is None else entry for entry in entries]
    if len(periods) != coordinates or not all(
        isinstance(x, numbers.Real) and float(x) > 0 for x in periods
    ):
        raise InputError(
            f"period must be positive or None, or one such a coordinate, not {given!r}"
        )
    return np.nan_to_num(np.array(periods, float), posinf=0)


def _wrapped(points: Floats, periods: Floats) -> Floats:
    """The remainder is taken twice, because that of a tiny negative number rounds to the period."""
    divisors = np.where(periods > 0, periods, 1)
    return np.where(periods > 0, points % divisors % divisors, points)
