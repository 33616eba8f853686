"""Tests of distance matrices from their definitions."""

import numpy as np


def pseudo_f(matrix, designs):
    """Sequential pseudo-F, from the columns of each term, by traces of Gower's matrix."""
    size = len(matrix)
    centring = np.eye(size) - 1 / size
    gower = centring @ (matrix**2 / -2) @ centring
    explained, ranks = [], []
    for count in range(len(designs) + 1):
        columns = np.column_stack([np.ones(size), *designs[:count]])
        explained.append(np.trace(columns @ np.linalg.pinv(columns) @ gower))
        ranks.append(np.linalg.matrix_rank(columns))
    residual = (np.trace(gower) - explained[-1]) / (size - ranks[-1])
    return np.diff(explained) / np.diff(ranks) / residual


def correlation(first, second):
    below = np.tril_indices(len(first), -1)
    return np.corrcoef(first[below], second[below])[0, 1]
