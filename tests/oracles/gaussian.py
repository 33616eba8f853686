"""State-space models without a Kalman filter: mostly as one joint normal distribution."""

import numpy as np
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal


def condition(y, T, Z, Q, H, c, d, mean, cov, diffuse):
    """The log-likelihood of y, the states' means (time, states), and their covariances (time,
    states, time, states). System arrays have time first.

    Diffuse states are regression coefficients with a flat prior.
    """
    steps, states = len(y), len(mean)
    shocks = block_diag(cov, *Q[: steps - 1])
    loadings, means = [np.eye(states, len(shocks))], [mean]
    for t in range(1, steps):
        means.append(c[t - 1] + T[t - 1] @ means[-1])
        loadings.append(T[t - 1] @ loadings[-1] + np.eye(states, len(shocks), t * states))
    loading, mean, design = np.vstack(loadings), np.concatenate(means), block_diag(*Z[:steps])
    seen = ~np.isnan(y.ravel())
    rows, error = (design @ loading)[seen], (y.ravel() - np.ravel(d[:steps]) - design @ mean)[seen]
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
    joint = (loading - gain @ rows) @ shocks @ loading.T
    joint += leftover @ np.linalg.solve(information, leftover.T)
    mean = mean + start @ estimate + gain @ error
    return loglik, mean.reshape(steps, states), joint.reshape(steps, states, steps, states)


def arma_loglik(w, ar, ma, variance):
    """Of a zero-mean ARMA series, from its autocovariances. `ar` and `ma` include the leading 1."""
    response = lfilter(ma, ar, np.eye(1, 20_000)[0])
    autocovariances = [response[lag:] @ response[: len(response) - lag] for lag in range(len(w))]
    seen = ~np.isnan(w)
    cov = variance * toeplitz(autocovariances)[seen][:, seen]
    return multivariate_normal.logpdf(w[seen], cov=cov)


def james_stein(y, T, Z, H, c, d):
    """The recursion for one series, with no first prediction."""
    prediction, estimates = None, []
    for row in y:
        seen, estimate = ~np.isnan(row), prediction
        if seen.any() and np.linalg.matrix_rank(Z[seen]) == len(T):
            weighted = Z[seen].T @ np.linalg.inv(H[seen][:, seen])
            P = np.linalg.inv(weighted @ Z[seen])
            estimate = P @ weighted @ (row - d)[seen]
            if prediction is not None:
                dimension, gap = np.trace(P) / np.linalg.eigvalsh(P)[-1], estimate - prediction
                constant = max(0, min(len(T) - 2, 2 * (dimension - 2)))
                estimate = prediction + max(0, 1 - constant / (gap @ np.linalg.solve(P, gap))) * gap
        estimates.append(estimate)
        prediction = c + T @ estimate
    return np.array(estimates)
