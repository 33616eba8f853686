"""Priors of covariance matrices."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.device import CPU
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.mixed._equations.components import Component
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances, in_order_of, read_variances


@dataclass(frozen=True)
class HalfT:
    """A half-t prior on each standard deviation of a covariance matrix, for `Model.gibbs`.

    Parameters
    ----------
    scale : float or array_like
        The scale in the trait's units, as one number or one for each effect. Slopes count as
        effects of uncorrelated covariates with a mean square of 1.
    df : float
        The degrees of freedom. At 2, each correlation has a uniform prior.

    References
    ----------
    Huang, A. and Wand, M. P. (2013). Simple marginally noninformative prior distributions for
    covariance matrices. Bayesian Analysis 8, 439-452.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> model.gibbs(500, 100, priors={"dam": mixed.HalfT(0.5)}, rng=1).priors["dam"]
    HalfT(0.5, df=2)
    """

    scale: ArrayLike
    df: float = 2

    def __repr__(self) -> str:
        return f"HalfT({_shown(self.scale)}, df={self.df:g})"


@dataclass(frozen=True)
class InverseWishart:
    """The conjugate prior of a covariance matrix, for `Model.gibbs`.

    It is worth `df` levels whose covariance is `scale`, which MCMCglmm calls nu and V. For one
    effect it is the scaled inverse chi-square.

    Parameters
    ----------
    scale : float or array_like
        A variance, or a positive definite k x k matrix for k effects.
    df : float
        The degrees of belief, which must exceed k - 1.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> model = mixed.Model("tarsus ~ sex + (1 | dam)", datasets.bluetits()[0])
    >>> model.gibbs(500, 100, priors={"dam": mixed.InverseWishart(0.2, 4)}, rng=1).priors["dam"]
    InverseWishart(0.2, df=4)
    """

    scale: ArrayLike
    df: float

    def __repr__(self) -> str:
        return f"InverseWishart({_shown(self.scale)}, df={self.df:g})"


def _shown(scale: Any) -> str:
    values = np.vectorize(lambda value: float(f"{value:.4g}"))(np.squeeze(scale))
    return str(values.tolist())


class Conjugate(NamedTuple):
    """Inverse Wishart with `df` and a matrix of `squares`, in the solvers' units.

    For a half-t there is none: it is a diagonal whose entries are gamma(1/2) at these `rates`.
    """

    df: float
    squares: Any = None
    rates: Any = None


def complete(
    equations: Equations, given: Any, free: list[Component], units: Variances
) -> tuple[dict[str, HalfT | InverseWishart], dict[str, Conjugate]]:
    """The prior of each `free` component: as the user would write it, and for the sampler."""
    given, names = {} if given is None else given, [component.name for component in free]
    if not isinstance(given, Mapping) or not {*map(_key, given)} <= {*map(_key, names)}:
        raise InputError(
            f"priors must be a dict whose keys are among the variances that are not held, {names}, "
            f"not {given!r}"
        )
    given = {_key(name): prior for name, prior in given.items()}
    priors, conjugates = dict[str, HalfT | InverseWishart](), dict[str, Conjugate]()
    for component in free:
        scales, argument = units.scales[component.traits], f"priors[{component.name!r}]"
        prior = priors[component.name] = given.get(
            _key(component.name), HalfT(scales / typical(equations, component) ** 0.5)
        )
        if not isinstance(prior, HalfT | InverseWishart):
            raise InputError(f"{argument} must be a mixed.HalfT or a mixed.InverseWishart")
        min_df = 0 if isinstance(prior, HalfT) else component.k - 1
        if not (isinstance(prior.df, numbers.Real) and min_df < float(prior.df) < np.inf):
            raise InputError(f"the df of {argument} must be above {min_df}, or it is not proper")
        if isinstance(prior, HalfT):
            scale = finite_array(
                in_order_of(component.effects, prior.scale, argument), argument
            ).ravel()
            if len(scale) not in (1, component.k) or scale.min() <= 0:
                raise InputError(
                    f"the scale of {argument} must be 1 or {component.k} number(s) above 0"
                )
            rates = (scales / scale) ** 2 / (2 * prior.df)
            conjugates[component.name] = Conjugate(prior.df + component.k - 1, rates=rates)
        else:
            matrix = read_variances(
                equations, {component.name: prior.scale}, "priors", partly=True
            )[component.name]
            matrix = units.to_solver_units(component, np.nan_to_num(matrix))
            if np.linalg.eigvalsh(matrix)[0] <= 1e-12 * matrix.trace():
                raise InputError(f"the scale of {argument} must be positive definite")
            conjugates[component.name] = Conjugate(prior.df, squares=prior.df * matrix)
    return priors, conjugates


def typical(equations: Equations, component: Component) -> float:
    """A level's variance for G = 1. Weights, or a user's matrix, can put it far from 1."""
    name = "typical variance", component.name
    return equations.resident.get(
        CPU, name, lambda: float(np.nanmean(component.relation.variances))
    )


def _key(name: Any) -> str:
    return str(name).replace(" ", "")
