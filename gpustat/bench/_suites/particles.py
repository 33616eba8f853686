"""The workloads of the particle filter, and the cases that compare a GPU with the CPU."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpustat import kalman
from gpustat._errors import ConvergenceWarning
from gpustat.bench._trial import Case, Demand, Trial, Workload

FAMILY = "Kalman filters"


def volatility(size: tuple[int, int, int]) -> Trial:
    series, particles, steps = size
    model = kalman.StochasticVolatility()
    truth = kalman.simulate(model, steps, series=series, rng=2026, device="cpu")

    def is_right(result: Any) -> bool:
        """The errors have the variance that the filter reports. Those of nearby steps are alike."""
        ratio = np.mean((result.mean - truth.states) ** 2 / result.var)
        return bool(abs(ratio - 1) < 0.1 + 12 / np.sqrt(series * steps))

    description = f"Filter volatility, {series:,} series x {particles:,} particles x {steps:,}"
    run = partial(kalman.particle_filter, model, truth.y, particles, rng=1)
    demand: Demand = {"memory": truth.y.nbytes + 16 * series * particles}
    amount, inputs = series * particles * steps, (model, truth.y, particles)
    return Trial(description, run, is_right, amount, "particle steps", inputs, lambda _: demand)


WORKLOADS: dict[str, Workload] = {
    "particles": Workload(volatility, (1, 5000, 10), (1, 10_000, 1000), (1, 10_000_000, 1000)),
    "particles-batch": Workload(volatility, (4, 256, 20), (200, 512, 200), (10_000, 1024, 1000)),
}


def _filter_case(series: int, particles: int, steps: int, method: str) -> list[Any]:
    model = kalman.StochasticVolatility(rho=np.linspace(0.8, 0.9, series))
    y = kalman.simulate(model, steps, rng=1).y
    y[0, 1] = np.nan
    options: dict[str, Any] = {"method": method, "threshold": 0.95, "quantiles": 0.3}
    first = kalman.particle_filter(model, y[:, :2], particles, rng=1, **options)
    last = kalman.particle_filter(model, y[:, 2:], state=first.state, smooth=True, **options)
    assert last.smoothed
    return [y, first.mean, last.loglik, last.ess, last.var, last.quantiles, last.smoothed.mean]


def _chain_case() -> list[Any]:
    model, y, bounds = kalman.StochasticVolatility(), [0.4, -2.0, 1.1], {"rho": (-1, 1)}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        posterior = kalman.particle_mcmc(
            model,
            y,
            bounds | {"sigma": (0, 2)},
            particles=40,
            chains=2,
            n_samples=6,
            burn_in=5,
            rng=1,
        )
    return [posterior.samples.to_numpy(), posterior.loglik]


def cases() -> Iterator[Case]:
    yield "Particle filter, a series to a block", partial(_filter_case, 2, 150, 6, "auxiliary")
    yield "Particle filter, a series to many blocks", partial(_filter_case, 1, 4200, 4, "bootstrap")
    yield "Particle MCMC", _chain_case
