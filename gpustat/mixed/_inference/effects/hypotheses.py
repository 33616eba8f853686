"""The hypotheses of an analysis of variance, by the rules of SAS (Goodnight 1980) and lmerTest.

They are built from a design with a column for every cell, and only then expressed in the model's
own effects. So they do not depend on its contrasts, or on which aliased effects it set to 0.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._errors import InputError
from gpustat.mixed._design.fixed import MAX_DENSE, FixedEffects, invert_independent
from gpustat.mixed._inference.effects.terms import Factors, Term

MIN_ABSORBED = 50  # Levels, from which a factor is eliminated by its diagonal block.


def hypotheses(
    fixed: FixedEffects, frame: pd.DataFrame, kind: int, max_rows: int
) -> Iterator[tuple[str, Floats | str | None]]:
    """Each term's name, and the independent contrasts of the centred effects that test it.

    Beyond `max_rows` effects there are no contrasts. A term that is tested after all others then
    comes with the formula of those, and any other term with None.
    """
    factors = Factors(fixed.design, frame)
    tested = [term for term in factors.terms if term.factors]
    # lmerTest tests a lone term as type 1. Only Satterthwaite's degrees of freedom can tell.
    kind = kind if len(tested) > 1 else 1
    squares = _LeastSquares(factors, fixed.matrix) if tested else None
    for term in tested:
        containing = [other for other in tested if factors.contains(other, term)]
        if kind == 1:
            before, after = factors.terms[: factors.terms.index(term)], []
        else:
            before = [other for other in factors.terms if other not in (term, *containing)]
            after = containing if kind == 3 else []
        assert squares
        widths = [len(squares.columns[other.name]) for other in (term, *after)]
        # One factor is absorbed. The other terms' columns go into a dense matrix.
        dense = sum(sorted(len(squares.columns[other.name]) for other in before)[:-1])
        if max(widths) > max_rows or dense + sum(widths) > 2 * MAX_DENSE:
            is_last = len(before) == len(factors.terms) - 1
            yield term.name, factors.formula(before) if is_last else None
        else:
            is_sequential = kind == 1 or (kind == 2 and bool(containing))
            yield term.name, squares.contrasts(before, term, after, is_sequential)


class _LeastSquares:
    """The cross-products of the uncoded design, with itself and with the model's."""

    def __init__(self, factors: Factors, model: sparse.csc_array) -> None:
        blocks = [factors.uncoded(term) for term in factors.terms]
        self.columns, self._is_diagonal, start = dict[str, Integers](), dict[str, bool](), 0
        for term, block in zip(factors.terms, blocks, strict=True):
            self.columns[term.name] = start + np.arange(block.shape[1])
            self._is_diagonal[term.name] = set(term.factors) <= factors.codes.keys()
            start += block.shape[1]
            coded = term.columns.stop - term.columns.start
            if len(term.factors) == 1 and coded < block.shape[1] - 1:
                raise InputError(
                    f"{term.name} has fewer contrasts than its levels allow, so it has no analysis "
                    "of variance; test its effects with contrast"
                )
        uncoded = sparse.hstack(blocks, "csc")
        self._gram, self._crossed = (sparse.csr_array(uncoded.T @ x) for x in (uncoded, model))

    def contrasts(
        self, before: list[Term], term: Term, after: list[Term], is_sequential: bool
    ) -> Floats:
        """What the term adds to those `before`, made orthogonal to what those `after` add to it.

        There is a row for each independent column of the term. It has a 1 for that column and 0
        for the others; or, if `is_sequential`, 0 for the earlier ones only.
        """
        diagonal = [self.columns[t.name] for t in before if self._is_diagonal[t.name]]
        wide = [columns for columns in diagonal if len(columns) >= MIN_ABSORBED]
        absorbed: Integers = max(wide, key=len, default=np.arange(0))
        columns = np.concatenate([self.columns[t.name] for t in (*before, term, *after)])
        columns = columns[~np.isin(columns, absorbed)]
        gram, squares = self._gram[columns], self._gram.diagonal()
        schur = gram[:, columns].toarray()
        if len(absorbed):
            regression = sparse.csr_array(gram[:, absorbed] / squares[absorbed])
            schur -= (regression @ gram[:, absorbed].T).toarray()
        is_independent, inverse = invert_independent(schur, squares[columns])
        kept = columns[is_independent]
        is_tested = np.isin(kept, self.columns[term.name])
        rows = inverse[is_tested]
        if is_sequential and len(rows):
            lower = np.linalg.cholesky(np.linalg.inv(rows[:, is_tested]))
            rows = (lower / lower.diagonal()).T @ rows
        if after and len(rows):
            later = inverse[np.isin(kept, np.concatenate([self.columns[t.name] for t in after]))]
            functions = schur[is_independent]  # Gives a row's coefficient on each uncoded column.
            rows -= np.linalg.lstsq((later @ functions).T, (rows @ functions).T)[0].T @ later
        contrasts = rows @ self._crossed[kept]
        if len(absorbed):
            contrasts -= rows @ regression[is_independent] @ self._crossed[absorbed]
        return contrasts


def is_estimable(fixed: FixedEffects, contrasts: sparse.csr_array) -> np.ndarray:
    """Whether each contrast of the centred effects is free of the choice of the aliased ones.

    It then is orthogonal to the changes of the effects that leave all fitted values alone.
    """
    if not fixed.is_aliased.any():
        return np.ones(contrasts.shape[0], bool)
    lengths = np.sqrt(fixed.matrix.power(2).sum(axis=0))
    units = 1 / np.where(lengths > 0, lengths, 1)
    changes = np.random.default_rng(0).normal(size=(len(units), 2))
    changes *= (fixed.is_aliased * units)[:, None]
    changes -= fixed.project(fixed.matrix @ changes)
    return abs(contrasts @ changes).max(axis=1) <= 1e-8 * (abs(contrasts) @ units)
