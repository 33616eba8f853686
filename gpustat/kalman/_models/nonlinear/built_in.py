"""Three standard models, written as a user would write them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from gpustat._core.checks import finite_array, whole_number
from gpustat._errors import InputError
from gpustat.kalman._models.nonlinear.model import Moment, Nonlinear

MAX_LORENZ_VARIABLES = 1000
SPIN_UP_STEPS = 500


class StochasticVolatility(Nonlinear):
    """Returns whose volatility changes with time.

    The observation is N(0, exp(x)), and the log-variance x is a stationary AR(1).

    Parameters
    ----------
    mu, rho, sigma : float or array_like
        The mean of x, its autocorrelation, and the standard deviation of its shocks.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.StochasticVolatility(mu=-1, rho=0.9).params
    {'mu': -1, 'rho': 0.9, 'sigma': 0.3}
    """

    def __init__(self, mu: ArrayLike = 0.0, rho: ArrayLike = 0.95, sigma: ArrayLike = 0.3) -> None:
        if (abs(finite_array(rho, "rho")) >= 1).any():
            raise InputError("rho must be between -1 and 1, or the volatility is not stationary")
        super().__init__(
            transition=lambda x, noise, t, p: (
                p["mu"] + p["rho"] * (x - p["mu"]) + p["sigma"] * noise
            ),
            log_density=lambda y, x, t, p: (
                -(np.log(2 * np.pi) + x[0] + y[0] ** 2 * np.exp(-x[0])) / 2
            ),
            initial_mean=lambda p: [p["mu"]],
            initial_cov=lambda p: p["sigma"] ** 2 / (1 - p["rho"] ** 2),
            params={"mu": mu, "rho": rho, "sigma": sigma},
            sample=_draw_returns,
        )


class PoissonLevel(Nonlinear):
    """Poisson counts with the mean exp(x), where x is a random walk.

    Parameters
    ----------
    sigma : float or array_like
        The standard deviation of a step of x.
    initial_mean, initial_cov : array_like
        Of the first x, as in `Nonlinear`.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.PoissonLevel(sigma=[0.1, 0.2])
    PoissonLevel(1 states, 1 observed, 2 series, params ['sigma'])
    """

    def __init__(
        self, sigma: ArrayLike = 0.1, initial_mean: ArrayLike = 0.0, initial_cov: Moment = 4.0
    ) -> None:
        super().__init__(
            transition=lambda x, noise, t, p: x + p["sigma"] * noise,
            log_density=lambda y, x, t, p: y[0] * x[0] - np.exp(x[0]) - gammaln(y[0] + 1),
            initial_mean=initial_mean,
            initial_cov=initial_cov,
            params={"sigma": sigma},
            sample=_draw_counts,
        )


class Lorenz96(Nonlinear):
    """Lorenz's (1996) ring of chaotic variables, which are all observed with Gaussian errors.

    dx[i]/dt = (x[i+1] - x[i-2]) x[i-1] - x[i] + forcing, by one fourth-order Runge-Kutta step.

    Parameters
    ----------
    variables : int
        How many there are on the ring.
    forcing, dt : float or array_like
        The constant forcing, and the time between observations.
    sigma : float or array_like
        The standard deviation of noise that is added to each variable after a step.
    obs_cov, initial_cov : array_like
        As in `Nonlinear`.
    initial_mean : array_like, optional
        The default is a point on the attractor of the forcing 8.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.Lorenz96(10).states
    10
    """

    def __init__(
        self,
        variables: int = 40,
        forcing: ArrayLike = 8.0,
        dt: ArrayLike = 0.05,
        *,
        sigma: ArrayLike = 0.0,
        obs_cov: Moment = 1.0,
        initial_mean: ArrayLike | None = None,
        initial_cov: Moment = 1.0,
    ) -> None:
        variables = whole_number(variables, "variables", 4, MAX_LORENZ_VARIABLES)
        has_noise = finite_array(sigma, "sigma").any()
        if initial_mean is None:
            initial_mean = 8 + np.eye(1, variables)[0]
            for _ in range(SPIN_UP_STEPS):
                initial_mean = _runge_kutta(initial_mean, 8, 0.05)
        elif np.shape(initial_mean)[-1:] != (variables,):
            raise InputError(f"initial_mean must have a value for each of {variables} variables")
        super().__init__(
            transition=lambda x, noise, t, p: (
                _runge_kutta(x, p["forcing"], p["dt"]) + (p["sigma"] * noise if has_noise else 0)
            ),
            observe=lambda x, t, p: x,
            obs_cov=obs_cov,
            initial_mean=initial_mean,
            initial_cov=initial_cov,
            params={"forcing": forcing, "dt": dt} | ({"sigma": sigma} if has_noise else {}),
            noises=variables if has_noise else 0,
        )


def _draw_returns(rng: np.random.Generator, x: Any, t: Any, p: Any) -> Any:
    return rng.normal(0, np.exp(x / 2))


def _draw_counts(rng: np.random.Generator, x: Any, t: Any, p: Any) -> Any:
    return rng.poisson(np.exp(x))


def _runge_kutta(x: Any, forcing: Any, dt: Any) -> Any:
    ring = np.arange(len(x))

    def rate(x: Any) -> Any:
        return (x[ring + 1 - len(x)] - x[ring - 2]) * x[ring - 1] - x + forcing

    k1 = rate(x)
    k2 = rate(x + dt / 2 * k1)
    k3 = rate(x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * (k2 + k3) + rate(x + dt * k3))
