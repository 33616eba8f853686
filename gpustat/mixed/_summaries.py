"""Heritabilities and correlations, also of stacks of draws, and errors by the delta method."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.mixed._components import RandomTerm
from gpustat.mixed._equations import Equations

Matrices = dict[str, Floats]

# Names of columns that hold the sires of the recorded animals, and that may hold a parent.
_SIRE = r"sires?|father|vater|p[eè]re|padre|(male|pollen)parent"
_PARENT = r"dams?|mother|mutter|m[eè]re|madre|(female|seed|grand)?parent|mgs|(maternal)?grandsire"
_MALE = r"bull|ram|boar|buck|stallion|male|stier|toro|taureau"


class UnknownRole(InputError):
    """A term's ids may be of the recorded animals, or of their parents."""


@dataclass(frozen=True)
class Uncertainty:
    """The change in the user's matrices for each parameter, and the parameters' covariance."""

    changes: list[tuple[str, Floats]]
    covariance: Floats

    def errors(self, function: Callable[[Matrices], Floats], at: Matrices) -> Floats:
        """Standard errors of a smooth function. A complex step gives its derivatives exactly."""
        shape, step = np.shape(function(at)), 1e-30
        slopes = [
            function(at | {name: at[name] + step * 1j * change}).imag / step
            for name, change in self.changes
        ]
        flat = np.reshape(slopes, (len(slopes), int(np.prod(shape))))
        variances = np.einsum("pi,pq,qi->i", flat, np.nan_to_num(self.covariance), flat)
        is_unknown = (flat[np.isnan(self.covariance.diagonal())] != 0).any(axis=0) | ~flat.any(
            axis=0
        )
        return np.where(is_unknown, np.nan, np.sqrt(variances.clip(0))).reshape(shape)


def entries(effects: pd.Index) -> list[tuple[int, int, str]]:
    """The row, column and label of each variance and covariance."""
    return [
        (i, j, effects[i] if i == j else f"{effects[j]}, {effects[i]}")
        for j in range(len(effects))
        for i in range(j, len(effects))
    ]


def correlations(matrix: Floats) -> Floats:
    scale = np.sqrt(matrix.diagonal(0, -2, -1))[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.eye(matrix.shape[-1]), 1, matrix / scale.mT / scale)


def heritability(
    equations: Equations, term: RandomTerm, at: Any, column: str | None, parent: bool | None
) -> Callable[[Matrices], Floats]:
    """The function that gives, for each trait, the genetic share of a record's variance.

    A direct-maternal covariance counts once (Willham 1972): an animal has half its dam's genes.
    A parent passes on half of its breeding value, and so a quarter of the genetic variance.
    """
    columns = term.spec.columns if term.spec.relation else term.spec.columns[:1]
    if column not in (None, *columns):
        raise InputError(f"column must be one of {list(columns)}, not {column!r}")
    place = columns.index(column or columns[0])
    # The covariance of a sire's effect with a dam's adds nothing, as mates are unrelated.
    shared = {t.name: 0 if _is_named(t.spec.columns[0], _SIRE) else 0.5 for t in equations.terms}
    traits, count = range(equations.trait_count), len(equations.records)
    shares = [{t.name: _loadings(t, trait, at) for t in equations.terms} for trait in traits]
    if parent is None:
        parent = _is_parent(equations, term, columns[place])

    def function(matrices: Matrices) -> Floats:
        ratios = []
        for trait, loadings in zip(traits, shares, strict=True):
            parts = {name: own @ matrices[name] @ own.T for name, own in loadings.items()}
            total = sum(
                shared[name] * part.sum(axis=(-2, -1)) + (1 - shared[name]) * part.trace(0, -2, -1)
                for name, part in parts.items()
            )
            total += sum(
                len(c.members) / count * matrices[c.name][..., trait, trait]
                for c in equations.classes
            )
            ratios.append(parts[term.name][..., place, place] / total)
        return np.stack(ratios, axis=-1) * (4 if parent else 1)

    return function


def _is_parent(equations: Equations, term: RandomTerm, column: str) -> bool:
    """Whether the column's animals stand in for their offspring, as in a sire model."""
    related = [other.spec.columns[0] for other in equations.terms if other.spec.relation]
    if not all(_is_named(name, f"{_SIRE}|{_PARENT}|{_MALE}") for name in related):
        return False  # Beside an animal's own genes, a parent's effect is maternal or paternal.
    if not term.spec.relation:
        return len(term.spec.columns) == 1 and _is_named(column, _SIRE)
    if _is_named(column, _SIRE):
        return True
    if _is_named(column, _MALE) and equations.records.frame[column].is_unique:
        return False
    raise UnknownRole(
        f"the heritability depends on what {column} is: pass parent=True if those animals pass "
        "the trait on to the recorded ones, as in a sire model, or parent=False if the effect is "
        "their own"
    )


def _is_named(column: str, names: str) -> bool:
    letters = re.sub(r"[\W_]", "", column.lower())
    return bool(re.fullmatch(f"(id)?({names})(id|no|nr|num|number|code|name|tag)?", letters))


def _loadings(term: RandomTerm, trait: int, at: Any) -> Floats:
    """A row for each of the term's columns of ids: a record's covariates on the effects.

    They are scaled by the diagonal of the relation, which is near 2 for inbred lines.
    """
    columns = len(term.spec.columns) if term.spec.relation else 1
    loadings = np.zeros((columns, term.k))
    if design := dict(term.parts).get(trait):
        if absent := [name for name in design.variables if name not in (at or {})]:
            raise InputError(
                f"the variance of {term.name} depends on {absent[0]}; "
                f"give at={{{absent[0]!r}: ...}}"
            )
        covariates = design.matrix(pd.DataFrame(dict(at or {}), [0])).toarray()
        loadings[:, term.traits == trait] = np.kron(np.eye(columns), covariates)
    if term.spec.relation:
        levels, effects = np.divmod(term.incidence.indices, term.k)
        is_recorded = np.bincount(effects, minlength=term.k) > 0
        for effect in np.flatnonzero(is_recorded & (term.traits == trait)):
            loadings[:, effect] *= np.sqrt(
                term.relation.typical_variance(levels[effects == effect])
            )
    return loadings
