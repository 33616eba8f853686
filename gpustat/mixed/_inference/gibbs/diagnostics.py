"""Whether chains have mixed, after Vehtari et al. (2021). Draws are (chains, draws)."""

import numpy as np
from scipy import fft, special

from gpustat._backend.arrays import Floats


def rhat(draws: Floats) -> float:
    """Rank-normalised split R-hat: the larger of those for location and for spread."""
    ratios = []
    for values in (draws, abs(draws - np.median(draws))):
        within, total = _variances(_normal_scores(_halves(values)))
        ratios.append(total / within if within > 0 else np.inf)
    return float(np.sqrt(max(ratios)))


def bulk_ess(draws: Floats) -> float:
    return _effective(_normal_scores(_halves(draws)))


def monte_carlo_error(draws: Floats) -> float:
    """The Monte Carlo error of the mean. It is 0 for a quantity that is held."""
    return float(draws.std(ddof=1) / np.sqrt(_effective(_halves(draws)))) if np.ptp(draws) else 0.0


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Floats) -> Floats:
    _, inverse, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[inverse]
    return special.ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))


def _variances(draws: Floats) -> tuple[float, float]:
    """The variance within chains, and the estimate of the posterior variance from all of them."""
    within, count = draws.var(axis=1, ddof=1).mean(), draws.shape[1]
    return within, within * (count - 1) / count + draws.mean(axis=1).var(ddof=1)


def _effective(draws: Floats) -> float:
    """The sample size by Geyer's (1992) initial monotone sequence of autocorrelations."""
    count, (within, total) = draws.shape[1], _variances(draws)
    spectrum = abs(fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * count)) ** 2
    covariances = fft.irfft(spectrum.mean(axis=0))[: count // 2 * 2] / count
    correlations = np.append(1, 1 - (within - covariances[1:]) / total)
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2]).clip(0)
    return float(draws.size / max(2 * pairs.sum() - 1, 1 / np.log10(draws.size)))
