"""The workloads of Kalman filters, and the cases that compare a GPU with the CPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import datasets, kalman
from gpustat._backend.arrays import Floats
from gpustat.bench._trial import Case, Trial, Workload


def _kalman_loglik(arguments: dict[str, Floats], y: Floats, series: int) -> float:
    transition, noise, errors = (
        arguments[k][series] for k in ("transition", "state_cov", "obs_cov")
    )
    mean, cov, loglik = arguments["initial_mean"], arguments["initial_cov"], 0.0
    for row in y[series]:
        seen = ~np.isnan(row)
        design = arguments["design"][seen]
        error, spread = row[seen] - design @ mean, design @ cov @ design.T + errors[seen][:, seen]
        precision = np.linalg.inv(spread)
        loglik -= (np.linalg.slogdet(2 * np.pi * spread)[1] + error @ precision @ error) / 2
        gain = cov @ design.T @ precision
        mean = transition @ (mean + gain @ error)
        cov = transition @ (cov - gain @ design @ cov) @ transition.T + noise
    return loglik


def _likelihood(states: int, observed: int, quick: bool) -> Trial:
    series, steps = 500 if quick else 10_000, 500
    arguments, y = datasets.trend_series(series, steps, states, observed)
    sample = [0, series // 2, series - 1]

    def is_right(logliks: Any) -> bool:
        expected = [_kalman_loglik(arguments, y, number) for number in sample]
        return bool(np.isfinite(logliks).all()) and np.allclose(logliks[sample], expected, 1e-9, 0)

    description = f"Kalman likelihood ({states},{observed}), {series:,} series x {steps}"
    run = partial(kalman.loglik, kalman.StateSpace(**arguments), y)
    return Trial(description, run, is_right, series * steps, "steps", (arguments, y))


WORKLOADS: dict[str, Workload] = {
    "kalman-2x1": partial(_likelihood, 2, 1),
    "kalman-4x2": partial(_likelihood, 4, 2),
    "kalman-13x1": partial(_likelihood, 13, 1),
}


def _filter_case(series: int, states: int, observed: int, diffuse: int) -> list[Any]:
    arguments, y = datasets.trend_series(series, 37 if states < 64 else 7, states, observed)
    model = kalman.StateSpace(**arguments, diffuse=np.arange(states) < diffuse)
    result = kalman.filter(model, y)
    return [kalman.loglik(model, y), result.mean, result.var, result.innovations, *result.state]


def cases() -> Iterator[Case]:
    for shape in (131, 2, 1, 2), (33, 4, 2, 0), (9, 13, 1, 13), (3, 17, 2, 4), (2, 64, 8, 16):
        yield (
            "Kalman, {} series of ({},{}), {} diffuse".format(*shape),
            partial(_filter_case, *shape),
        )
