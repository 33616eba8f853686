"""Intervals for functions of the variances, by the profile likelihood or a parametric bootstrap."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.settings import config
from gpustat._core.checks import choice, fraction, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._inference.glmm import LaplaceSolution
from gpustat.mixed._inference.glmm.profile import LaplaceProfile
from gpustat.mixed._inference.reml.profile import Profile
from gpustat.mixed._results import summaries
from gpustat.mixed._results.simulation import simulated_responses
from gpustat.mixed._results.solved import Solved
from gpustat.mixed._results.summaries import Matrices
from gpustat.mixed._solvers.plan import factorising_device

Key = tuple[str, str, str]  # The kind of quantity, its term, and its effect or trait.


class Quantity(NamedTuple):
    """A function of the variances, or of stacks of them, with the `bounds` of its values.

    A correlation is `undefined` where one of those quantities, its two variances, is 0.
    """

    function: Callable[[Matrices], Floats]
    bounds: tuple[float, float]
    undefined: tuple[Key, ...] = ()


def quantities(fit: Solved) -> dict[Key, Quantity]:
    """Every variance, then every correlation, and then the heritabilities that need no options."""
    variances, others = {}, {}
    diagonal = {term.name for term in fit._equations.terms if term.spec.factors == 0}
    for term, frame in fit.variances.items():
        for i, j, label in summaries.entries(frame.index):
            if i == j:
                variances["variance", term, label] = Quantity(_entry(term, i, j), (0, np.inf))
            elif term not in diagonal:
                of = tuple(("variance", term, frame.index[effect]) for effect in (i, j))
                others["correlation", term, label] = Quantity(_entry(term, i, j), (-1, 1), of)
    for related in (term for term in fit._equations.terms if term.spec.relation):
        with suppress(InputError):
            others |= heritabilities(fit, related.name)
    return variances | others


def heritabilities(fit: Solved, term: str, **options: Any) -> dict[Key, Quantity]:
    function, selected = fit._heritability(term, **options), fit._equations.term(term)
    # All of the variance is a heritability of 1; or of 4, if the term is that of the sires.
    alone = {
        name: 1e12 * np.eye(len(m)) * (name == selected.name) for name, m in fit._matrices.items()
    }
    with np.errstate(invalid="ignore"):
        highest = np.fmax(np.where(function(alone) > 1.5, 4, 1), function(fit._matrices))

    def of_trait(trait: int) -> Quantity:
        return Quantity(lambda matrices: function(matrices)[..., trait], (0, highest[trait]))

    traits = enumerate(fit._equations.records.traits)
    return {("heritability", selected.name, name): of_trait(trait) for trait, name in traits}


def table(
    fit: Solved,
    wanted: dict[Key, Quantity],
    method: str,
    level: float,
    n_resamples: int,
    rng: Any,
    device: str | None,
) -> pd.DataFrame:
    method, level = choice(method, "method", ("profile", "bootstrap")), fraction(level, "level")
    if not (fit._sampling.changes and (fit._link.is_linear or fit.method == "ML")):
        raise InputError("intervals need a fit whose variances were estimated by REML or ML")
    # A quantity is constant if it has no derivative, even away from any boundary.
    inside = {name: matrix + np.eye(len(matrix)) for name, matrix in fit._matrices.items()}
    free = {
        key: quantity
        for key, quantity in wanted.items()
        if any(
            quantity.function(inside | {name: inside[name] + 1e-30j * change}).imag
            for name, change in fit._sampling.changes
        )
    }
    index = pd.MultiIndex.from_tuples(wanted, names=["quantity", "term", "effect"])
    estimates = [quantity.function(fit._matrices).item() for quantity in wanted.values()]
    frame = pd.DataFrame({"estimate": estimates}, index)
    if method == "profile":
        limits = _by_profile(fit, free, level, device)
    else:
        count = whole_number(n_resamples, "n_resamples", 8, 10**7)
        frame.attrs["seed"], key = seed_and_key(rng)
        limits = _by_bootstrap(fit, free, level, count, key, device)
    frame[["low", "high"]] = np.array([limits.get(key, [np.nan] * 2) for key in wanted], float)
    return frame


def _by_profile(
    fit: Solved, wanted: dict[Key, Quantity], level: float, device: str | None
) -> dict[Key, Any]:
    if fit.method == "stochastic REML" or not fit._solution.factor():
        raise InputError(
            "a profile needs a fit by exact REML or ML; use method='bootstrap', or the standard "
            "errors"
        )
    if fit._solution.variances.loadings:
        raise InputError("a factor-analytic covariance has no profile; use method='bootstrap'")
    limits, drop = dict[Key, Any](), ndtri((1 + level) / 2) ** 2 / 2
    with config(device=device), factorising_device(fit._equations) as chosen, blas_threads():
        solution, others = fit._solution, (fit._matrices, fit._held, chosen)
        profile = (
            LaplaceProfile(solution, *others)
            if isinstance(solution, LaplaceSolution)
            else Profile(solution, *others)
        )
        for key, (function, bounds, undefined) in wanted.items():
            if any(limits[other][0] == 0 for other in undefined if other in limits):
                limits[key] = bounds
            else:
                limits[key] = profile.limits(function, drop, bounds)
    if lacking := [" ".join(key) for key, ends in limits.items() if np.isnan(ends).any()]:
        warn(f"the profile gave no limit for the {', '.join(lacking)}", ConvergenceWarning)
    return limits


def _by_bootstrap(
    fit: Solved, wanted: dict[Key, Quantity], level: float, count: int, key: int, device: str | None
) -> dict[Key, Any]:
    from gpustat.mixed._results.fits import fit_many, refit_counts  # They import this file.

    y, method = simulated_responses(fit, count, key), "REML" if fit._solution.restricted else "ML"
    held = {name: matrix for name, matrix in fit._held.items() if not np.isnan(matrix).all()}
    if fit._link.is_linear:
        fits = fit_many(fit.formula, fit._equations, y, method, held, device)
    else:
        fits = refit_counts(fit, y, held, device)
    limits = {}
    for name, quantity in wanted.items():
        draws = quantity.function(fits.variances)
        if len(draws := draws[np.isfinite(draws)]):  # A variance of 0 leaves no correlation.
            ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], method="weibull")
            limits[name] = ends.clip(*quantity.bounds)
    return limits


def _entry(term: str, i: int, j: int) -> Callable[[Matrices], Floats]:
    """The function that gives a variance, or off the diagonal a correlation."""
    if i == j:
        return lambda matrices: matrices[term][..., i, i]
    return lambda matrices: summaries.correlations(matrices[term])[..., i, j]
