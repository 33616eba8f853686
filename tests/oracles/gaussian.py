"""A state-space model as one joint normal distribution, with no recursion of a filter."""

import numpy as np
from scipy.linalg import block_diag


def condition(y, T, Z, Q, H, c, d, mean, cov, diffuse):
    """The log-likelihood of y, and the last state's moments. System arrays have time first.

    Diffuse states are regression coefficients with a flat prior.
    """
    steps, states = len(y), len(mean)
    shocks = block_diag(cov, *Q[: steps - 1])
    loading, rows, centres = np.eye(states, len(shocks)), [], []
    for t in range(steps):
        if t:
            mean = c[t - 1] + T[t - 1] @ mean
            loading = T[t - 1] @ loading + np.eye(states, len(shocks), t * states)
        rows.append(Z[t] @ loading)
        centres.append(d[t] + Z[t] @ mean)
    seen = ~np.isnan(y.ravel())
    rows, error = np.vstack(rows)[seen], (y.ravel() - np.concatenate(centres))[seen]
    V = rows @ shocks @ rows.T + block_diag(*H[:steps])[seen][:, seen]
    X, start = rows[:, :states][:, diffuse], loading[:, :states][:, diffuse]
    information = X.T @ np.linalg.solve(V, X)
    estimate = np.linalg.solve(information, X.T @ np.linalg.solve(V, error))
    error = error - X @ estimate
    loglik = -0.5 * (
        (len(X) - X.shape[1]) * np.log(2 * np.pi)
        + np.linalg.slogdet(V)[1]
        + np.linalg.slogdet(information)[1]
        + error @ np.linalg.solve(V, error)
    )
    gain = np.linalg.solve(V, rows @ shocks @ loading.T).T
    leftover = start - gain @ X
    last_cov = (loading - gain @ rows) @ shocks @ loading.T
    last_cov += leftover @ np.linalg.solve(information, leftover.T)
    return loglik, mean + start @ estimate + gain @ error, last_cov
