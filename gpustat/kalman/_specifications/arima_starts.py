"""Where to start the search for ARMA coefficients, in the coordinates of `arima_search`.

`orders` is (p, q, P, Q).
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.kalman._specifications import arma

_SCATTERED_GROUPS, _SCATTERED_TRIES = 8, 32


@lru_cache(256)
def groups(orders: tuple[int, ...]) -> list[Floats]:
    """The search follows the best point of each group."""
    return [*grids(np.array(orders)), *_scattered(np.array(orders))]


def grids(orders: Integers) -> Iterator[Floats]:
    """Groups of points. Further maxima lie where roots nearly cancel, so those get groups too."""
    firsts = np.cumsum(orders) - orders

    def points(*settings: dict[int, float]) -> Floats:
        result = np.zeros((len(settings), orders.sum()))
        for point, setting in zip(result, settings, strict=True):
            point[list(setting)] = list(setting.values())
        return result

    used = firsts[orders > 0]
    signs = product((-0.4, 0.45), repeat=len(used))
    yield points(*(dict(zip(used, values, strict=True)) for values in signs))
    for (ar, ma), order in zip(firsts.reshape(2, 2), orders.reshape(2, 2).min(axis=1), strict=True):
        pairs = (0.8, 0.7), (0.8, 0.9), (0.97, 0.92), (0.92, 0.99), (0.98, 0.999)
        for sign in (1, -1) if order else ():
            yield points(*({ar: np.arcsin(sign * a), ma: -sign * m} for a, m in pairs))
        for angle in np.pi * (np.arange(4) + 0.5) / 4 if order > 1 else ():
            yield points(*_complex_pairs(ar, ma, angle))


def _complex_pairs(ar: int, ma: int, middle: float) -> Iterator[dict[int, float]]:
    for angle in middle + np.pi * (np.arange(6) - 2.5) / 24:
        for ar_modulus, ma_modulus in (0.95, 0.88), (0.9, 0.97):
            partial = 2 * ar_modulus * np.cos(angle) / (1 + ar_modulus**2)
            autoregression = {ar: np.arcsin(partial), ar + 1: np.arcsin(-(ar_modulus**2))}
            yield autoregression | {ma: -2 * ma_modulus * np.cos(angle), ma + 1: ma_modulus**2}


def _scattered(orders: Integers) -> list[Floats]:
    if orders.sum() <= 2:
        return []
    rng = np.random.default_rng(0)
    angles = rng.uniform(
        -np.pi / 2, np.pi / 2, (_SCATTERED_GROUPS * _SCATTERED_TRIES, orders.sum())
    )
    ar, ma, sar, sma = np.split(0.97 * np.sin(angles), np.cumsum(orders)[:3], axis=1)
    blocks = np.arcsin(ar), -arma.from_partials(ma), np.arcsin(sar), -arma.from_partials(sma)
    return np.split(np.column_stack(blocks), _SCATTERED_GROUPS)
