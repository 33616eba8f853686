"""A user's own covariance or precision matrix between levels."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.blas import blas_threads
from gpustat._backend.device import CPU
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.mixed._design.ids import as_ids, as_text, factorize
from gpustat.mixed._design.labelled import has_labels
from gpustat.mixed._kernels.cholesky import Factor, NotPositiveDefinite, analyse
from gpustat.mixed._relations.relation import Relation

RANK_TOLERANCE = 1e-9  # A level is redundant if the others explain all but this of its variance.
ROUNDING = 1e-6  # Allowed in symmetry and semidefiniteness, on the scale of correlations.
Matrix: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix


class UserMatrix:
    """A symmetric matrix whose rows are matched to the data by id."""

    _relation: Relation

    def _take(self, matrix: Any, ids: Any) -> Any:
        """Keep the ids, and return the matrix in their order."""
        if ids is None and not isinstance(matrix, pd.DataFrame):
            raise InputError(
                "give the ids of the matrix's rows, or a DataFrame that has them as labels"
            )
        if ids is None:
            ids = matrix.index if has_labels(matrix) else matrix.columns
        codes, self._ids = factorize(ids, "ids")
        if len(codes) == 0 or (codes != np.arange(len(codes))).any():
            raise InputError("the ids of the matrix must be distinct, and none may be missing")
        if np.shape(matrix) != (len(codes),) * 2:
            raise InputError(
                f"{len(codes)} ids need a square matrix of that size, not {np.shape(matrix)}"
            )
        if not isinstance(matrix, pd.DataFrame) or not (has_labels(matrix) or has_labels(matrix.T)):
            return matrix
        rows, columns = (_positions(axis, self.ids) for axis in matrix.axes)
        if rows is not None and columns is not None:
            return matrix.iloc[rows, columns]
        if not isinstance(matrix.index, pd.RangeIndex):
            raise InputError("the row and column labels of the matrix must both be its ids")
        # Where one side is only numbered, it is in the order of the other.
        order = columns if rows is None else rows
        return matrix if order is None else matrix.iloc[order, order]

    @property
    def ids(self) -> pd.Index:
        """The ids of the rows and columns, as text."""
        return as_text(self._ids).rename("id")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._ids):,} ids, rank {len(self._relation):,})"


def _positions(labels: pd.Index, ids: pd.Index) -> Integers | None:
    """Where each id is among the labels. None if they are not the ids."""
    texts = as_ids(labels, "labels")
    return (
        positions if texts.is_unique and (positions := texts.get_indexer(ids)).min() >= 0 else None
    )


class Covariance(UserMatrix):
    """A relation from your own dense covariance matrix, which suits up to a few thousand ids.

    Parameters
    ----------
    matrix : array_like or pandas.DataFrame
        A symmetric, positive semidefinite matrix. It may be singular.
    ids : array_like, optional
        The id of each row, by which it is matched to the data. A DataFrame needs none if its rows
        or its columns are labelled with them.

    Examples
    --------
    >>> from gpustat import mixed
    >>> kinship = mixed.Covariance([[1, 0.5], [0.5, 1]], ids=["dam", "calf"])
    >>> data = {"id": ["dam"], "y": [4]}
    >>> model = mixed.Model("y ~ 0 + (1 | K(id))", data, relations={"K": kinship})
    >>> model.blup({"K(id)": 1, "residual": 1}).random["K(id)"]["Intercept"].round(3).to_dict()
    {'dam': 2.0, 'calf': 1.0}
    """

    def __init__(self, matrix: Matrix, ids: ArrayLike | None = None) -> None:
        ordered = self._take(matrix, ids)
        CPU.require(100 * len(self._ids) ** 2, "this covariance matrix", "pass a sparse Precision")
        dense = finite_array(ordered.toarray() if sparse.issparse(ordered) else ordered, "matrix")
        self._relation = from_covariance(dense.copy())


class Precision(UserMatrix):
    """A relation from the inverse of your own covariance matrix, which is usually sparse.

    Parameters
    ----------
    matrix : array_like, sparse array or pandas.DataFrame
        A symmetric, positive definite matrix, with both of its triangles.
    ids : array_like, optional
        The id of each row, by which it is matched to the data. A DataFrame needs none if its rows
        or its columns are labelled with them.

    Examples
    --------
    >>> from gpustat import datasets, mixed
    >>> pedigree = datasets.bluetits()[1]
    >>> mixed.Precision(pedigree.inverse(), pedigree.ids)
    Precision(1,040 ids, rank 1,040)
    """

    def __init__(self, matrix: Matrix, ids: ArrayLike | None = None) -> None:
        ordered = self._take(matrix, ids)
        inverse = sparse.csr_array(
            ordered if sparse.issparse(ordered) else finite_array(ordered, "matrix")
        )
        finite_array(inverse.data, "the matrix's entries")
        if abs(inverse - inverse.T).max() > ROUNDING * abs(inverse).max():
            raise InputError("the precision matrix is not symmetric; give both of its triangles")
        self._relation = from_precision(sparse.csr_array((inverse + inverse.T) / 2))


def from_covariance(matrix: Floats) -> Relation:
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.abs(matrix).max() or 1))
    correlation = matrix / np.outer(scale, scale)
    with blas_threads():
        lower, order, rank, _ = linalg.lapack.dpstrf(correlation, tol=RANK_TOLERANCE, lower=True)
        lower, order = np.tril(lower)[:, :rank], order - 1
        if rank == 0 or np.abs(lower @ lower.T - correlation[order][:, order]).max() > ROUNDING:
            raise InputError(
                "the covariance matrix is not symmetric and positive semidefinite; if only "
                "rounding made it so, add a small constant to its diagonal"
            )
        lower *= scale[order, None]
        inverse = linalg.solve_triangular(lower[:rank], np.eye(rank), lower=True)
        expansion = sparse.vstack(
            [sparse.eye_array(rank), sparse.csr_array(lower[rank:] @ inverse)]
        )
        precision = inverse.T @ inverse
    return Relation(
        precisions=inverse.diagonal() ** 2,
        known_variances=matrix.diagonal(),
        contrasts=sparse.csr_array(inverse / inverse.diagonal()[:, None]),
        order=np.arange(rank),
        expansion=expansion.tocsr()[np.argsort(order)],
        known_precision=sparse.csr_array(precision),
        known_covariance=matrix,
    )


def from_precision(matrix: sparse.csr_array) -> Relation:
    symbolic = analyse(matrix, CPU.budget() / 100)
    if symbolic is None:
        raise InputError("the factor of this precision matrix would not fit the memory budget")
    try:
        factor = Factor(symbolic, matrix)
    except NotPositiveDefinite:
        raise InputError("the precision matrix is not positive definite") from None
    lower, positions = factor.triangle()
    upper, levels = lower.T.tocsr()[positions], np.arange(len(positions))
    return Relation(
        precisions=upper.diagonal() ** 2,
        known_variances=factor.selected_inverse().entries(levels, levels),
        contrasts=sparse.diags_array(1 / upper.diagonal(), format="csr") @ upper,
        order=np.argsort(-positions),
        known_precision=matrix,
    )
