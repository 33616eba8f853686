"""Textbook extended, unscented and ensemble transform filters, for one series."""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal


def linearised(function, mean, cov):
    """The moments of function(x), and its covariance with x. The Jacobian is by complex steps."""
    jacobian = (
        np.array([function(mean + 1e-30j * axis).imag for axis in np.eye(len(mean))]).T * 1e30
    )
    return function(mean), jacobian @ cov @ jacobian.T, cov @ jacobian.T


def unscented(function, mean, cov, squared_distance, centre_extra):
    """`centre_extra` is the 1 - alpha^2 + beta of the scaled transform."""
    columns = np.sqrt(squared_distance) * np.linalg.cholesky(cov).T
    offsets = np.vstack([0 * mean, columns, -columns])
    weights = np.full(len(offsets), 0.5 / squared_distance)
    weights[0] = 1 - len(mean) / squared_distance
    images = np.array([function(mean + offset) for offset in offsets])
    errors = images - (centre := weights @ images)
    weights[0] += centre_extra
    return centre, errors.T * weights @ errors, offsets.T * weights @ errors


def gaussian_smoother(transform, transition, observe, obs_cov, mean, cov, noises, y):
    """The likelihood, and lists of the filtered, smoothed and predicted observations' moments."""
    size, loglik, filtered, moved, predicted = len(mean), 0.0, [], [], []
    for t, row in enumerate(y):
        expected, spread, cross = transform(lambda x, t=t: observe(x, t), mean, cov)
        predicted.append((expected, spread + obs_cov))
        if (seen := ~np.isnan(row)).any():
            spread = (spread + obs_cov)[seen][:, seen]
            loglik += multivariate_normal.logpdf(row[seen], expected[seen], spread)
            gain = np.linalg.solve(spread, cross[:, seen].T).T
            mean, cov = mean + gain @ (row - expected)[seen], cov - gain @ spread @ gain.T
        filtered.append((mean, cov))
        joint = np.pad(mean, (0, noises)), block_diag(cov, np.eye(noises))
        mean, cov, cross = transform(lambda z, t=t: transition(z[:size], z[size:], t), *joint)
        moved.append((mean, cov, np.linalg.solve(cov, cross[:size].T).T))
    smoothed = filtered[-1:]
    for (mean, cov), (ahead, ahead_cov, gain) in zip(filtered[-2::-1], moved[-2::-1], strict=True):
        later, later_cov = smoothed[0]
        moments = mean + gain @ (later - ahead), cov + gain @ (later_cov - ahead_cov) @ gain.T
        smoothed.insert(0, moments)
    return loglik, *(
        list(map(np.array, zip(*x, strict=True))) for x in (filtered, smoothed, predicted)
    )


def transform_update(members, predicted, y, precision, inflation):
    """Hunt, Kostelich and Szunyogh (2007), with the members as rows."""
    count, mean, anomalies = len(members), members.mean(axis=0), predicted - predicted.mean(axis=0)
    values, vectors = np.linalg.eigh(
        (count - 1) * np.eye(count) + anomalies @ precision @ anomalies.T
    )
    shift = vectors / values @ vectors.T @ anomalies @ precision @ (y - predicted.mean(axis=0))
    root = vectors * np.sqrt((count - 1) / values) @ vectors.T
    return mean + (inflation * root + shift) @ (members - mean)


def ensemble_filter(step, observe, obs_cov, members, y, inflation, weights=None):
    """The likelihood and each step's members. A local filter has `weights` by state."""
    loglik, history = 0.0, []
    for t, row in enumerate(y):
        if (seen := ~np.isnan(row)).any():
            predicted, cov = observe(members, t)[:, seen], obs_cov[seen][:, seen]
            spread = np.cov(predicted.T) + cov
            loglik += multivariate_normal.logpdf(row[seen], predicted.mean(axis=0), spread)
            data, precision = (predicted, row[seen]), np.linalg.inv(cov)
            if weights is None:
                members = transform_update(members, *data, precision, inflation)
            else:
                members = np.column_stack(
                    [
                        transform_update(x, *data, precision * w, inflation) if w.any() else x
                        for x, w in zip(members.T, weights[:, seen], strict=True)
                    ]
                )
        history.append(members)
        members = step(members, t)
    return loglik, np.array(history)


def lorenz96(x, forcing=8.0, dt=0.05):
    """One Runge-Kutta step along the last axis."""

    def rate(x):
        return (np.roll(x, -1, -1) - np.roll(x, 2, -1)) * np.roll(x, 1, -1) - x + forcing

    k1 = rate(x)
    k2 = rate(x + dt / 2 * k1)
    k3 = rate(x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + dt * k3))
