"""Where to start the search for ARMA coefficients, in the coordinates of `ArimaProblem`.

`orders` is (p, q, P, Q).
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat.kalman._specifications import arma

_SPECTRAL_TRIALS, _SPECTRAL_STARTS, _MAX_BANDS = 2048, 4, 256
_MIN_DISTANCE = 0.6  # In some partial autocorrelation, between two starts.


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


def spectral(residuals: Floats, orders: Integers, period: int) -> Iterator[Floats]:
    """For each series, points far apart that are the best of many by Whittle's likelihood.

    That is the periodogram over the model's spectrum, so all the trials take one matrix product.
    """
    steps, rng = residuals.shape[1], np.random.default_rng(0)
    partials = 0.97 * np.sin(rng.uniform(-np.pi / 2, np.pi / 2, (_SPECTRAL_TRIALS, orders.sum())))
    ar, ma, sar, sma = np.split(partials, np.cumsum(orders)[:3], axis=1)
    polynomials = [-arma.from_partials(part) for part in (ar, ma, sar, sma)]
    trials = np.column_stack([np.arcsin(ar), polynomials[1], np.arcsin(sar), polynomials[3]])

    bands = min(steps, max(_MAX_BANDS, 8 * period))
    angles, inverse_spectra = np.pi * (np.arange(bands) + 0.5) / bands, 1.0
    for polynomial, lag, power in zip(
        polynomials, (1, 1, period, period), (2, -2, 2, -2), strict=True
    ):
        waves = np.exp(1j * np.outer(lag * np.arange(1, polynomial.shape[1] + 1), angles))
        inverse_spectra = inverse_spectra * np.abs(1 + polynomial @ waves) ** power
    width = -(-steps // bands)
    taper = np.sin(np.pi * (np.arange(steps) + 0.5) / steps) ** 0.5
    periodogram = np.abs(np.fft.rfft(residuals * taper, 2 * bands * width)[:, :-1]) ** 2
    deviances = periodogram.reshape(-1, bands, width).sum(axis=2) @ np.transpose(inverse_spectra)
    for _ in range(_SPECTRAL_STARTS):
        best = deviances.argmin(axis=1)
        yield trials[best]
        is_near = np.ones(deviances.shape, bool)
        for column in partials.T:
            centre = column[best, None]
            is_near &= (column > centre - _MIN_DISTANCE) & (column < centre + _MIN_DISTANCE)
        deviances[is_near] = np.inf
