"""Simulated time series and proteins."""

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._core.checks import whole_number
from gpustat._core.types import Seed

_AMINO_ACIDS = np.frombuffer(b"ARNDCQEGHILKMFPSTWYV", np.uint8)
# Roughly nature's.
_PERCENT = np.array([8, 5, 4, 5, 2, 4, 6, 7, 2, 6, 10, 6, 2, 4, 5, 7, 6, 1, 3, 7])


def trend_series(
    series: int, steps: int, states: int = 2, observed: int = 1, rng: Seed = 2026
) -> tuple[dict[str, Floats], Floats]:
    """Simulate series from a state-space model, with 5% of the values missing.

    Each observed variable has a damped linear trend, and any further states are a dummy seasonal.
    The damping and the variances differ between series, and the initial distribution is known.

    Parameters
    ----------
    series : int
        The number of series.
    steps : int
        The length of each.
    states : int
        The number of states, which is at least twice `observed`.
    observed : int
        The number of variables that are observed at each step.
    rng : int or numpy.random.Generator, optional
        The seed, or the generator to draw from.

    Returns
    -------
    arguments : dict
        The keyword arguments of the true `kalman.StateSpace`.
    y : numpy.ndarray
        The data, of shape (series, steps, observed).

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> arguments, y = datasets.trend_series(3, 50)
    >>> model = kalman.StateSpace(**arguments)
    >>> y.shape
    (3, 50, 1)
    """
    states = whole_number(states, "states", 2 * observed, 1000)
    CPU.require(16 * series * (steps * observed + states**2), "these series", "ask for fewer")
    rng, levels, season = np.random.default_rng(rng), 2 * np.arange(observed), 2 * observed
    transition, design = np.zeros((series, states, states)), np.zeros((observed, states))
    transition[:, levels, levels] = transition[:, levels, levels + 1] = 1
    transition[:, levels + 1, levels + 1] = rng.uniform(0.8, 0.99, (series, observed))
    design[np.arange(observed), levels] = 1
    if states > season:
        transition[:, season:, season:] = np.eye(states - season, k=-1)
        transition[:, season, season:], design[:, season] = -1, 1
    shock_var = rng.uniform(0.01, 0.2, (series, states)) * (np.arange(states) <= season)
    obs_var = rng.uniform(0.5, 2, (series, observed))

    state, y = rng.normal(size=(series, states)), np.empty((series, steps, observed))
    for t in range(steps):
        y[:, t] = state @ design.T + np.sqrt(obs_var) * rng.normal(size=obs_var.shape)
        shock = np.sqrt(shock_var) * rng.normal(size=state.shape)
        state = np.einsum("sij,sj->si", transition, state) + shock
    y[rng.random(y.shape) < 0.05] = np.nan
    arguments = {
        "transition": transition,
        "design": design,
        "state_cov": shock_var[:, :, None] * np.eye(states),
        "obs_cov": obs_var[:, :, None] * np.eye(observed),
        "initial_mean": np.zeros(states),
        "initial_cov": np.eye(states),
    }
    return arguments, y


def proteins(count: int, rng: Seed = 2026) -> list[str]:
    """Simulate unrelated proteins, with log-normal lengths around a median of 350.

    Parameters
    ----------
    count : int
        The number of proteins.
    rng : int or numpy.random.Generator, optional
        The seed, or the generator to draw from.

    Returns
    -------
    list of str
        The amino acids have roughly their natural frequencies.

    Examples
    --------
    >>> from gpustat import datasets
    >>> len(datasets.proteins(5))
    5
    """
    CPU.require(8000 * whole_number(count, "count", 1, 10**9), "these proteins", "ask for fewer")
    rng = np.random.default_rng(rng)
    ends = np.cumsum(np.ceil(rng.lognormal(np.log(350), 0.7, count)), dtype=np.int64).tolist()
    text = rng.choice(_AMINO_ACIDS, ends[-1], p=_PERCENT / _PERCENT.sum()).tobytes().decode()
    return [text[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
