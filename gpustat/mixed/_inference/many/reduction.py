"""A model of one trait, reduced to the cross-products that all its responses share."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations

NO_VARIANCE = 1e-12  # An eigenvalue of the relationships below this share of the largest.


class Block(NamedTuple):
    """A term's columns of Z, scaled so that a typical record has the term's variance once.

    Attributes:
        basis: Gives the user's effects from those of `design`.
        precision: inverse(K).
        log_determinant: Of the covariance K (x) I of all its effects.
        rotation: If not None, Z is design @ rotation, for which Z'WZ is diag(`eigenvalues`).
    """

    term: RandomTerm
    basis: Floats
    design: sparse.csr_array
    precision: sparse.csr_array
    log_determinant: float
    rotation: Floats | None = None
    eigenvalues: Floats | None = None

    @property
    def levels(self) -> int:
        return int(self.precision.shape[0])


def sparse_block(term: RandomTerm) -> Block:
    """A term as the equations have it, with the sparse inverse of its relation."""
    relation = term.relation
    scale = np.mean(relation.variances) ** -0.5
    log_determinant = -term.k * np.log(relation.precisions).sum()
    return Block(term, scale * term.basis, scale * term.design, relation.precision, log_determinant)


def eigenvector_block(equations: Equations, term: RandomTerm) -> Block:
    """A term of one effect, as independent effects along the eigenvectors of its relationships.

    With D = Z'WZ and sqrt(D) K sqrt(D) = V S V', the design Z inverse(sqrt(D)) V sqrt(S) gives the
    same covariance of the records, and its own cross-products are S. The weights have a mean of 1.
    """
    weights = equations.records.weights / equations.records.weights.mean()
    name, decompose = ("eigenvectors", term.name), partial(_along_eigenvectors, term, weights)
    return equations.resident.get(CPU, name, decompose)


def _along_eigenvectors(term: RandomTerm, weights: Floats) -> Block:
    squares = term.on_levels.power(2).T @ weights
    recorded = np.flatnonzero(squares)
    roots = np.sqrt(squares[recorded])
    related = term.relation.covariances(recorded, recorded, CPU)
    scale = np.mean(related.diagonal()) ** -0.5
    eigenvalues, axes = linalg.eigh(
        related * np.outer(scale * roots, scale * roots), overwrite_a=True, driver="evd"
    )
    has_variance = eigenvalues > NO_VARIANCE * eigenvalues[-1]
    eigenvalues = eigenvalues[has_variance]
    rotation = axes[:, has_variance] * np.sqrt(eigenvalues) / roots[:, None]
    design, identity = term.on_levels[:, recorded], sparse.eye_array(len(eigenvalues), format="csr")
    return Block(term, scale * term.basis, design, identity, 0.0, rotation, eigenvalues)


class Fixed(NamedTuple):
    """The columns of X that are not aliased, each of unit length under the weights.

    Attributes:
        contrasts: Gives the user's effects from the coefficients of `design`.
        lengths: What each column was divided by.
    """

    design: sparse.csr_array
    contrasts: Floats
    lengths: Floats

    @classmethod
    def of(cls, equations: Equations, weights: Floats) -> "Fixed":
        (effects,) = equations.fixed
        used = np.flatnonzero(~effects.is_aliased)
        design = sparse.csr_array(effects.matrix[:, used])
        lengths = np.sqrt(design.power(2).T @ weights)
        design.data /= lengths[design.indices]
        return cls(design, effects.uncentring[used][:, used].toarray() / lengths, lengths)


def cross_products(blocks: list[Block], fixed: Fixed, weights: Floats) -> sparse.coo_array:
    """[Z X]' W [Z X]. Only the first block may have a rotation."""
    design = sparse.hstack([*(block.design for block in blocks), fixed.design], "csr")
    gram = design.T.tocsr() @ (sparse.diags_array(weights, format="csr") @ design)
    if not blocks or blocks[0].rotation is None:
        return gram.tocoo()
    rotation, levels = blocks[0].rotation, len(blocks[0].rotation)
    beside = sparse.coo_array(gram[levels:, :levels] @ rotation)
    parts = [
        [sparse.diags_array(blocks[0].eigenvalues), beside.T],
        [beside, gram[levels:, levels:]],
    ]
    return sparse.block_array(parts, format="coo")
