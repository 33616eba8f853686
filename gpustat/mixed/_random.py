"""A random term: its levels, its design, and its prior as weighted rows."""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import finite_array
from gpustat._errors import InputError, warn
from gpustat.mixed._formula import RandomSpec
from gpustat.mixed._ids import as_text, factorize, known_animals, place_among
from gpustat.mixed._pedigree import Pedigree
from gpustat.mixed._records import Records


class RandomTerm:
    """k effects for each level, with covariance G (x) K. The unknowns go effect by effect.

    The solver sees orthonormal combinations of the effects' covariates, so that their origin and
    units do not matter to it. `_basis` leads back to the user's effects.
    """

    def __init__(self, spec: RandomSpec, records: Records, relations: Mapping[str, Any]) -> None:
        self.name, self.is_related = spec.name, spec.relation is not None
        if spec.relation is None:
            codes, self.levels = _groups(spec, records)
            self._contrasts = sparse.eye_array(len(self.levels), format="csr")
            self._precisions = np.ones(len(self.levels))
        else:
            pedigree = _relation(spec, relations)
            codes, self.levels = _animals(spec, records, pedigree)
            unlisted = len(self.levels) - len(pedigree)
            contrasts, precisions = pedigree._inverse_factors()
            self._contrasts = sparse.block_diag([contrasts, sparse.eye_array(unlisted)], "csr")
            self._precisions = np.append(precisions, np.ones(unlisted))

        matrix, labels, _ = records.design(spec.effects)
        covariates, basis = _orthonormal(matrix.toarray(), spec)
        self._basis = np.kron(np.eye(len(codes)), basis)
        if len(codes) > 1:
            labels = [c + f":{e}" * (len(labels) > 1) for c in spec.columns for e in labels]
        self.effects = pd.Index(labels)
        self._pairs = list(combinations_with_replacement(range(len(labels)), 2))
        self.size = len(labels) * len(self.levels)
        blocks = [
            _incidence(own, values, len(self.levels)) for own in codes for values in covariates.T
        ]
        self.design = sparse.hstack(blocks, "csr")

    def prior_rows(self) -> sparse.csr_array:
        """With inverse(K) = M' diag(w) M: M applied to each effect, and to the sum of each two."""
        sums = np.zeros((len(self._pairs), len(self.effects)))
        for row, pair in enumerate(self._pairs):
            sums[row, pair] = 1
        return sparse.kron(sparse.csr_array(sums), self._contrasts, "csr")

    def prior_weights(self, covariance: Floats) -> Floats:
        """Weights on `prior_rows` that give inverse(G (x) K), so the rows serve for any G.

        g_ij goes on the sum of effects i and j, and what that adds to g_ii is taken off effect i.
        """
        precision = self._basis.T @ np.linalg.inv(covariance) @ self._basis
        np.fill_diagonal(precision, 2 * precision.diagonal() - precision.sum(axis=1))
        return np.outer([precision[pair] for pair in self._pairs], self._precisions).ravel()

    def covariance(self, value: Any) -> Floats:
        """The user's variance or covariance matrix for this term, checked."""
        name, k = f"variances[{self.name!r}]", len(self.effects)
        if isinstance(value, pd.DataFrame) and set(value.index) == set(value) == set(self.effects):
            value = value.loc[self.effects, self.effects]
        matrix = finite_array(value, name)
        if k == 1 and matrix.size == 1 and matrix.item() >= 0:
            return matrix.reshape(1, 1).copy()
        if k == 1:
            raise InputError(f"{name} must be one number that is not negative, not {value!r}")
        if matrix.shape == (k, k) and (matrix.diagonal() > 0).all():
            scale = np.sqrt(matrix.diagonal())
            correlation = matrix / np.outer(scale, scale)
            if (
                np.allclose(correlation, correlation.T)
                and np.linalg.eigvalsh(correlation)[0] > 1e-10
            ):
                return (matrix + matrix.T) / 2
        raise InputError(
            f"{name} must be a positive definite {k} x {k} matrix for {list(self.effects)}"
        )

    def frame(self, solution: Floats) -> pd.DataFrame:
        by_effect = solution.reshape(len(self.effects), -1)
        return pd.DataFrame(
            np.einsum("ij,jl->li", self._basis, by_effect), self.levels, self.effects
        )


def _relation(spec: RandomSpec, relations: Mapping[str, Any]) -> Pedigree:
    relation = relations.get(str(spec.relation))
    if not isinstance(relation, Pedigree):
        raise InputError(f"the term {spec.name} needs relations={{{spec.relation!r}: a Pedigree}}")
    return relation


def _groups(spec: RandomSpec, records: Records) -> tuple[list[Integers], pd.Index]:
    """Each record's level, and the levels in sorted order."""
    codes, names = np.zeros(len(records), np.int64), None
    for column in spec.columns:
        own, distinct = factorize(records.column(column), column)
        records.refuse_rows(own < 0, f"{column} is missing")
        order = distinct.argsort()
        pairs, codes = np.unique(codes * len(order) + np.argsort(order)[own], return_inverse=True)
        last = as_text(distinct[order])[pairs % len(order)]
        names = last if names is None else names[pairs // len(order)] + ":" + last
    return [codes], pd.Index(names, name=":".join(spec.columns))


def _animals(
    spec: RandomSpec, records: Records, pedigree: Pedigree
) -> tuple[list[Integers], pd.Index]:
    """Each column's animals, -1 if unknown, and all the animals. Only the first must be known."""
    codes, animals = list[Integers](), pedigree._ids
    for column in spec.columns:
        own, animals = place_among(animals, *known_animals(records.column(column), column))
        if not codes:
            records.refuse_rows(own < 0, f"{column} is missing or unknown")
        if (unlisted := own >= len(pedigree)).any():
            example = repr(str(animals[own[unlisted.argmax()]]))
            if unlisted.sum() == (own >= 0).sum():
                raise InputError(
                    f"no id in {column} is in the pedigree: the data have ids like {example}, "
                    f"the pedigree like {pedigree.ids[-1]!r}; to keep leading zeros, read ids "
                    "as text"
                )
            warn(
                f"{unlisted.sum():,} record(s) have a {column} that is not in the pedigree, such "
                f"as {example}; those animals were added as unrelated founders"
            )
        codes.append(own)
    return codes, pedigree.ids.append(as_text(animals[len(pedigree) :])).rename(spec.columns[0])


def _orthonormal(covariates: Floats, spec: RandomSpec) -> tuple[Floats, Floats]:
    """Uncorrelated covariates of unit mean square, and the basis that makes them."""
    if covariates.shape[1] == 0:
        raise InputError(f"the random term ({spec.effects} | {spec.name}) has no effect")
    if covariates.shape[1] == 1:
        return covariates, np.eye(1)
    upper = np.linalg.qr(covariates, "r") / np.sqrt(len(covariates))
    if (
        len(upper) < upper.shape[1]
        or (abs(upper.diagonal()) <= 1e-12 * abs(upper).max(axis=0)).any()
    ):
        raise InputError(
            f"the effects of ({spec.effects} | {spec.name}) depend on each other; drop one"
        )
    basis = np.linalg.inv(upper)
    return covariates @ basis, basis


def _incidence(codes: Integers, values: Floats, levels: int) -> sparse.csr_array:
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    return sparse.csr_array(
        (values[rows], (rows, codes[rows].astype(np.int32))), (len(codes), levels)
    )
