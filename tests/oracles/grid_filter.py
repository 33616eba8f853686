"""The filter and smoother of a model with one state, by quadrature on a grid."""

import numpy as np
from scipy import stats


def on_grid(y, grid, first, next_mean, deviation, density):
    """The log-likelihood, and the filtered and smoothed probabilities of the grid's points.

    `first` is the first state's mean and deviation, and `density(y, x)` an observation's density.
    """
    spacing = grid[1] - grid[0]
    moves = stats.norm.pdf(grid, next_mean(grid)[:, None], deviation) * spacing
    predicted, filtered, loglik = [stats.norm.pdf(grid, *first) * spacing], [], 0.0
    for value in y:
        joint = predicted[-1] * (1 if np.isnan(value) else density(value, grid))
        loglik += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        predicted.append(filtered[-1] @ moves)
    smoothed = [filtered[-1]]
    for t in reversed(range(len(y) - 1)):
        smoothed.insert(0, filtered[t] * (moves @ (smoothed[0] / (predicted[t + 1] + 1e-300))))
    return loglik, np.array(filtered), np.array(smoothed)
