"""Slow NumPy versions of the kernels, which verify a sample of each benchmark's answers."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat.align import Scoring
from gpustat.datasets import Dairy
from gpustat.mixed import Fit


def largest_gradient(herd: Dairy, fit: Fit) -> float:
    """Of the log posterior at a dairy fit's solutions, which is 0 if they solve the equations."""
    genetic, lasting, residual = (np.atleast_2d(value) for value in herd.variances.values())
    data = herd.data.dropna(subset=fit.variances["residual"].index, how="all")
    animal, season, y = (
        data["id"].to_numpy() - 1,
        data["hys"].to_numpy(),
        data.iloc[:, 2:].to_numpy(),
    )
    cow, seen = np.unique(animal, return_inverse=True)[1], ~np.isnan(y)
    values, permanent = fit.random["A(id)"].to_numpy(), fit.random["id"].to_numpy()
    errors, estimates = y - values[animal] - permanent[cow], fit.fixed["estimate"].to_numpy()
    for trait, own in enumerate(seen.T):
        levels, codes = np.unique(season[own], return_inverse=True)
        errors[own, trait] -= estimates[codes]
        estimates = estimates[len(levels) :]
    both = seen[:, :, None] & seen[:, None, :]
    scaled = np.linalg.solve(
        np.where(both, residual, np.eye(len(residual))), np.nan_to_num(errors)[..., None]
    )
    priors = (
        herd.pedigree.inverse() @ values @ np.linalg.inv(genetic),
        permanent @ np.linalg.inv(lasting),
    )
    largest = 0.0
    for codes, prior in zip(
        (animal, cow, season), (*priors, np.zeros((season.max() + 1, y.shape[1]))), strict=True
    ):
        np.subtract.at(prior, codes, scaled[..., 0])
        largest = max(largest, np.abs(prior).max())
    return largest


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
