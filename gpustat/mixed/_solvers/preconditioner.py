"""An approximate inverse of the equations: of each level's block of effects, and of each X'X."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats
from gpustat._backend.device import Device
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.system import System
from gpustat.mixed._kernels.blocks import block_diagonal, gram_blocks, whiten
from gpustat.mixed._kernels.sparse.twins import KERNELS, SparseKernels
from gpustat.mixed._solvers.incomplete_cholesky import pedigree_preconditioner

Weighted = tuple[sparse.csr_array, Floats]  # Rows B and weights w, which stand for B' diag(w) B.


def preconditioner(
    system: System,
    data: list[Weighted],
    priors: dict[RandomTerm, Weighted],
    device: Device,
    genotype_device: Device,
) -> tuple[Floats, Callable[[Array, Array], None]]:
    """The Jacobi diagonal, and a function that applies the rest of the preconditioner in place."""
    equations, kernels = system.equations, KERNELS.on(device)
    in_blocks = system.is_active.copy()
    for fixed, unknowns in zip(equations.fixed, equations.fixed_unknowns, strict=True):
        in_blocks[unknowns] &= fixed.diagonal > 0

    jacobi, additions, sweeps = np.zeros(equations.iterated), [], []
    for term in [None, *priors]:
        span = equations.unknowns[term.name] if term else slice(0, equations.fixed_size)
        k = term.k if term else equations.trait_count
        blocks, used = gram_blocks(data, span, k), in_blocks[span].reshape(-1, k)
        blocks = term.relation.information(blocks, genotype_device) if term else blocks
        if term and term.relation.parents is not None and not device.is_gpu:
            prior, jacobi[span] = (system.prior_weights(term), system.axes[term.name]), used.ravel()
            sweeps.append((span, pedigree_preconditioner(term.relation, blocks, *prior, used)))
            continue
        if term:
            blocks += gram_blocks([priors[term]], span, k)
        triangles, inverses = whiten(blocks * (used[:, :, None] & used[:, None, :]))
        if k == 1:
            jacobi[span] = inverses[:, 0]
        else:
            matrix = block_diagonal((triangles.mT * inverses[:, None, :]) @ triangles)
            additions.append((span, kernels.multiplier(matrix)))
    if any(fixed.residuals.shape[1] for fixed in equations.fixed):
        additions.append((slice(0, equations.fixed_size), _beyond_the_diagonal(system, kernels)))

    def complete(residual: Array, out: Array) -> None:
        for span, multiply in additions:
            out[span] += multiply(residual[span])
        for span, sweep in sweeps:
            sweep(out[span])

    return jacobi, complete


def _beyond_the_diagonal(system: System, kernels: SparseKernels) -> Callable[[Array], Array]:
    """What the inverse of each trait's X' inverse(R) X has beyond its diagonal."""
    equations, columns, inverses = system.equations, [], []
    identity = sparse.eye_array(equations.fixed_size, format="csc")
    by_trait = system.weights.reshape(-1, equations.trait_count).sum(axis=0)
    for fixed, unknowns, weight in zip(
        equations.fixed, equations.fixed_unknowns, by_trait, strict=True
    ):
        columns.append(identity[:, unknowns] @ fixed.residuals)
        inverses.append(sparse.csr_array(fixed.schur_inverse * fixed.weights.sum() / weight))
    outer = sparse.hstack(columns, "csr")
    narrow, widen = kernels.multiplier(outer.T.tocsr()), kernels.multiplier(outer)
    middle = kernels.multiplier(sparse.block_diag(inverses, "csr"))
    return lambda residual: widen(middle(narrow(residual)))
