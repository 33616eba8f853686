"""One trait's fixed effects, in a form on whose coding and units the solvers do not depend."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat.mixed._design.matrix import Design

MAX_DENSE = 3000  # Columns, besides the largest factor's, that are factorised together.
PANEL = 64  # Columns that one matrix product brings up to date.
SMALL = 50_000  # Entries of X, up to which dense arrays cost less than making sparse ones.
ALIASED = 1e-11  # A column is aliased if earlier ones explain all but this of its sum of squares.


class FixedEffects:
    """X with its covariates centred, and the inverse of X'WX as diagonal + B inverse(S) B'.

    The largest factor's block of X'WX is diagonal. S is the Schur complement of the other columns,
    and B is those columns less their regression on that factor. Further factors too wide for S get
    only a diagonal entry. An aliased column gets no entry at all, so its solution stays 0.
    """

    def __init__(self, design: Design, frame: pd.DataFrame, weights: Floats) -> None:
        self.design, self.weights = design, weights
        matrix = self.design.matrix(frame)
        self.labels = pd.Index(self.design.labels)
        factor, constant, dense = _arrange(matrix, self.design.terms)
        self._means = np.zeros(matrix.shape[1])
        if len(constant):
            covariates = dense[np.diff(matrix.indptr)[dense] == matrix.shape[0]]
            self._centre(matrix, np.setdiff1d(covariates, constant))
        self.matrix = matrix

        self._transposed, size = matrix.T, matrix.shape[1]
        columns = np.repeat(np.arange(size), np.diff(matrix.indptr))
        weighted = matrix.data * weights[matrix.indices]
        squares = np.bincount(columns, weighted * matrix.data, size).astype(float)
        self.diagonal = np.divide(1, squares, out=np.zeros(size), where=squares > 0)
        self.diagonal[dense] = 0
        in_factor = np.zeros(size)
        in_factor[factor] = self.diagonal[factor]
        products, residuals = _regress(matrix, weighted, dense, in_factor)
        schur = residuals.T @ products
        with blas_threads():
            is_independent, self.schur_inverse = invert_independent(
                schur if isinstance(schur, np.ndarray) else schur.toarray(), squares[dense]
            )
        self.residuals = sparse.csr_array(residuals[:, is_independent])
        self._residuals_transposed = self.residuals.T

        self.is_aliased = squares == 0
        self.is_aliased[dense[~is_independent]] = True
        self._in_projection = np.zeros(size, bool)
        self._in_projection[factor] = self._in_projection[dense] = True

    @cached_property
    def uncentring(self) -> sparse.csr_array:
        """Gives the coefficients of the user's columns from those of the centred ones."""
        size, centred = len(self._means), np.flatnonzero(self._means)
        constant_fit = self.project(np.ones((len(self.weights), 1)))[:, 0].round(9)
        constant, diagonal = np.flatnonzero(constant_fit), np.arange(size)
        shifts = -np.outer(constant_fit[constant], self._means[centred]).ravel()
        rows = np.append(diagonal, np.repeat(constant, len(centred)))
        columns = np.append(diagonal, np.tile(centred, len(constant)))
        return sparse.csr_array((np.append(np.ones(size), shifts), (rows, columns)), (size, size))

    def solve(self, rhs: Floats) -> Floats:
        """inverse(X'WX) @ rhs, over the columns for which that is known exactly."""
        rhs = rhs * self._in_projection[:, None]
        dense_part = self.residuals @ (self.schur_inverse @ (self._residuals_transposed @ rhs))
        return self.diagonal[:, None] * rhs + dense_part

    def project(self, y: Floats) -> Floats:
        """Least-squares coefficients for each column of y."""
        solution = np.zeros((self.matrix.shape[1], y.shape[1]))
        for _ in range(2):  # The second round recovers what forming X'WX lost.
            solution += self.solve(
                self._transposed @ (self.weights[:, None] * (y - self.matrix @ solution))
            )
        return solution

    def _centre(self, matrix: sparse.csc_array, columns: Integers) -> None:
        for column in columns:
            values = matrix.data[matrix.indptr[column] : matrix.indptr[column + 1]]
            self._means[column] = values.mean()
            values -= self._means[column]


def _regress(
    matrix: sparse.csc_array, weighted: Floats, dense: Integers, in_factor: Floats
) -> tuple[Any, Any]:
    """The `dense` columns of X'WX, and B. `weighted` has the entries of WX."""
    size = matrix.shape[1]
    of_weighted = sparse.csc_array((weighted, matrix.indices, matrix.indptr), matrix.shape)
    if size * max(matrix.shape) <= SMALL:
        products = matrix.T @ of_weighted.toarray()[:, dense]
        return products, np.eye(size)[:, dense] - in_factor[:, None] * products
    products = sparse.csr_array(matrix.T @ of_weighted[:, dense])
    selection = sparse.eye_array(size, format="csc")[:, dense]
    return products, sparse.csc_array(selection - sparse.diags_array(in_factor) @ products)


def _arrange(matrix: sparse.csc_array, terms: list[slice]) -> tuple[Integers, Integers, Integers]:
    """Three sets of columns: the largest factor's, a constant term's, and those to factorise.

    A constant term is one whose columns sum to 1 in every row.
    """
    factor = constant = slice(0, 0)

    def width(term: slice) -> int:
        return term.stop - term.start

    for term in filter(width, terms):
        entries = slice(matrix.indptr[term.start], matrix.indptr[term.stop])
        per_row = np.bincount(matrix.indices[entries], minlength=matrix.shape[0])
        if per_row.max() <= 1 and (matrix.data[entries] == 1).all():
            factor = max(factor, term, key=width)
            constant = term if per_row.all() and not width(constant) else constant
    others = [term for term in terms if term != factor]
    while sum(map(width, others)) > MAX_DENSE:
        others.remove(max(others, key=width))
    if constant not in (factor, *others):
        constant = slice(0, 0)
    others.sort(key=lambda term: term != constant)
    columns = np.arange(matrix.shape[1])
    return (
        columns[factor],
        columns[constant],
        np.concatenate([columns[:0], *(columns[t] for t in others)]),
    )


def invert_independent(schur: Floats, squares: Floats) -> tuple[np.ndarray, Floats]:
    """Which columns are independent of those before them, and the inverse of their block."""
    lower, is_independent = np.zeros_like(schur), np.zeros(len(schur), bool)
    for first in range(0, len(schur), PANEL):
        panel = slice(first, first + PANEL)
        remaining = schur[:, panel].copy()
        remaining[first:] -= lower[first:, :first] @ lower[panel, :first].T
        for j, column in enumerate(remaining.T, first):
            column = column[j:] - lower[j:, first:j] @ lower[j, first:j]
            is_independent[j] = column[0] > ALIASED * squares[j]
            if is_independent[j]:
                lower[j:, j] = column / np.sqrt(column[0])
    if not len(root := lower[np.ix_(is_independent, is_independent)]):
        return is_independent, root
    half = linalg.lapack.dpotri(root.T)[0]
    return is_independent, half + np.triu(half, 1).T
