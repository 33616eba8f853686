"""Which variances are free, where they start, and the likelihood's derivatives along them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component, RandomTerm, Residual
from gpustat.mixed._equations.equations import Equations, Response
from gpustat.mixed._equations.variances import Variances, autocorrelation_in, read_variances
from gpustat.mixed._inference.reml.shapes import Shapes


class Parameters:
    """The free `components`, each with the `directions` dG in which its parameters move it.

    Without a `response`, the variances are on the scale of a link function, and are not scaled.

    Attributes:
        held: For every component, the user's matrix with NaN in its free entries.
        shapes: Loadings and residual correlations, whose parameters follow those of the `spans`.
    """

    def __init__(
        self, equations: Equations, response: Response | None, fixed: Any, start: Any
    ) -> None:
        count = sum(map(parameter_count, equations.components))
        size = 32.0 * count * (count + equations.records.y.size + equations.size)
        CPU.require(size, f"the derivatives for {count:,} variances", "fit fewer traits or effects")
        units = Variances(trait_scales(equations, response) if response else np.ones(1), {})
        given = read_variances(equations, {} if fixed is None else fixed, "fixed", partly=True)
        guesses = read_variances(equations, {} if start is None else start, "start", partly=True)
        self.held, self.directions, matrices = {}, {}, {}
        for component in equations.components:
            blank = np.full((component.k,) * 2, np.nan)
            held = self.held[component.name] = given.get(component.name, blank).copy()
            share = np.bincount(component.traits)[component.traits] * (len(equations.terms) + 1)
            guess = units.to_user_units(component, np.diag(1 / share))
            if response and _has_sites(equations, component):
                guess *= _mean_squares(component, units.standardise(response.residuals))
            if isinstance(
                component, Residual
            ):  # No record informs a pair that is never seen together.
                seen = equations.records.observed[component.members].astype(float)
                guess *= component.relation.precisions.mean()
                held[:] = np.where(np.isnan(held) & (seen.T @ seen == 0), guess, held)
            is_free = _free_entries(component, held)
            wished = guesses.get(component.name, blank)
            guess = np.where(np.isnan(wished), guess, wished + 1e-4 * guess)
            matrices[component.name] = _starting_matrix(component, units, held, guess)
            if is_free is not None and is_free.any():
                unit = np.eye(component.k)[is_free]
                self.directions[component.name] = unit[:, :, None] * unit[:, None]
            elif np.isnan(held).any():
                self.directions[component.name] = _free_directions(component, units, held)
        self.components = [c for c in equations.components if c.name in self.directions]
        ends = np.cumsum([0, *map(len, self.directions.values())]).tolist()
        self.spans = dict(zip(self.directions, starmap(slice, pairwise(ends)), strict=True))
        factored = [t for t in equations.terms if t.spec.factors and t.name in self.directions]
        y, correlations = response and response.residuals, map(autocorrelation_in, (fixed, start))
        guessed = Variances(units.scales, matrices)
        self.shapes = Shapes(equations, guessed, factored, y, correlations, ends[-1])
        self.start, self.count = self.shapes.start, ends[-1] + self.shapes.count

    def moved(self, variances: Variances, step: Floats) -> Variances:
        changes = {name: self.directions[name].T @ step[span] for name, span in self.spans.items()}
        matrices = {k: v + changes.get(k, 0) for k, v in variances.matrices.items()}
        return self.shapes.moved(variances, replace(variances, matrices=matrices), step)

    def along(self, matrices_of: Callable[[Component], Floats]) -> Floats:
        """sum(dG * matrix) / 2 for each parameter, along the last axis. They may be stacked."""
        parts = [
            np.einsum("...ab,dab->...d", matrices_of(c), self.directions[c.name])
            for c in self.components
        ]
        return np.concatenate(parts, axis=-1) / 2


def trait_scales(equations: Equations, response: Response) -> Floats:
    """Each trait's standard deviation about its least-squares fit."""
    records = equations.records
    freedom = records.observed.sum(axis=0) - equations.ranks
    squares = (response.residuals.reshape(records.y.shape) ** 2).sum(axis=0)
    random = np.zeros((equations.size - equations.fixed_size, response.least_squares.shape[1]))
    fitted = equations.design @ np.concatenate([response.least_squares, random])
    roundings = 1e-30 * (fitted.reshape(records.y.shape) ** 2).sum(axis=0)
    for trait, df, total, rounding in zip(records.traits, freedom, squares, roundings, strict=True):
        if df < 1 or total <= rounding:
            raise InputError(
                f"the fixed effects leave no variation in {trait}, so it has no variance"
            )
    return np.sqrt(squares / freedom)


