"""Particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010)."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import whole_number
from gpustat._core.draws import Draws
from gpustat._core.result import Result
from gpustat._core.streams import seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._kernels.particles.cloud import Chains, Problem
from gpustat.kalman._kernels.particles.cuda import THREADS
from gpustat.kalman._kernels.particles.twins import KERNELS
from gpustat.kalman._models.nonlinear.data import read
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._particles import arguments
from gpustat.kalman._particles.functions import compose
from gpustat.kalman._particles.priors import Prior
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_CHAINS, MAX_ITERATIONS, MIN_SAMPLES = 2**16, 10**9, 4
THRESHOLD = 0.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParticlePosterior(Draws, Result):
    """Draws of a model's parameters from their posterior, with their diagnostics.

    Attributes
    ----------
    loglik : ndarray
        The estimated log-likelihood at each draw, as (chains, draws).
    acceptance : ndarray
        Each chain's share of accepted proposals. If it is below about 0.05, use more particles.
    seed : int
        Pass it as `rng` to repeat the draws.

    Examples
    --------
    >>> from gpustat import kalman
    >>> model, counts = kalman.PoissonLevel(), [2, 0, 3, 5, 4, 9, 7, 12, 8, 6]
    >>> posterior = kalman.particle_mcmc(model, counts, {"sigma": (0, 1)}, rng=1)
    >>> posterior.converged, round(posterior.params["sigma"], 1)
    (True, 0.5)
    """

    loglik: Floats
    acceptance: Floats
    seed: int
    _draws: dict[str, Floats]

    @property
    def params(self) -> dict[str, float]:
        """The posterior means, for `Nonlinear.with_params`."""
        return {name: float(draws.mean()) for name, draws in self._draws.items()}

    def to_frame(self) -> "pd.DataFrame":
        """Give the `summary` with 95% intervals.

        Returns
        -------
        DataFrame
            It has a row for each parameter.

        Examples
        --------
        >>> from gpustat import kalman
        >>> model, counts = kalman.PoissonLevel(), [2, 0, 3, 5, 4, 9, 7, 12, 8, 6]
        >>> posterior = kalman.particle_mcmc(model, counts, {"sigma": (0, 1)}, rng=1)
        >>> posterior.to_frame().index.tolist()
        ['sigma']
        """
        return self.summary()

    def __repr__(self) -> str:
        return f"{self._heading()} ({self.device})\n{self._summary_text()}"

    @property
    def _parameters(self) -> dict[str, Floats]:
        return self._draws

    def _heading(self) -> str:
        chains, draws = self.loglik.shape
        return (
            f"Particle MCMC: {chains} chain(s) of {draws:,} draws, {self.acceptance.mean():.0%} "
            f"accepted, {'' if self.converged else 'NOT '}converged, seed {self.seed}"
        )


def particle_mcmc(
    model: Nonlinear,
    y: Observations,
    bounds: Mapping[str, tuple[float | None, float | None]],
    log_prior: Callable[[Any], Any] | None = None,
    *,
    particles: int = 200,
    chains: int = 4,
    n_samples: int = 2000,
    burn_in: int = 500,
    method: str = "bootstrap",
    time: Hashable = None,
    values: ColumnNames = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> ParticlePosterior:
    """Sample the posterior of parameters, by Metropolis-Hastings on the particle likelihood.

    The chains target the exact posterior with any number of particles, but mix better with more.

    Parameters
    ----------
    model : Nonlinear
        The chains start around its parameters.
    y : array_like, Series or DataFrame
        One series, as in `loglik`.
    bounds : dict
        For each parameter to sample, its `(low, high)`. None is no bound.
    log_prior : callable, optional
        `log_prior(p)` is traced like the model, and may leave out a constant. The default is
        uniform, which needs every bound to be finite.
    particles : int
        The size of each chain's filter.
    chains : int
        They run at once. It takes hundreds to fill a GPU.
    n_samples, burn_in : int
        The draws that each chain keeps, and the iterations before, in which it tunes its proposal.
    method, time, values
        As in `particle_filter`.
    rng : int or Generator, optional
        The seed.
    device : str, optional
        Where to run.

    Returns
    -------
    ParticlePosterior
        The draws, with their summary and diagnostics.

    References
    ----------
    Andrieu, Doucet and Holenstein (2010), Particle Markov chain Monte Carlo methods, Journal of the
    Royal Statistical Society B 72, 269-342.

    Examples
    --------
    >>> from gpustat import kalman
    >>> counts = [2, 0, 3, 5, 4, 9, 7, 12, 8, 6]
    >>> posterior = kalman.particle_mcmc(kalman.PoissonLevel(), counts, {"sigma": (0, 1)}, rng=1)
    >>> posterior.converged, posterior.samples.shape
    (True, (8000, 1))
    """
    if not isinstance(model, Nonlinear):
        raise InputError(f"model must be a kalman.Nonlinear, not {type(model).__name__}")
    chains = whole_number(chains, "chains", 1, MAX_CHAINS)
    n_samples = whole_number(n_samples, "n_samples", MIN_SAMPLES, MAX_ITERATIONS)
    burn_in = whole_number(burn_in, "burn_in", 0, MAX_ITERATIONS)
    seed, key = seed_and_key(rng)
    settings = arguments.settings_for(particles, method, False, key)
    batch, numbers = read(model, y, Columns(None, time, values))
    if len(batch.y) != 1:
        raise InputError(f"particle_mcmc takes one series, but y has {len(batch.y):,}")
    arguments.require_density(model, batch, numbers)
    prior = Prior(model, numbers.params[0], bounds, log_prior)
    functions, constants = compose(model, numbers)

    size, iterations, steps = len(prior.columns), burn_in + n_samples, batch.y.shape[1]
    points = np.tile(np.append(prior.start, -math.inf), (chains, 3, 1))
    roots = np.tile(np.diag(prior.first_steps), (chains, 1, 1))
    problem = Problem(
        y=to_host(batch.y).astype(float),
        inputs=arguments.with_step_before(numbers.inputs),
        constants=constants.repeat(chains, axis=0),
        options=np.array([THRESHOLD]),
        saved=np.empty((0, 0, 0)),
        totals=arguments.first_totals(batch.lengths.repeat(chains)),
        out=np.empty((chains, 0, 0)),
        end=np.empty((0, 0, 0)),
    )
    cost = functions.cost * settings.padded * steps * chains * iterations
    with use(device, effort=Effort(cost, chains * min(settings.particles, THREADS))) as selected:
        draws_bytes = 8 * (iterations + 1) * (size + 2)
        needed = chains * (settings.series_bytes(model.states, steps) + draws_bytes)
        selected.require(needed, "the chains", "use fewer chains, particles or samples")
        columns, points, roots, *arrays = selected.put_all([prior.columns, points, roots, *problem])
        draws = selected.xp.full((chains, iterations + 1, size + 2), np.nan)
        problem, running = Problem(*arrays), Chains(columns, points, roots, draws)
        kernels = KERNELS.on(selected)
        kernels.sample_chains(functions, prior.program, problem, settings, running, burn_in)
        kept = np.moveaxis(to_host(draws)[:, 1 + burn_in :], 2, 0).copy()
    if np.isnan(kept).any():
        raise InputError(
            "a chain found no parameters with a positive prior and likelihood during its burn-in; "
            "check that particle_filter works at the model's own, or raise burn_in"
        )
    posterior = ParticlePosterior(
        loglik=kept[size],
        acceptance=kept[size + 1].mean(axis=1),
        seed=seed,
        device=selected.name,
        _draws=dict(zip(bounds, kept[:size], strict=True)),
    )
    posterior._warn_if_unconverged()
    return posterior
