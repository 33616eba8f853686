"""Mixed models through the dense covariance of the records."""

import numpy as np


def relationships(sires, dams):
    """A by the tabular method, for animals numbered from 1 with parents first."""
    A = np.zeros((len(sires) + 1,) * 2)
    for i, (sire, dam) in enumerate(zip(sires, dams, strict=True), 1):
        A[i, :i] = A[:i, i] = (A[sire, :i] + A[dam, :i]) / 2
        A[i, i] = 1 + A[sire, dam] / 2
    return A[1:, 1:]


def blup(y, X, terms, R):
    """Fixed effects, their standard errors, and the predictions for each term's (Z, G)."""
    precision = np.linalg.inv(R + sum(Z @ G @ Z.T for Z, G in terms))
    covariance = np.linalg.pinv(X.T @ precision @ X)
    fixed = covariance @ X.T @ precision @ y
    weighted = precision @ (y - X @ fixed)
    return fixed, np.sqrt(covariance.diagonal()), [G @ Z.T @ weighted for Z, G in terms]


def random_pedigree(rng, size):
    """Ids, sires and dams, with selfing, unknown parents and much inbreeding."""
    ids = np.arange(1, size + 1)
    sires, dams = rng.integers(np.maximum(ids - 12, 0), ids, (2, size)) * (
        rng.random((2, size)) < 0.85
    )
    return ids, sires, dams
