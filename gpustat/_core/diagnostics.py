"""Whether chains have mixed, after Vehtari et al. (2021). Draws are (..., chains, draws)."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, special

from gpustat._backend.arrays import Floats

DRAWS_AT_ONCE = 2**16  # Of several quantities. More would take memory, and save no time.
_ALL = -2, -1


def table(quantities: Sequence[Floats]) -> Floats:
    """Each quantity's R-hat, bulk ESS and Monte Carlo error: NaN, NaN and 0 if it is held."""
    rows, count = [], max(DRAWS_AT_ONCE // quantities[0].size, 1)
    for start in range(0, len(quantities), count):
        draws = np.stack(quantities[start : start + count])
        rows.append(np.column_stack([rhat(draws), bulk_ess(draws), monte_carlo_error(draws)]))
        rows[-1][np.ptp(draws, _ALL) == 0, :2] = np.nan
    return np.vstack(rows)


def rhat(draws: Floats) -> Floats:
    """Rank-normalised split R-hat: the larger of those for location and for spread."""
    folded = abs(draws - np.median(draws, _ALL, keepdims=True))
    within, total = _variances(_normal_scores(_halves(np.stack([draws, folded]))))
    ratios = np.divide(total, within, out=np.full_like(total, np.inf), where=within > 0)
    largest: Floats = ratios.max(axis=0)
    return np.sqrt(largest)


def bulk_ess(draws: Floats) -> Floats:
    return _effective(_normal_scores(_halves(draws)))


def monte_carlo_error(draws: Floats) -> Floats:
    """The Monte Carlo error of the mean. It is 0 for a quantity that is held."""
    errors = draws.std(_ALL, ddof=1) / np.sqrt(_effective(_halves(draws)))
    return np.where(np.ptp(draws, _ALL) > 0, errors, 0)


def _halves(draws: Floats) -> Floats:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def _normal_scores(draws: Floats) -> Floats:
    """Of each quantity's ranks. Tied draws share their mean rank."""
    size = draws.shape[-2] * draws.shape[-1]
    flat = draws.reshape(-1, size)
    order = (flat.argsort() + size * np.arange(len(flat))[:, None]).ravel()
    is_new = np.diff(flat.ravel()[order], prepend=np.nan) != 0
    is_new[::size] = True
    firsts = np.flatnonzero(is_new)
    counts = np.diff(firsts, append=flat.size)
    ranks, scores = firsts % size + (counts + 1) / 2, np.empty(flat.size)
    scores[order] = special.ndtri((ranks - 3 / 8) / (size + 1 / 4)).repeat(counts)
    return scores.reshape(draws.shape)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and the estimate of the posterior variance from all of them."""
    within, count = draws.var(axis=-1, ddof=1).mean(axis=-1), draws.shape[-1]
    return within, within * (count - 1) / count + draws.mean(axis=-1).var(axis=-1, ddof=1)


def _effective(draws: Floats) -> Floats:
    """The sample size by Geyer's (1992) initial monotone sequence of autocorrelations."""
    (chains, count), (within, total) = draws.shape[-2:], _variances(draws)
    spectrum = abs(fft.rfft(draws - draws.mean(axis=-1, keepdims=True), 2 * count)) ** 2
    covariances = fft.irfft(spectrum.mean(axis=-2))[..., : count // 2 * 2] / count
    with np.errstate(invalid="ignore", divide="ignore"):  # A held quantity has no variance.
        correlations = 1 - (within[..., None] - covariances) / total[..., None]
    correlations[..., 0] = 1
    pairs = np.minimum.accumulate(correlations[..., ::2] + correlations[..., 1::2], -1).clip(0)
    time: Floats = np.maximum(2 * pairs.sum(axis=-1) - 1, 1 / np.log10(chains * count))
    return chains * count / time
