"""Heritability as a function of the variances, and of stacks of their draws."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat._errors import InputError
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._results.summaries import Matrices

# Names of columns that hold the records' sires, other ancestors, and males that may be sires.
_SIRE = r"sires?|father|vater|p[eè]re|padre|(male|pollen)parent"
_PARENT = (
    r"dams?|mother|mutter|m[eè]re|madre|(female|seed|grand)?parent|[pm]at|mgs"
    r"|(maternal)?grandsire"
)
_MALE = r"bull|ram|boar|buck|stallion|male|stier|toro|taureau"


class UnknownRole(InputError):
    """A term's ids may be of the recorded animals, or of their parents."""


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
    position = columns.index(column or columns[0])
    # The covariance of a sire's effect with a dam's adds nothing, as mates are unrelated.
    shared = {t.name: 0 if _mentions(t.spec.columns[0], _SIRE) else 0.5 for t in equations.terms}
    traits, count = range(equations.trait_count), len(equations.records)
    shares = [
        {t.name: _loadings(equations, t, trait, at) for t in equations.terms} for trait in traits
    ]
    if parent is None:
        parent = _is_parent(equations, term, columns[position])

    def function(matrices: Matrices) -> Floats:
        ratios = []
        for trait, loadings in zip(traits, shares, strict=True):
            parts = {name: rows @ matrices[name] @ rows.T for name, rows in loadings.items()}
            total = sum(
                shared[name] * part.sum(axis=(-2, -1)) + (1 - shared[name]) * part.trace(0, -2, -1)
                for name, part in parts.items()
            )
            total += sum(
                len(c.members) / count * matrices[c.name][..., trait, trait]
                for c in equations.classes
            )
            ratios.append(parts[term.name][..., position, position] / total)
        return np.stack(ratios, axis=-1) * (4 if parent else 1)

    return function


def _is_parent(equations: Equations, term: RandomTerm, column: str) -> bool:
    """Whether the column's animals stand in for their offspring, as in a sire model."""
    related = [other.spec.columns[0] for other in equations.terms if other.spec.relation]
    if not all(_mentions(name, f"{_SIRE}|{_PARENT}|{_MALE}") for name in related):
        return False  # Beside an animal's own genes, a parent's effect is maternal or paternal.
    frame = equations.records.frame
    if not term.spec.relation:  # Its levels are the sires in `sire`, and in `herd/sire` too.
        sires = [name for name in term.spec.columns if _mentions(name, _SIRE)]
        if not sires or len(term.levels) > frame[sires[0]].nunique():
            return False
        column = sires[0]
    if _is_named(column, _SIRE):
        return True
    if _is_named(column, _MALE) and frame[column].is_unique:
        return False
    raise UnknownRole(
        f"the heritability depends on what {column} is: pass parent=True if those animals pass "
        "the trait on to the recorded ones, as in a sire model, or parent=False if the effect is "
        "their own"
    )


def _is_named(column: str, names: str) -> bool:
    letters = re.sub(r"[\W\d_]", "", column.lower())
    return bool(
        re.fullmatch(f"(id)?({names})(id|no|nr|num|number|code|name|tag|key|reg)?", letters)
    )


def _mentions(column: str, names: str) -> bool:
    """Whether one of the names is the column's, or a word in it, as in sire_line or ServiceSire."""
    words = re.split(r"[\W\d_]|(?<=[a-z])(?=[A-Z])", column)
    return any(_is_named(word, names) for word in (column, *words))


def _loadings(equations: Equations, term: RandomTerm, trait: int, at: Any) -> Floats:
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
        name = "typical deviations", term.name
        loadings *= equations.resident.get(CPU, name, lambda: _typical_deviations(term))
    return loadings


def _typical_deviations(term: RandomTerm) -> Floats:
    """For each effect, the root of the relation's diagonal over the recorded levels, or 1."""
    levels, effects = np.divmod(term.incidence.indices, term.k)
    variances = np.ones(term.k)
    for effect in np.flatnonzero(np.bincount(effects)):
        variances[effect] = term.relation.typical_variance(levels[effects == effect])
    return np.sqrt(variances)
