"""The algebra of ARMA processes, for a row of coefficients a series.

A polynomial is 1 + c[0] B + c[1] B^2 + ..., so an autoregression's coefficients are -c.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats


def multiply(short: Floats, seasonal: Floats, period: int) -> Floats:
    """The product with a polynomial in B^period."""
    order = short.shape[1]
    product = np.zeros((len(short), order + period * seasonal.shape[1]))
    product[:, :order] = short
    for lag, coefficient in enumerate(seasonal.T, 1):
        product[:, lag * period - 1] += coefficient
        product[:, lag * period : lag * period + order] += coefficient[:, None] * short
    return product


def to_partials(ar: Floats) -> Floats:
    """The partial autocorrelations, by Durbin and Levinson's recursion in reverse."""
    partials = ar.copy()
    for order in range(ar.shape[1] - 1, 0, -1):
        last, earlier = partials[:, order, None], partials[:, :order]
        partials[:, :order] = (earlier + last * earlier[:, ::-1]) / (1 - last**2)
    return partials


def stationary_cov(ar: Floats, ma: Floats) -> Floats:
    """Of the state in Harvey's form, for shocks of variance 1. NaN at a unit root.

    Its first row follows from the autocovariances, and P = T P T' + R R' then gives each row from
    the next (Gardner, Harvey and Phillips 1980).
    """
    (count, p), size = ar.shape, max(ar.shape[1], ma.shape[1] + 1)
    phi, theta = np.zeros((2, size, count))
    phi[:p], theta[: ma.shape[1] + 1] = ar.T, _monic(ma).T
    first = np.zeros((size + 1, count))  # Each state's covariance with the process.
    if p:
        impulse_response = theta.copy()
        for lag in range(size - 1):
            impulse_response[lag + 1 :] += phi[: size - lag - 1] * impulse_response[lag]
        moving = np.zeros((size + 1, count))
        for lag in range(size):
            moving[lag] = (theta[lag:] * impulse_response[: size - lag]).sum(axis=0)
        autocovariances = _autocovariances(phi[:p], moving[: p + 1])
        for j in range(size):
            first[j] = moving[j] + (phi[j:p] * autocovariances[1 : max(p - j, 0) + 1]).sum(axis=0)
    cov = theta[:, None] * theta
    if p:
        cross = phi[:, None] * (first[1:] + first[0] * phi / 2)
        cov += cross + cross.transpose(1, 0, 2)
    for i in range(size - 2, -1, -1):
        cov[i, :-1] += cov[i + 1, 1:]
    return cov.transpose(2, 0, 1)


def _monic(polynomial: Any) -> Any:
    return np.column_stack([np.ones(len(polynomial)), polynomial])


def _autocovariances(phi: Floats, moving: Floats) -> Floats:
    """Solves g[k] - sum_j phi[j] g[|k - j - 1|] = moving[k], with the series last."""
    order, count = phi.shape
    if order == 1:
        first = (moving[0] + phi[0] * moving[1]) / ((1 - phi[0]) * (1 + phi[0]))
        return np.array([first, moving[1] + phi[0] * first])
    lags, equations = np.arange(order + 1), np.tile(np.eye(order + 1), (count, 1, 1))
    for j in range(order):
        equations[:, lags, np.abs(lags - j - 1)] -= phi[j, :, None]
    is_singular = ~(np.abs(np.linalg.det(equations)) > 0)
    equations[is_singular] = np.eye(order + 1)
    return np.where(is_singular, np.nan, np.linalg.solve(equations, moving.T[..., None])[..., 0].T)
