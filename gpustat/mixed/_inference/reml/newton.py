"""The iteration that exact and stochastic REML share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.progress import progress
from gpustat._errors import warn
from gpustat.mixed._equations.autoregression import NAME
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._inference.reml.cone import Constraint, best_step
from gpustat.mixed._inference.reml.parameters import Parameters

# Far from the optimum AI overshoots, so at first no variance may change by more than this ratio.
CAUTIOUS_STEPS, MAX_RATIO = 2, 10
# Steps in standard errors. At extreme variance ratios rounding can swamp the gain in likelihood
# from a short step, and can keep the steps from shrinking below a negligible one.
SHORT_STEP, NEGLIGIBLE_STEP = 0.1, 1e-3
NEAR, SECANTS = 0.5, 3  # Once steps are shorter than NEAR, the last SECANTS give BFGS updates.
SECANTS_WITH_FACTORS = 12  # For loadings the average information is further from the Hessian.
MIN_DAMPING = 0.1  # Of loadings and correlations, after a step that failed.
UNIDENTIFIED = 1e-8  # An eigenvalue of the information, scaled to a unit diagonal.


class Derivatives(NamedTuple):
    """The score and average information, and the Monte Carlo covariance of that score."""

    score: Floats
    information: Floats
    noise: Floats


class Likelihood(ABC):
    """What `maximize` needs. A step below `tolerance` standard errors counts as converged."""

    tolerance: float

    @abstractmethod
    def move_to(self, variances: Variances, must_increase: bool) -> bool:
        """Move to these variances and return True.

        It returns False if they are singular, or if the likelihood `must_increase` and is known
        not to. Another move must then follow.
        """

    @abstractmethod
    def derivatives(self) -> Derivatives:
        """The derivatives at the present variances."""

    def add_samples(self, errors: Floats, size: float) -> bool:
        """Take more samples if the Monte Carlo `errors` call for them, and tell whether it did.

        Those errors and the step's `size` are in standard errors.
        """
        return False


class Estimate(NamedTuple):
    """`covariance` and `noise` are the parameters' sampling and Monte Carlo covariances."""

    variances: Variances
    covariance: Floats
    noise: Floats
    boundary: tuple[str, ...]
    converged: bool
    iterations: int


def maximize(likelihood: Likelihood, parameters: Parameters, max_iter: int) -> Estimate:
    variances, last_step, last_size = parameters.start, np.zeros(parameters.count), np.inf
    likelihood.move_to(variances, must_increase=False)
    if not parameters.count:
        return Estimate(variances, np.empty((0, 0)), np.empty((0, 0)), (), True, 0)
    floors = {c.name: 1e-3 * _spectrum(parameters, c, variances)[0] for c in parameters.components}
    shapes = parameters.shapes
    secants, damping = SECANTS_WITH_FACTORS if shapes.terms else SECANTS, 0.0
    # Where V is not linear, the average information can be so low that short steps overshoot too.
    unchecked = NEGLIGIBLE_STEP if shapes.count else SHORT_STEP
    converged, iteration, history = False, 0, list[tuple[Floats, Floats]]()
    with progress("REML iterations", None) as advance:
        while iteration < max_iter and not converged:
            derivatives, iteration = likelihood.derivatives(), iteration + 1
            information = derivatives.information + np.diag(
                1e-10 * derivatives.information.diagonal() + 1e-12
            )
            is_early = iteration <= CAUTIOUS_STEPS
            constraints = _constraints(parameters, variances, information, floors, is_early)
            score, is_exact = derivatives.score, not derivatives.noise.any()
            is_near = last_size < NEAR and is_exact
            history = [*(history[-secants:] if is_near else []), (last_step, score)]
            shapes.damp(variances, score, information, damping)
            step = None
            if is_early and not shapes.count:
                step = _early_step(parameters, variances, score, information)
            if step is None:
                step = best_step(score, _with_secants(information, history), constraints)
            size = float(abs(step @ derivatives.information @ step)) ** 0.5
            errors = 0 * step if is_exact else _relative_noise(information, derivatives.noise)
            has_more_samples = likelihood.add_samples(errors, size)
            is_small = size < likelihood.tolerance or last_size <= size < NEGLIGIBLE_STEP
            converged = bool(is_small and not is_early and not has_more_samples)
            if converged and is_exact and size < likelihood.tolerance:
                break  # Without this last step, the factorisation at hand is that of the estimate.
            if step @ information @ last_step < -0.5 * last_step @ information @ last_step:
                step /= 2  # The steps oscillate about the optimum.
            damping /= 4
            for _ in range(30):
                moved = parameters.moved(variances, step)
                if converged or likelihood.move_to(moved, must_increase=size > unchecked):
                    break
                step /= 2
                if shapes.count:
                    size, damping = size / 2, max(8 * damping, MIN_DAMPING)
            else:
                break
            variances, last_step, last_size = moved, step * (not has_more_samples), size
            advance(1)
    return _conclude(parameters, variances, floors, derivatives, converged, iteration)


