"""The iteration that exact and stochastic REML share."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.progress import progress
from gpustat._errors import warn
from gpustat.mixed._equations.components import Component, Residual
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.cone import Room, best_step
from gpustat.mixed._inference.reml.parameters import Parameters

CAUTIOUS_STEPS = 2  # Far from the optimum AI overshoots, so no variance may yet fall below a tenth.
# Steps in standard errors. At extreme variance ratios rounding can swamp the gain in likelihood
# from a short step, and can keep the steps from shrinking below a negligible one.
SHORT_STEP, NEGLIGIBLE_STEP = 0.1, 1e-3
NEAR, SECANTS = 0.5, 3  # After steps this short, so many of them correct the information.
UNIDENTIFIED = 1e-8  # An eigenvalue of the information, scaled to a unit diagonal.


class Slope(NamedTuple):
    """The score and average information, and the Monte Carlo covariance of that score."""

    score: Floats
    information: Floats
    noise: Floats


class Likelihood(ABC):
    """`tolerance` is the step, in standard errors, below which the optimum counts as reached."""

    tolerance: float

    @abstractmethod
    def move_to(self, variances: Variances, only_uphill: bool) -> bool:
        """Go there and return True, unless that is impossible, or known to be downhill."""

    @abstractmethod
    def slope(self) -> Slope:
        """At the present place."""

    def sharpen(self, errors: Floats, size: float) -> bool:
        """Whether it takes more samples, given Monte Carlo errors and step in standard errors."""
        return False


class Estimate(NamedTuple):
    """`covariance` and `noise` are the parameters' sampling and Monte Carlo covariances."""

    variances: Variances
    covariance: Floats
    noise: Floats
    boundary: tuple[str, ...]
    converged: bool
    iterations: int


def maximise(likelihood: Likelihood, parameters: Parameters, max_iter: int) -> Estimate:
    variances, last_step, last_size = parameters.start, np.zeros(parameters.count), np.inf
    likelihood.move_to(variances, only_uphill=False)
    if not parameters.count:
        return Estimate(variances, np.empty((0, 0)), np.empty((0, 0)), (), True, 0)
    floors = {
        name: 1e-3 * np.linalg.eigvalsh(variances.matrices[name])[0] for name in parameters.places
    }
    converged, iteration, trail = False, 0, list[tuple[Floats, Floats]]()
    with progress("REML iterations", None) as advance:
        while iteration < max_iter and not converged:
            slope, iteration = likelihood.slope(), iteration + 1
            information = slope.information + np.diag(1e-10 * slope.information.diagonal() + 1e-12)
            is_early = iteration <= CAUTIOUS_STEPS
            rooms = _rooms(parameters, variances, information, floors, is_early)
            is_near = last_size < NEAR and not slope.noise.any()
            trail = (
                [*trail[-SECANTS:], (last_step, slope.score)]
                if is_near
                else [(last_step, slope.score)]
            )
            step = best_step(slope.score, _with_secants(information, trail), rooms)
            size = float(abs(step @ slope.information @ step)) ** 0.5
            sharpened = likelihood.sharpen(_relative_noise(information, slope.noise), size)
            is_small = size < likelihood.tolerance or last_size <= size < NEGLIGIBLE_STEP
            converged = bool(is_small and not is_early and not sharpened)
            if step @ information @ last_step < -0.5 * last_step @ information @ last_step:
                step /= 2  # It swings about the optimum.
            for _ in range(30):
                moved = parameters.moved(variances, step)
                if converged or likelihood.move_to(moved, only_uphill=size > SHORT_STEP):
                    break
                step /= 2
            else:
                break
            variances, last_step, last_size = moved, step * (not sharpened), size
            advance(1)
    return _conclude(parameters, variances, floors, slope, converged, iteration)


def _with_secants(information: Floats, trail: list[tuple[Floats, Floats]]) -> Floats:
    """AI is not quite the curvature, so its steps shrink only by a factor each time. BFGS updates
    put in what the last steps, and the scores that they led to, have shown.
    """
    for (_, before), (step, after) in pairwise(trail):
        expected, found = information @ step, before - after
        if 0.1 * step @ expected < step @ found < 10 * step @ expected:
            information = information + np.outer(found, found) / (step @ found)
            information -= np.outer(expected, expected) / (step @ expected)
    return information


def _rooms(
    parameters: Parameters,
    variances: Variances,
    information: Floats,
    floors: dict[str, float],
    is_early: bool,
) -> list[Room]:
    """How far each matrix may fall. Its floor is lowered first, if the information allows."""
    rooms = []
    for component in parameters.components:
        name, places = component.name, parameters.places[component.name]
        floors[name] = min(floors[name], _floor(component, information.diagonal()[places]))
        slack = variances.matrices[name] - floors[name] * np.eye(component.k)
        share = 0.9 if is_early or isinstance(component, Residual) else 1
        rooms.append(Room(share * slack, parameters.directions[name], places))
    return rooms


def _relative_noise(information: Floats, noise: Floats) -> Floats:
    covariance = np.linalg.inv(information)
    return np.sqrt((covariance @ noise @ covariance).diagonal().clip(0) / covariance.diagonal())


def _floor(component: Component, information: Floats) -> float:
    """The least eigenvalue of G at which its score is still accurate, in standard errors.

    The score is a difference that cancels at 0, and more so for residuals and with groups.
    """
    is_delicate = isinstance(component, Residual) or len(component.relation.groups)
    return (1e-3 if is_delicate else 1e-6) / np.sqrt(information.max())


def _conclude(
    parameters: Parameters,
    variances: Variances,
    floors: dict[str, float],
    slope: Slope,
    converged: bool,
    iterations: int,
) -> Estimate:
    """Put what rests on a floor at 0. The others' errors are those with it held there."""
    matrices, boundary, inside = dict(variances.matrices), [], np.ones(parameters.count, bool)
    for component in parameters.components:
        spreads, axes = np.linalg.eigh(matrices[component.name])
        is_residual = isinstance(component, Residual)
        if (is_zero := spreads < (100 if is_residual else 2) * floors[component.name]).any():
            boundary.append(component.name)
            inside[parameters.places[component.name]] = False
            if not is_residual:  # The equations need the inverse of R.
                matrices[component.name] = axes * np.where(is_zero, 0, spreads) @ axes.T

    information = slope.information[np.ix_(inside, inside)]
    scale = np.sqrt(information.diagonal().clip(1e-300))
    spreads, axes = np.linalg.eigh(information / np.outer(scale, scale))
    is_flat, loadings = spreads < UNIDENTIFIED, axes / scale[:, None]
    inverse = np.zeros((parameters.count,) * 2)
    inverse[np.ix_(inside, inside)] = (
        loadings[:, ~is_flat] / spreads[~is_flat] @ loadings[:, ~is_flat].T
    )
    noise, unknown = inverse @ slope.noise @ inverse, ~inside
    unknown[inside] = (np.abs(axes[:, is_flat]) > 1e-3).any(axis=1)
    if confounded := [
        name for name, own in parameters.places.items() if (unknown & inside)[own].any()
    ]:
        warn(
            f"the data cannot tell apart the variances of {', '.join(confounded)}; "
            "drop a term or hold it fixed"
        )
    for matrix in (inverse, noise):
        matrix[unknown] = matrix[:, unknown] = np.nan
    return Estimate(
        Variances(variances.scales, matrices),
        inverse,
        noise,
        tuple(boundary),
        converged,
        iterations,
    )
