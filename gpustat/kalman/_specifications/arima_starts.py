"""Where to start the search for ARMA coefficients, in the coordinates of `arima_search`.

A mixed model's likelihood has further maxima where roots of its two sides nearly cancel, since such
a pair fits one peak or trough of the periodogram. So each place for a pair gets a group of starts,
in which the rest of the model takes several plain values. The search follows each group's best.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.kalman._specifications import arma

# The reciprocal roots of an autoregression and of a moving average. Any that are left out are 0.
Roots = tuple[Sequence[complex], Sequence[complex]]
Group = Sequence[Roots]

# The moduli of pairs that nearly cancel.
_REAL_PAIRS = (0.8, 0.7), (0.8, 0.9), (0.97, 0.92), (0.92, 0.99), (0.98, 0.999)
_PEAKS, _TROUGHS = ((0.98, 0.92), (0.93, 0.75)), ((0.92, 0.99), (0.75, 0.92))
_BANDS, _ANGLES = 6, 24  # The angles include the harmonics of months and of quarters.


@lru_cache(256)
def groups(orders: tuple[int, ...]) -> list[Floats]:
    """For the orders (p, q, P, Q)."""
    short, seasonal = orders[:2], orders[2:]
    short_groups, seasonal_groups = [*_cancelling(*short)], [*_cancelling(*seasonal)]
    is_small = sum(orders) <= 2
    if not is_small:
        short_groups += [*([roots] for roots in _plain(*short)), *_extremes(*short)]
    pairs = [(group, _background(*seasonal)) for group in short_groups]
    pairs += [(_background(*short), group) for group in seasonal_groups]
    return [plain(*orders)] * is_small + [_points(*pair, orders) for pair in pairs]


def max_deficit(orders: tuple[int, ...]) -> float:
    """How far below the best maximum so far a start may be, and still be followed.

    The more coefficients, the worse a start can be that leads to the highest maximum. A seasonal
    model has more groups, each with a better best, and its likelihood costs more.
    """
    return 15 if sum(orders) <= 2 else 22 if any(orders[2:]) else 50


def plain(*orders: int) -> Floats:
    """The one group of a search that is content with the nearest maximum."""
    return _points(_plain(*orders[:2]), _plain(*orders[2:]), orders)


def _plain(p: int, q: int) -> Group:
    """One moderate root of either sign on each side."""
    return _each([[-0.4], [0.45]], [[0.4], [-0.45]], p, q)


def _background(p: int, q: int) -> Group:
    """Plain values, and patterns that change slowly, as a trend or a nearly fixed season does."""
    lasting = [([a][:p], [m][:q]) for a, m in ((0.9, 0.5), (0.99, 0.85)) if p + q]
    return [*_plain(p, q), *lasting]


def _extremes(p: int, q: int) -> list[Group]:
    """White noise, and series that are differenced once too seldom or too often."""
    mild: list[list[complex]] = [[], [-0.4], [0.3], [0.75]]
    integrated: Group = [
        ([a, *ar], ma) for a in (0.8, 0.97, 0.998) for ar, ma in _each(mild, mild, p - 1, q)
    ]
    differenced: Group = [
        (ar, [m, *ma]) for m in (0.7, 0.9, 0.99) for ar, ma in _each(mild, mild, p, q - 1)
    ]
    return [[([], [])], *[integrated][:p], *[differenced][:q]]


def _cancelling(p: int, q: int) -> Iterator[Group]:
    """A real pair at either end of the spectrum, and a complex pair in each band between."""
    for sign, rest in product((1, -1), _beside_real_pair(p - 1, q - 1) if min(p, q) else ()):
        yield [([sign * a, *ar], [sign * m, *ma]) for a, m in _REAL_PAIRS for ar, ma in rest]
    bands = np.array_split(np.exp(1j * np.pi * np.arange(1, _ANGLES) / _ANGLES), _BANDS)
    for band, moduli in product(bands if min(p, q) > 1 else (), (_PEAKS, _TROUGHS)):
        yield [
            ([a * z, a / z, *ar], [m * z, m / z, *ma])
            for z, (a, m), (ar, ma) in product(band, moduli, _plain(p - 2, q - 2))
        ]


def _beside_real_pair(p: int, q: int) -> list[Group]:
    differenced: Group = [([a][:p], [m]) for a, m in ((0.1, 0.9), (0.6, 0.95))]
    persistent: Group = [([a], [m][:q]) for a, m in ((0.97, 0.7), (0.9, 0.2))]
    return [_plain(p, q), *[differenced][:q], *[persistent][:p]]


def _each(ar: list[list[complex]], ma: list[list[complex]], p: int, q: int) -> Group:
    """Every combination, on the sides that have a root to spare."""
    return [(a, m) for a in (ar if p > 0 else [[]]) for m in (ma if q > 0 else [[]])]


def _points(short: Group, seasonal: Group, orders: tuple[int, ...]) -> Floats:
    firsts = [_point(roots, *orders[:2]) for roots in short]
    seconds = [_point(roots, *orders[2:]) for roots in seasonal]
    return np.array([np.concatenate(halves) for halves in product(firsts, seconds)])


def _point(roots: Roots, p: int, q: int) -> Floats:
    ar, ma = (np.atleast_1d(np.poly(side)).real[1:] for side in roots)
    partials = arma.to_partials(-np.pad(ar, (0, p - len(ar)))[None])[0]
    return np.concatenate([np.arcsin(partials), np.pad(ma, (0, q - len(ma)))])
