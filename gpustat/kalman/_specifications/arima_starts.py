"""Where to start the search for ARMA coefficients, in the coordinates of `arima_search`.

A mixed model's likelihood has further maxima where roots of its two sides nearly cancel, since such
a pair fits one peak or trough of the periodogram. So each place for a pair gets a group of starts,
in which the rest of the model takes several plain values. The search follows each group's best.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.kalman._specifications import arma

# The reciprocal roots of the autoregression and of the moving average, seasonal or not.
Roots = tuple[list[complex], list[complex]]

# The moduli of a pair that nearly cancels.
_REAL_PAIRS = (0.8, 0.7), (0.8, 0.9), (0.97, 0.92), (0.92, 0.99), (0.98, 0.999)
_PEAKS, _TROUGHS = ((0.98, 0.92), (0.93, 0.75)), ((0.92, 0.99), (0.75, 0.92))
_BANDS, _ANGLES = 6, 24  # These include the harmonics of months and of quarters.


@lru_cache(256)
def groups(orders: tuple[int, ...]) -> list[Floats]:
    """For the orders (p, q, P, Q)."""
    short, seasonal = orders[:2], orders[2:]
    plain_short, plain_seasonal = _plain(*short), _plain(*seasonal)
    rest_short = plain_short + (_strong(*short) if any(seasonal) else [])
    rest_seasonal = plain_seasonal + (_strong(*seasonal) if any(short) else [])
    pairs = [(plain_short, plain_seasonal)]
    if sum(orders) > 2:
        pairs = [([roots], rest_seasonal) for roots in plain_short]
        pairs += [(group, rest_seasonal) for group in _extremes(*short)]
    pairs += [(group, rest_seasonal) for group in _cancelling(*short)]
    pairs += [(rest_short, group) for group in _cancelling(*seasonal)]
    return [_points(*pair, orders) for pair in pairs]


def plain(*orders: int) -> Floats:
    """The one group of a search that is content with the nearest maximum."""
    return _points(_plain(*orders[:2]), _plain(*orders[2:]), orders)


def _points(short: list[Roots], seasonal: list[Roots], orders: tuple[int, ...]) -> Floats:
    firsts = [_point(roots, *orders[:2]) for roots in short]
    seconds = [_point(roots, *orders[2:]) for roots in seasonal]
    return np.array([np.concatenate(halves) for halves in product(firsts, seconds)])


def _plain(p: int, q: int) -> list[Roots]:
    """One moderate root of either sign on each side."""
    ar, ma = [[-0.4], [0.45]] if p else [[]], [[0.4], [-0.45]] if q else [[]]
    return list(product(ar, ma))


def _strong(p: int, q: int) -> list[Roots]:
    """A lasting pattern, as a trend or a fixed season gives."""
    return [([a][:p], [m][:q]) for a, m in ((0.9, 0.5), (0.99, 0.85))] if p + q else []


def _extremes(p: int, q: int) -> list[list[Roots]]:
    """White noise, and series that are differenced once too seldom or too often."""
    integrated = [([a, *ar], ma) for a in (0.8, 0.97, 0.998) for ar, ma in _mild(p - 1, q)]
    differenced = [(ar, [m, *ma]) for m in (0.7, 0.9, 0.99) for ar, ma in _mild(p, q - 1)]
    return [[([], [])], *[integrated][:p], *[differenced][:q]]


def _mild(p: int, q: int) -> list[Roots]:
    roots = [], [-0.4], [0.3], [0.75]
    return list(product(roots if p > 0 else [[]], roots if q > 0 else [[]]))


def _rests(p: int, q: int) -> list[list[Roots]]:
    """Groups for what a real pair leaves, which may be overdifferenced, or persistent."""
    overdifferenced = [([a][:p], [m]) for a, m in ((0.1, 0.9), (0.6, 0.95))] if q else []
    persistent = [([a], [m][:q]) for a, m in ((0.97, 0.7), (0.9, 0.2))] if p else []
    return [group for group in (_plain(p, q), overdifferenced, persistent) if group]


def _cancelling(p: int, q: int) -> Iterator[list[Roots]]:
    if min(p, q) > 0:
        for sign in 1, -1:
            for rests in _rests(p - 1, q - 1):
                yield [
                    ([sign * a, *ar], [sign * m, *ma]) for a, m in _REAL_PAIRS for ar, ma in rests
                ]
    if min(p, q) > 1:
        turns = np.exp(1j * np.pi * np.arange(1, _ANGLES) / _ANGLES)
        for band, pairs in product(np.array_split(turns, _BANDS), (_PEAKS, _TROUGHS)):
            yield [
                ([a * z, a / z, *ar], [m * z, m / z, *ma])
                for z, (a, m), (ar, ma) in product(band, pairs, _plain(p - 2, q - 2))
            ]


def _point(roots: Roots, p: int, q: int) -> Floats:
    ar, ma = (np.atleast_1d(np.poly(side)).real[1:] for side in roots)
    partials = arma.to_partials(-np.pad(ar, (0, p - len(ar)))[None])[0]
    return np.concatenate([np.arcsin(partials), np.pad(ma, (0, q - len(ma)))])
