"""The parts of the records' covariance V: a Z (K (x) G) Z' for each term and residual class.

Observations are numbered record by record and then trait by trait, the missing ones included.
A component's unknowns go level by level and then effect by effect.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import CPU, Device
from gpustat._errors import InputError
from gpustat.mixed._design.formula import RandomSpec
from gpustat.mixed._design.ids import factorize
from gpustat.mixed._design.levels import (
    codes_in,
    group_levels,
    known_levels,
    refuse_other_spellings,
    respell_booleans,
)
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.records import Records
from gpustat.mixed._relations.animals import known_parents, related_levels
from gpustat.mixed._relations.relation import Relation
from gpustat.mixed._relations.repeated import within_environments

MAX_EFFECTS = 100  # The most that may share one covariance matrix.


@dataclass(eq=False)
class Component:
    """k effects for each level, with a k x k covariance G.

    Attributes:
        traits: The trait of each effect.
        basis: Gives the user's effects from those of `design`, whose covariates are orthonormal,
            so that their origin and units do not matter to the solvers.
    """

    name: str
    effects: pd.Index
    traits: Integers
    basis: Floats
    design: sparse.csr_array
    relation: Relation

    @property
    def k(self) -> int:
        return len(self.traits)

    @property
    def size(self) -> int:
        return self.design.shape[1]

    @property
    def on_levels(self) -> sparse.csr_array:
        """The design of each level's effects, where `design` is that of the unknowns."""
        return self.design

    def observe(self, unknowns: Floats, device: Device = CPU) -> Floats:
        """What columns of unknowns add to the observations."""
        effects = self.relation.expand(unknowns.reshape(len(self.relation), -1), device)
        return self.design @ effects.reshape(self.size, -1)

    def _whitened_sums(self, values: Floats, device: Device) -> Floats:
        sums = self.relation.gather(
            (self.design.T @ values).reshape(len(self.relation), -1), device
        )
        return self.relation.root_transposed(sums.reshape(-1, self.k, values.shape[1]))

    def quadratics(self, projected: Floats, device: Device) -> Floats:
        """For each column P y, the matrix Q with y' P dV P y = sum(dG * Q)."""
        sums = self._whitened_sums(projected, device)
        return np.einsum("las,lbs->sab", sums, sums)

    def predictions(self, projected: Floats, covariances: Floats, device: Device) -> Floats:
        """The unknowns for one column P y, in a column for each of several G."""
        related = self.relation.root(self._whitened_sums(projected, device)[:, :, 0])
        return np.einsum("la,dab->lbd", related, covariances).reshape(self.size, -1)

    def draw(self, noise: Floats, covariance: Floats) -> Floats:
        """Effects with this covariance, in columns, from noise of shape (levels, k, columns)."""
        mixed = np.einsum("ab,lbs->las", self.root(covariance), noise)
        return self.relation.root(mixed).reshape(self.size, -1)

    @staticmethod
    def root(covariance: Floats) -> Floats:
        """The symmetric square root. Unlike the eigenvectors, it varies smoothly."""
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(variances.clip(0)) @ axes.T


@dataclass(eq=False)
class Residual(Component):
    """One class of residuals. Its levels are the `members` among the records."""

    members: Integers