def _early_step(
    parameters: Parameters, variances: Variances, score: Floats, information: Floats
) -> Floats | None:
    """The Newton step taken in inverse(G), or None if that would move a held entry or not gain.

    For a single variance this lands on the optimum from anywhere, whereas a step in G itself
    overshoots on the way down, and at most doubles it on the way up.
    """
    step = np.asarray(np.linalg.solve(information, score), float)
    for name, span in parameters.spans.items():
        matrix, directions = variances.matrices[name], parameters.directions[name]
        if 2 * len(directions) < len(matrix) * (len(matrix) + 1):
            return None
        flat = directions.reshape(len(directions), -1)
        shares, axes, failure = lapack.dsygvd((step[span] @ flat).reshape(matrix.shape), matrix)
        if failure:
            return None
        ratios, loadings = 1 / (1 - shares).clip(1 / MAX_RATIO, MAX_RATIO), matrix @ axes
        step[span] = flat @ (loadings * (ratios - 1) @ loadings.T).ravel()
    return step if step @ score > 0 else None


def _with_secants(information: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """Correct the average information by BFGS updates from the last steps and their scores.

    It only approximates the Hessian, so on its own it converges linearly.
    """
    for (_, before), (step, after) in pairwise(history):
        expected, observed = information @ step, before - after
        if 0.1 * step @ expected < step @ observed < 10 * step @ expected:
            information = information + np.outer(observed, observed) / (step @ observed)
            information -= np.outer(expected, expected) / (step @ expected)
    return information


def _constraints(
    parameters: Parameters,
    variances: Variances,
    information: Floats,
    floors: dict[str, Floats],
    is_early: bool,
) -> list[Constraint]:
    """Keep each matrix above its floor, which is first lowered if the information allows."""
    constraints = parameters.shapes.constraints(variances)
    for component in parameters.components:
        name, span = component.name, parameters.spans[component.name]
        effects, known = _separate_effects(parameters, component), information.diagonal()[span]
        of_effects = np.full(component.k, known.max())
        if effects is not None:
            of_effects[effects] = known
        floors[name] = np.minimum(floors[name], _floor(component, of_effects))
        if effects is None:
            floors[name][:] = floors[name].min()
        slack = variances.specific(name) - floors[name] * np.eye(component.k)
        share = 1 - 1 / MAX_RATIO if is_early or isinstance(component, Residual) else 1
        if effects is None:
            constraints.append(Constraint(share * slack, parameters.directions[name], span))
            continue
        bounds = share * np.maximum(slack.diagonal(), 1e-6 * floors[name])[effects, None, None]
        for at, bound in enumerate(bounds, span.start):
            constraints.append(Constraint(bound, np.ones((1, 1, 1)), slice(at, at + 1)))
    return constraints


def _separate_effects(parameters: Parameters, component: Component) -> Integers | None:
    """For a diagonal or factor-analytic G, the effect whose variance each parameter is."""
    if isinstance(component, RandomTerm) and component.spec.factors is not None:
        return np.nonzero(parameters.directions[component.name])[1]
    return None


def _spectrum(
    parameters: Parameters, component: Component, variances: Variances
) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of G less its common factors; by effect if diagonal."""
    specific = variances.specific(component.name)
    if _separate_effects(parameters, component) is None:
        return np.linalg.eigh(specific)
    return specific.diagonal(), np.eye(component.k)


def _relative_noise(information: Floats, noise: Floats) -> Floats:
    covariance = np.linalg.inv(information)
    return np.sqrt((covariance @ noise @ covariance).diagonal().clip(0) / covariance.diagonal())


def _floor(component: Component, information: Floats) -> Floats:
    """The least eigenvalue of G at which its score is still accurate, in standard errors.

    The score is a difference that cancels at 0, and more so for residuals and with groups.
    """
    is_delicate = isinstance(component, Residual) or len(component.relation.groups)
    return (1e-3 if is_delicate else 1e-6) / np.sqrt(information)


def _on_boundaries(
    parameters: Parameters, variances: Variances, floors: dict[str, Floats]
) -> tuple[Variances, list[str], np.ndarray]:
    """The estimate with exact zeros, the names on a boundary, and which parameters are inside."""
    matrices, boundary, inside = dict(variances.matrices), [], np.ones(parameters.count, bool)
    for component in parameters.components:
        name, span = component.name, parameters.spans[component.name]
        effects = _separate_effects(parameters, component)
        eigenvalues, axes = _spectrum(parameters, component, variances)
        is_residual = isinstance(component, Residual)
        if (is_zero := eigenvalues < (100 if is_residual else 2) * floors[name]).any():
            boundary.append(name)
            inside[span] = False if effects is None else ~is_zero[effects]
            if not is_residual:  # The equations need the inverse of R.
                specific = axes * np.where(is_zero, 0, eigenvalues) @ axes.T
                matrices[name] = specific + variances.common(name)
        elif name in variances.loadings:  # A factor that the data do not support has vanished.
            boundary += [name] * int(
                np.linalg.norm(variances.loadings[name], -2) ** 2 < floors[name].min()
            )
    if (correlated := variances.autoregression) and correlated.is_on_boundary.any():
        boundary.append(NAME)
        inside[parameters.shapes.spans[NAME]] = ~correlated.is_on_boundary[correlated.is_free]
    return replace(variances, matrices=matrices), boundary, inside


def _conclude(
    parameters: Parameters,
    variances: Variances,
    floors: dict[str, Floats],
    derivatives: Derivatives,
    converged: bool,
    iterations: int,
) -> Estimate:
    """Set eigenvalues at their floor to 0, and compute the other errors with those held."""
    variances, boundary, inside = _on_boundaries(parameters, variances, floors)
    information = derivatives.information[np.ix_(inside, inside)]
    scale = np.sqrt(information.diagonal().clip(1e-300))
    eigenvalues, axes = np.linalg.eigh(information / np.outer(scale, scale))
    is_flat, loadings = eigenvalues < UNIDENTIFIED, axes / scale[:, None]
    inverse = np.zeros((parameters.count,) * 2)
    inverse[np.ix_(inside, inside)] = (
        loadings[:, ~is_flat] / eigenvalues[~is_flat] @ loadings[:, ~is_flat].T
    )
    noise, unknown = inverse @ derivatives.noise @ inverse, ~inside
    unknown[inside] = (np.abs(axes[:, is_flat]) > 1e-3).any(axis=1)
    spans = parameters.shapes.spans | parameters.spans
    for name in variances.loadings:  # Other loadings give the same G, whose errors are still right.
        for span in spans[name], parameters.shapes.spans[name]:
            unknown[span] = ~inside[span]
    if confounded := [name for name, span in spans.items() if (unknown & inside)[span].any()]:
        warn(
            f"the data cannot tell apart the variances of {', '.join(confounded)}; "
            "drop a term or hold it fixed"
        )
    for matrix in (inverse, noise):
        matrix[unknown] = matrix[:, unknown] = np.nan
    return Estimate(variances, inverse, noise, tuple(boundary), converged, iterations)
