"""A substitution matrix fitted to the compositions of two proteins (Yu and Altschul 2005).

A matrix implies how often homologues pair each two letters. The adjusted frequencies are the
nearest to those, in relative entropy, whose margins are the two compositions and whose information
is fixed. They have the form a[i] * b[j] * exp(t * lambda * score[i, j]). Iterative proportional
fitting finds a and b, while t is moved until the information is right. The adjusted scores are
their log odds, so each pair's lambda is the matrix's, and its statistics apply.
"""

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU
from gpustat._backend.jit import inline, kernel

PSEUDOCOUNTS = 20  # Letters of the background composition that are added to each sequence.
INFORMATION_RATIO = 1.1  # Relative to the matrix's. It gives blastp's 0.44 nats for BLOSUM62.
MAX_SHARPNESS = 2.0  # Of t. Sequences of very few kinds of letter cannot hold the information.
_TOLERANCE = 1e-3
_MAX_STEPS, _FITS_PER_STEP = 50, 3
_PAIR_COST = 10_000  # Rough nanoseconds.


def adjusted_scores(
    scores: Integers,
    frequencies: Floats,
    background_lambda: float,
    query_counts: Integers,
    target_counts: Integers,
) -> Floats:
    """For each pair, its matrix in the units of `scores`.

    Args:
        scores: Among the letters that have these background `frequencies`.
        query_counts: For each pair, how often its query has each letter. So is `target_counts`.
    """
    background, log_odds = frequencies / frequencies.sum(), background_lambda * scores
    information = INFORMATION_RATIO * background @ (np.exp(log_odds) * log_odds) @ background
    values, which = np.unique(log_odds.ravel(), return_inverse=True)
    queries, targets = (
        (counts + PSEUDOCOUNTS * background) / (counts.sum(axis=1, keepdims=True) + PSEUDOCOUNTS)
        for counts in (query_counts, target_counts)
    )
    adjusted = np.empty((len(queries), *scores.shape))

    def work(_: Chunk, *arrays: Floats) -> None:
        _adjust(values, which.reshape(scores.shape), information, *arrays)

    batch.run(
        work,
        len(adjusted),
        CPU,
        cost=_PAIR_COST,
        label=None,
        inputs=[OnDevice(queries), OnDevice(targets)],
        outputs=[adjusted],
    )
    return adjusted / background_lambda


@inline
def _fit_margin(odds: Floats, other: Floats, margin: Floats, factors: Floats) -> None:
    """The factors of the columns that give them this margin, when the rows have `other`."""
    for j in range(len(factors)):
        factors[j] = 0
    for i in range(len(other)):
        weight = other[i]
        for j in range(len(factors)):
            factors[j] += weight * odds[i, j]
    for j in range(len(factors)):
        factors[j] = margin[j] / factors[j]


@kernel
def _adjust(
    values: Floats,
    which: Integers,
    information: float,
    queries: Floats,
    targets: Floats,
    adjusted: Floats,
) -> None:
    """The matrix's log odds are `values[which]`, so that few exponentials are needed."""
    size = len(which)
    odds, transposed, powers = np.empty((size, size)), np.empty((size, size)), values.copy()
    a, b, log_a, log_b = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for pair in range(len(queries)):
        query, target, log_odds, t = queries[pair], targets[pair], adjusted[pair], 1.0
        for j in range(size):
            b[j] = target[j]
        for step in range(_MAX_STEPS):
            for k in range(len(values)):
                powers[k] = np.exp(t * values[k])
            for i in range(size):
                for j in range(size):
                    odds[i, j] = transposed[j, i] = powers[which[i, j]]
            for _ in range(_FITS_PER_STEP):
                _fit_margin(transposed, b, query, a)
                _fit_margin(odds, a, target, b)
            for k in range(size):
                log_a[k], log_b[k] = np.log(a[k] / query[k]), np.log(b[k] / target[k])
            reached = 0.0
            for i in range(size):
                for j in range(size):
                    log_odds[i, j] = log_a[i] + log_b[j] + t * values[which[i, j]]
                    reached += a[i] * b[j] * odds[i, j] * log_odds[i, j]
            # The information grows about as the square of t, or a little faster for typical pairs.
            previous, t = t, min(t * (information / reached) ** 0.42, MAX_SHARPNESS)
            if step and abs(t - previous) < _TOLERANCE:
                break