def parameter_count(component: Component) -> int:
    """The free parameters of its G. A rotation of the factors changes nothing, and so is none."""
    k, factors = component.k, component.spec.factors if isinstance(component, RandomTerm) else None
    entries = k * (k + 1) // 2
    return (
        entries if factors is None else min(entries, k + k * factors - factors * (factors - 1) // 2)
    )


def _has_sites(equations: Equations, component: Component) -> bool:
    """Whether its variances are those of a trial series, whose sites may differ widely in scale."""
    is_diagonal = isinstance(component, RandomTerm) and component.spec.factors is not None
    is_series = equations.field or any(term.spec.factors is not None for term in equations.terms)
    is_site = isinstance(component, Residual) and is_series and len(equations.classes) > 1
    return equations.trait_count == 1 and bool(is_diagonal or is_site)


def _mean_squares(component: Component, y: Floats) -> Floats:
    """For each effect, that of the observations which have it."""
    weights = component.on_levels.power(2).T @ np.hstack([y**2, np.ones_like(y)])
    squares, counts = weights.reshape(-1, component.k, 2).sum(axis=0).T
    return np.where(squares > 1e-12 * counts, squares / counts, 1)


def _free_entries(component: Component, held: Floats) -> np.ndarray | None:
    """Which variances are free in a diagonal or factor-analytic G. A diagonal one is held so."""
    if not isinstance(component, RandomTerm) or component.spec.factors is None:
        return None
    if not component.spec.factors:
        held[np.isnan(held) & ~np.eye(component.k, dtype=bool)] = 0
    elif 0 < np.isnan(held).mean() < 1:
        raise InputError(f"hold all of the factor-analytic {component.name}, or none of it")
    return np.isnan(held.diagonal())


def _starting_matrix(component: Component, units: Variances, held: Floats, guess: Floats) -> Floats:
    """The guess with the held entries, and its free variances raised until it is definite."""
    is_free = np.isnan(held)
    if not is_free.any():
        return units.to_solver_units(component, held)
    for attempt in range(60):
        adjusted = guess * np.where(np.eye(component.k), 2.0**attempt, 2.0**-attempt)
        matrix = units.to_solver_units(component, np.where(is_free, adjusted, held))
        if np.linalg.eigvalsh(matrix)[0] > 1e-12 * matrix.trace():
            return matrix
    raise InputError(
        f"no positive definite matrix has the entries held for {component.name}; to hold an "
        "effect's variance at 0, leave it out of the formula"
    )


def _free_directions(component: Component, units: Variances, held: Floats) -> Floats:
    """An orthonormal basis for the changes that leave the held entries alone."""
    free = np.argwhere(np.tril(np.isnan(held)))
    directions = np.zeros((len(free), component.k, component.k))
    directions[np.arange(len(free)), *free.T] = directions[np.arange(len(free)), *free.T[::-1]] = 1
    if not np.isnan(held).all():
        directions = units.to_solver_units(component, directions)
    basis = np.linalg.qr(directions.reshape(len(free), -1).T)[0].T.reshape(directions.shape)
    return (basis + basis.mT) / 2