@dataclass(eq=False)
class RandomTerm(Component):
    """A random term of the formulas.

    Attributes:
        parts: For each trait that has the term, its number and the design of its effects.
        ids: For each of the term's columns, the values that the model knows.
    """

    spec: RandomSpec
    levels: pd.Index
    parts: list[tuple[int, Design]]
    incidence: sparse.csr_array
    ids: list[pd.Index]

    @property
    def on_levels(self) -> sparse.csr_array:
        return self.incidence

    def explicit(self, device: Device) -> "RandomTerm":
        is_implicit = self.relation.is_implicit
        return self.with_relation(self.relation.explicit(device)) if is_implicit else self

    def with_relation(self, relation: Relation) -> "RandomTerm":
        """The same levels, related in another way."""
        design = of_unknowns(self.incidence, relation, self.k)
        return replace(self, relation=relation, design=design)

    def by_level(self, unknowns: Floats, device: Device = CPU) -> Floats:
        """(levels, k, ...) in the user's effects, from unknowns along the first axis."""
        values = unknowns.reshape(len(self.relation), -1)
        if self.relation.expansion is not None:
            values = self.relation.expansion @ values
        values = self.relation.expand(values, device)[: len(self.levels)]
        values = values.reshape(len(values), self.k, *unknowns.shape[1:])
        return np.einsum("ab,lb...->la...", self.basis, values)

    def needed_columns(self, trait: int) -> list[str]:
        """Those that a record of the trait must have. A parent may be unknown."""
        if not (design := dict(self.parts).get(trait)):
            return []
        spec = self.spec
        ids = spec.columns[:1] if spec.relation else set(spec.columns) - set(spec.parents)
        return [*design.variables, *ids, *spec.within]

    def values(self, frame: pd.DataFrame, trait: int, effects: Floats) -> Floats:
        """What the levels' effects add to a trait in new data. A new level adds 0."""
        if trait in dict(self.parts):
            for column, known in zip(self.spec.columns, self.ids, strict=True):
                frame = respell_booleans(frame, column, known)
                refuse_other_spellings(frame, column, known)
        return self.record_values(frame, trait, effects)

    def record_values(self, frame: pd.DataFrame, trait: int, effects: Floats) -> Floats:
        """Like `values`, without the checks of spelling, which the fitted data do not need."""
        total = np.zeros(len(frame))
        if design := dict(self.parts).get(trait):
            pairs = product(
                codes_in(self.spec, frame, self.levels), design.matrix(frame).toarray().T
            )
            for (codes, covariate), by_level in zip(
                pairs, effects.T[self.traits == trait], strict=True
            ):
                total += covariate * np.append(by_level, 0)[codes]
        return total


def random_term(
    specs: dict[int, RandomSpec],
    records: Records,
    relations: Mapping[str, Any],
    related: list[RandomSpec],
) -> RandomTerm:
    """The term of one name, from its form in the formula of each trait that has it.

    The `related` terms tell which columns hold parents. An unknown parent has no effect.
    """
    spec, trait_count = next(iter(specs.values())), len(records.traits)
    rows = np.flatnonzero(records.observed[:, list(specs)].any(axis=1))
    frame = records.frame.iloc[rows] if len(rows) < len(records) else records.frame
    if spec.relation is None:
        is_known = np.ones(len(frame), bool)
        for column in spec.columns:
            if (has_parent := known_parents(frame, column, related, relations)) is not None:
                if not has_parent.any():
                    raise InputError(f"no record has a known {column}; drop the term {spec.name}")
                is_known &= has_parent
                spec = replace(spec, parents=(*spec.parents, column))
        codes, levels = known_levels(spec.columns, frame, is_known)
        relation = Relation.independent(np.ones(len(levels)))
    else:
        codes, levels, relation = related_levels(spec, frame, relations)
    known_ids = levels
    if spec.within:
        codes, levels, relation = within_environments(
            spec.within, frame, codes[0], levels, relation
        )

    parts, labels, traits, bases, entries = [], list[str](), list[int](), list[Floats](), []
    for trait, trait_spec in specs.items():
        parts.append((trait, design := Design(trait_spec.effects, records.missing)))
        covariates, basis = _orthonormal(
            design.matrix(records.of_trait(trait)).toarray(), trait_spec
        )
        seen = records.observed[rows, trait]
        for column, column_codes in zip(spec.columns, codes, strict=False):
            known, bases = column_codes[seen] >= 0, [*bases, basis]
            for label, values in zip(design.labels, covariates.T, strict=True):
                observations = rows[seen][known] * trait_count + trait
                entries.append((values[known], observations, column_codes[seen][known]))
                names = [records.traits[trait]] * (trait_count > 1) + [column] * (len(codes) > 1)
                labels.append(
                    ":".join(names if names and design.labels == ["Intercept"] else [*names, label])
                )
                traits.append(trait)

    k = len(labels)
    _refuse_many(k, f"effects in the term {spec.name}, over all traits")
    if len({trait_spec.factors for trait_spec in specs.values()}) > 1:
        raise InputError(f"{spec.name} must have one kind of covariance in all traits")
    if spec.factors and spec.factors >= k:
        raise InputError(f"{spec.name} has {k} effect(s), so it must have fewer factors than that")
    values, observations, _ = map(np.concatenate, zip(*entries, strict=True))
    unknowns = np.concatenate(
        [level_codes * k + effect for effect, (*_, level_codes) in enumerate(entries)]
    )
    matrix = incidence(values, observations, unknowns, (records.y.size, len(levels) * k))
    basis, design_matrix = linalg.block_diag(*bases), of_unknowns(matrix, relation, k)
    component = spec.name, pd.Index(labels), np.array(traits), basis, design_matrix, relation
    is_combined = len(codes) < len(spec.columns)
    ids = [factorize(frame[c], c)[1] if is_combined else known_ids for c in spec.columns]
    return RandomTerm(*component, spec, levels, parts, matrix, ids)


