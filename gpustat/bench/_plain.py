"""Slow NumPy versions of the kernels, which verify a sample of each benchmark's answers."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.align import Scoring


def kalman_loglik(arguments: dict[str, Floats], y: Floats, series: int) -> float:
    transition, noise, errors = (
        arguments[k][series] for k in ("transition", "state_cov", "obs_cov")
    )
    mean, cov, loglik = arguments["initial_mean"], arguments["initial_cov"], 0.0
    for row in y[series]:
        seen = ~np.isnan(row)
        design = arguments["design"][seen]
        error, spread = row[seen] - design @ mean, design @ cov @ design.T + errors[seen][:, seen]
        precision = np.linalg.inv(spread)
        loglik -= (np.linalg.slogdet(2 * np.pi * spread)[1] + error @ precision @ error) / 2
        gain = cov @ design.T @ precision
        mean = transition @ (mean + gain @ error)
        cov = transition @ (cov - gain @ design @ cov) @ transition.T + noise
    return loglik


def local_score(query: str, target: str, scoring: Scoring) -> int:
    letters, opening, extension = scoring.matrix.letters, scoring.gap_open, scoring.gap_extend
    scores = scoring.matrix.scores[:, [letters.index(letter) for letter in target]]
    ramp = extension * np.arange(len(target) + 1)
    row, gap_down, best = 0 * ramp, 0 * ramp, 0
    for letter in query:
        gap_down = np.maximum(gap_down, row - opening) - extension
        row = np.maximum(np.append(0, row[:-1] + scores[letters.index(letter)]), gap_down).clip(0)
        row = np.maximum(row, np.maximum.accumulate(row + ramp) - ramp - opening)
        best = max(best, row.max())
    return best
