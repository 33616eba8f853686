"""The likelihood of a mixed model, and its prediction errors, through the dense covariance V."""

import numpy as np


def projection(X, V):
    precision = np.linalg.inv(V)
    information = X.T @ precision @ X
    return precision - precision @ X @ np.linalg.solve(information, X.T @ precision), information


def loglik(y, X, V, restricted=True):
    P, information = projection(X, V)
    total = len(y) * np.log(2 * np.pi) + np.linalg.slogdet(V)[1] + y @ P @ y
    if restricted:
        total += np.linalg.slogdet(information)[1] - X.shape[1] * np.log(2 * np.pi)
    return -total / 2


def pev(X, V, Z, G):
    return (G - G @ Z.T @ projection(X, V)[0] @ Z @ G).diagonal()