def of_unknowns(on_levels: sparse.csr_array, relation: Relation, k: int) -> sparse.csr_array:
    """The design of a term's unknowns; for an implicit relation, of what they expand to."""
    if relation.expansion is not None:
        return on_levels @ sparse.kron(relation.expansion, sparse.eye_array(k), "csr")
    entries = on_levels.data, on_levels.indices, on_levels.indptr
    return sparse.csr_array(entries, (on_levels.shape[0], len(relation) * k))


def residuals(records: Records, column: str | None) -> list[Residual]:
    """One class, or one for each value of the column."""
    codes: Integers = np.zeros(len(records), np.intp)
    names = ["residual"]
    if column is not None:
        (codes,), levels = group_levels((column,), records.frame)
        names = [f"residual[{level}]" for level in levels]
    count, classes = len(records.traits), []
    _refuse_many(count, "traits")
    for number, name in enumerate(names):
        members = np.flatnonzero(codes == number)
        recorded = np.flatnonzero(records.observed[members])
        observations = members[recorded // count] * count + recorded % count
        design = incidence(
            np.ones(len(recorded)), observations, recorded, (records.y.size, len(members) * count)
        )
        relation = Relation.independent(records.weights[members])
        effects = pd.Index(records.traits)
        classes.append(
            Residual(name, effects, np.arange(count), np.eye(count), design, relation, members)
        )
    return classes


def incidence(
    values: Floats, rows: Integers, columns: Integers, shape: tuple[int, int]
) -> sparse.csr_array:
    index = sparse.get_index_dtype(maxval=max(*shape, len(values)))
    return sparse.csr_array((values, (rows.astype(index), columns.astype(index))), shape)


def _refuse_many(count: int, what: str) -> None:
    if count > MAX_EFFECTS:
        raise InputError(f"there are {count:,} {what}, but the limit is {MAX_EFFECTS}")


def _orthonormal(covariates: Floats, spec: RandomSpec) -> tuple[Floats, Floats]:
    """Uncorrelated covariates of unit mean square, and the basis that makes them."""
    term = f"({spec.effects} | {spec.name})"
    if not covariates.any():
        raise InputError(f"the random term {term} has no effect")
    # Ones then stay exactly ones, and a diagonal covariance stays diagonal.
    if covariates.shape[1] == 1 or spec.factors is not None:
        if not (scales := np.sqrt(np.mean(covariates**2, axis=0))).all():
            raise InputError(f"an effect of {term} is 0 in every record; drop it")
        return covariates / scales, np.diag(1 / scales)
    upper = np.linalg.qr(covariates, "r") / np.sqrt(len(covariates))
    if (
        len(upper) < upper.shape[1]
        or (abs(upper.diagonal()) <= 1e-12 * abs(upper).max(axis=0)).any()
    ):
        raise InputError(f"the effects of {term} depend on each other; drop one")
    basis = np.linalg.inv(upper)
    return covariates @ basis, basis
