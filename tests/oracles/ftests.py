"""Tests of fixed effects from dense matrices, with the formulas as their authors print them.

`derivatives` has dV for each variance parameter, and V is linear in those.
"""

import numpy as np

from tests.oracles.reml import projection


def _parts(X, V, derivatives):
    P, information = projection(X, V)
    weighted = np.linalg.solve(V, X)
    expected = np.array(
        [[np.sum((P @ a) * (P @ b).T) / 2 for a in derivatives] for b in derivatives]
    )
    return P, np.linalg.inv(information), weighted, expected


def satterthwaite(y, X, V, derivatives):
    """The estimates, standard errors and degrees of freedom, from the observed information."""
    P, covariance, weighted, expected = _parts(X, V, derivatives)
    variates = np.column_stack([d @ P @ y for d in derivatives])
    observed = variates.T @ P @ variates - expected
    gradients = np.array(
        [(covariance @ weighted.T @ d @ weighted @ covariance).diagonal() for d in derivatives]
    )
    spread = (gradients * np.linalg.solve(observed, gradients)).sum(axis=0)
    variances = covariance.diagonal()
    return np.column_stack([covariance @ weighted.T @ y, variances**0.5, 2 * variances**2 / spread])


def kenward_roger(y, X, V, derivatives):
    """The same by Kenward and Roger (1997)."""
    _, covariance, weighted, expected = _parts(X, V, derivatives)
    W, precision = np.linalg.inv(expected), np.linalg.inv(V)
    first = [-weighted.T @ d @ weighted for d in derivatives]
    total = sum(
        W[i, j] * (weighted.T @ a @ precision @ b @ weighted - first[i] @ covariance @ first[j])
        for i, a in enumerate(derivatives)
        for j, b in enumerate(derivatives)
    )
    adjusted = covariance + 2 * covariance @ total @ covariance
    shares = np.array([(covariance @ p @ covariance).diagonal() for p in first])
    df = 2 * covariance.diagonal() ** 2 / (shares * (W @ shares)).sum(axis=0)
    return np.column_stack([covariance @ weighted.T @ y, adjusted.diagonal() ** 0.5, df])
