"""The workloads of unscented and ensemble filters, and the cases that check them on a GPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import kalman
from gpustat._backend.arrays import Floats
from gpustat.bench._trial import Case, Trial, Workload

FAMILY = "Kalman filters"

DT, DRAG, MEMBERS, INFLATION = 0.1, 0.02, 24, 1.02
SHOCKS, ERRORS = np.array([0.02, 0.02, 0.2, 0.2]), np.array([0.5, 0.01])  # Standard deviations.
START: dict[str, Any] = {"initial_mean": np.array([60.0, 20, 1, 3]), "initial_cov": np.eye(4)}


def glide(x: Any, drag: Any, xp: Any = np) -> Any:
    """A position and a velocity in the plane, with quadratic drag. `xp` may be JAX's NumPy."""
    slowing = 1 - DT * drag * xp.sqrt(x[2] ** 2 + x[3] ** 2)
    return xp.array([x[0] + DT * x[2], x[1] + DT * x[3], slowing * x[2], slowing * x[3]])


def radar(x: Any, xp: Any = np) -> Any:
    """The range and the bearing."""
    return xp.array([xp.sqrt(x[0] ** 2 + x[1] ** 2), xp.arctan2(x[1], x[0])])


def glider() -> kalman.Nonlinear:
    return kalman.Nonlinear(
        transition=lambda x, noise, t, p: glide(x, p["drag"]) + p["gusts"] * SHOCKS * noise,
        observe=lambda x, t, p: radar(x),
        obs_cov=np.diag(ERRORS**2),
        params={"drag": DRAG, "gusts": 1.0},
        **START,
    )


def _flights(series: int, steps: int) -> tuple[Floats, Floats]:
    """The states and the observations."""
    rng, states = np.random.default_rng(2026), np.empty((series, steps, 4))
    states[:, 0] = START["initial_mean"] + rng.normal(size=(series, 4))
    for t in range(1, steps):
        states[:, t] = glide(states[:, t - 1].T, DRAG).T + SHOCKS * rng.normal(size=(series, 4))
    return states, radar(states.T).T + ERRORS * rng.normal(size=(series, steps, 2))


def unscented_trial(series: int, steps: int = 200) -> Trial:
    states, y = _flights(series, steps)

    def is_calibrated(result: kalman.FilterResult) -> bool:
        mean_square = ((result.mean - states) ** 2 / result.var).mean()
        return bool(abs(mean_square - 1) < 0.05 + 10 / np.sqrt(series * steps))

    description = f"Unscented filter (4,2), {series:,} series x {steps:,}"
    run = partial(kalman.filter, glider(), y, method="unscented")
    demand = {"memory": 7.0 * y.nbytes}
    return Trial(description, run, is_calibrated, series * steps, "steps", y, lambda _: demand)


def _fit_trial(series: int, steps: int = 200) -> Trial:
    model, (_, y) = glider(), _flights(series, steps)

    def beats_the_truth(fit: kalman.NonlinearFit) -> bool:
        is_higher = fit.loglik >= kalman.loglik(model, y) - 1e-6
        return bool(is_higher.mean() >= 0.99 and fit.converged.mean() >= 0.99)

    description = f"Unscented fit (4,2), {series:,} series x {steps:,}"
    run = partial(kalman.fit, model.with_params({"drag": 0.05, "gusts": 2}), y)
    return Trial(
        description, run, beats_the_truth, series, "fits", y, lambda _: {"memory": y.nbytes}
    )


def lorenz_trial(series: int, steps: int = 200, **options: Any) -> Trial:
    model, options = kalman.Lorenz96(), {"members": MEMBERS, "inflation": INFLATION} | options
    truth = kalman.simulate(model, steps, series=series, rng=2026)

    def tracks(result: kalman.EnsembleResult) -> bool:
        errors = np.sqrt(((result.mean - truth.states) ** 2).mean(axis=2))
        return bool(np.median(errors[:, steps // 2 :].mean(axis=1)) < 0.25)

    kind = "Local ensemble" if "radius" in options else "Ensemble"
    description = f"{kind} filter, {series:,} Lorenz 96 x {steps:,}, {options['members']} members"
    run = partial(kalman.ensemble_filter, model, truth.y, rng=1, **options)
    # The anomalies' cross-products, and their product with the transform.
    demand = {"float64": 4.0 * options["members"] ** 2 * truth.y.size}
    return Trial(
        description, run, tracks, series * steps, "steps", (model, truth), lambda _: demand
    )


LOCAL: dict[str, Any] = {"members": 8, "inflation": 1.04, "radius": 6}
WORKLOADS: dict[str, Workload] = {
    "unscented-4x2": Workload(unscented_trial, 200, 10_000, 300_000, 10),
    "unscented-fit": Workload(_fit_trial, 10, 500, 50_000),
    "ensemble-lorenz": Workload(lorenz_trial, 4, 1000, 20_000, 7),
    "ensemble-local": Workload(partial(lorenz_trial, **LOCAL), 2, 200, 20_000, 7),
}


def _gaussian_case() -> list[Any]:
    model, (_, y) = glider(), _flights(67, 12)
    y[::3, 4, 0] = np.nan
    results = kalman.filter(model, y), kalman.smooth(model, y, method="extended")
    return [array for result in results for array in (result.loglik, result.mean, result.var)]


def _fit_case() -> list[Any]:
    return [kalman.fit(glider(), _flights(3, 40)[1]).loglik]


def _ensemble_case() -> list[Any]:
    _, y = _flights(3, 4)
    stepped = kalman.Simulator(
        step=lambda x, noise, t: 0.9 * x + noise, initial_mean=[60, 0], initial_cov=1, obs_cov=1
    )
    whole = kalman.ensemble_filter(glider(), y, members=9, inflation=1.1, rng=1)
    local = kalman.ensemble_filter(stepped, y, members=2, radius=1, rng=1)
    return [
        array for result in (whole, local) for array in (result.loglik, result.mean, result.var)
    ]


def cases() -> Iterator[Case]:
    yield "Unscented filter and extended smoother", _gaussian_case
    yield "Fits of a nonlinear model", _fit_case
    yield "Ensemble filters, global and local", _ensemble_case
