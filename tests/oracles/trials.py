"""Field trials and their likelihood, by dense algebra."""

import numpy as np
import pandas as pd


def trial_series(seed, sites=3, rows=6, columns=8, replicates=2, lost=0.1, correlations=(0.6, 0.3)):
    """Shuffled plots with AR1 x AR1 residuals, and lines whose effects have one common factor."""
    rng, frames, lines = np.random.default_rng(seed), [], rows * columns // replicates
    common, (row, column) = rng.normal(size=lines), np.indices((rows, columns)).reshape(2, -1)
    along_rows, along_columns = (
        np.linalg.cholesky(correlation ** abs(np.subtract.outer(*[np.arange(size)] * 2)))
        for correlation, size in zip(correlations, (rows, columns), strict=True)
    )
    for site in range(sites):
        line = rng.permutation(rows * columns) % lines
        genetic = rng.uniform(0.5, 1.2) * common + 0.7 * rng.normal(size=lines)
        noise = (along_rows @ rng.normal(size=(rows, columns)) @ along_columns.T).ravel()
        x = rng.normal(size=len(line))
        y = 10 + site + 0.3 * x + genetic[line] + rng.uniform(0.7, 1.3) * noise
        plots = {"row": row + 1, "column": column + 1, "line": [f"L{i}" for i in line]}
        frames.append(pd.DataFrame({"site": f"S{site:02}", **plots, "x": x, "y": y}))
    return pd.concat(frames).sample(frac=1 - lost, random_state=seed).reset_index(drop=True)


def same(column):
    return np.equal.outer(*[pd.factorize(column)[0]] * 2)


def powers(correlation, column):
    """`correlation` is one number, or one for each record."""
    distances = abs(np.subtract.outer(*[column.to_numpy()] * 2))
    return np.asarray(correlation, float).reshape(-1, 1) ** distances


def gls(y, X, V, restricted=True):
    """The log-likelihood, the fixed effects, their covariance, and P."""
    inverse = np.linalg.inv(V)
    covariance = np.linalg.inv(X.T @ inverse @ X)
    P = inverse - inverse @ X @ covariance @ X.T @ inverse
    total = np.linalg.slogdet(V)[1] - restricted * np.linalg.slogdet(covariance)[1] + y @ P @ y
    loglik = -(total + (len(y) - restricted * X.shape[1]) * np.log(2 * np.pi)) / 2
    return loglik, covariance @ X.T @ inverse @ y, covariance, P
