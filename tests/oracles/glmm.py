"""GLMMs by dense algebra, from SciPy's distributions and numerical derivatives."""

import numpy as np
from scipy import optimize, special, stats

MEANS = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}


def log_density(family, link, y, trials=1, theta=None):
    """The function that gives each record's log-likelihood from its linear predictor."""
    return {
        "binomial": lambda eta: stats.binom.logpmf(y, trials, MEANS[link](eta)),
        "poisson": lambda eta: stats.poisson.logpmf(y, np.exp(eta)),
        "negative_binomial": lambda eta: stats.nbinom.logpmf(
            y, theta, 1 / (1 + np.exp(eta) / theta)
        ),
    }[family]


def mode(density, offset, W, precision):
    """The effects that maximise the log posterior, and its negated Hessian there."""
    x, step = np.zeros(W.shape[1]), 1e-2
    for _ in range(50):
        values = density(offset + W @ x + step * np.arange(-2, 3)[:, None])
        scores = [1, -8, 0, 8, -1] @ values / (12 * step)
        weights = [1, -16, 30, -16, 1] @ values / (12 * step**2)
        hessian = W.T * weights @ W + precision
        move = np.linalg.solve(hessian, W.T @ scores - precision @ x)
        x += move / max(1, abs(W @ move).max())
        if abs(move).max() < 1e-9:
            return x, hessian
    raise RuntimeError("no mode")


def laplace(density, fixed, covariance):
    """The log-likelihood, if eta is normal with the mean `fixed`, and eta at the mode."""
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(variances.clip(0)))[:, variances > 1e-10]
    x, hessian = mode(density, fixed, root, np.eye(root.shape[1]))
    eta = fixed + root @ x
    return density(eta).sum() - (x @ x + np.linalg.slogdet(hessian)[1]) / 2, eta


def poisson_pql(y, X, K):
    """The variance at which REML of the working model stands still."""

    def score(variance):
        eta = np.log(y + 1.0)
        for _ in range(30):
            inverse = np.linalg.inv(variance * K + np.diag(np.exp(-eta)))
            P = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
            z = eta + y * np.exp(-eta) - 1
            eta = z - np.exp(-eta) * (P @ z)
        return z @ P @ K @ P @ z - np.trace(P @ K)

    return optimize.brentq(score, 0.01, 5)
