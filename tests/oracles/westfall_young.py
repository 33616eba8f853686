"""Max-T from a table of every arrangement's t, and t from the textbook regression."""

import numpy as np


def adjusted(observed, null):
    """Raw, single-step and step-down p-values. Large values are extreme; null has a row each."""
    bars = observed - 1e-9
    stepdown = [(null[:, observed <= own].max(axis=1) >= own - 1e-9).mean() for own in observed]
    stepdown = [np.max(np.array(stepdown)[observed >= own]) for own in observed]
    return (null >= bars).mean(axis=0), (null.max(axis=1)[:, None] >= bars).mean(axis=0), stepdown


def regression_t(values, design):
    """The t of the first column of the design, for each column of values."""
    inverse = np.linalg.inv(design.T @ design)
    coefficients = inverse @ design.T @ values
    variance = ((values - design @ coefficients) ** 2).sum(axis=0) / np.subtract(*design.shape)
    return coefficients[0] / np.sqrt(inverse[0, 0] * variance)


def regression_f(values, tested, nuisance):
    """The F of some columns after others, for each column of values, or of a stack of them."""
    full = np.column_stack([tested, nuisance])
    without, within = (
        ((values - x @ np.linalg.pinv(x) @ values) ** 2).sum(axis=-2) for x in (nuisance, full)
    )
    return (without - within) / tested.shape[1] / (within / np.subtract(*full.shape))
