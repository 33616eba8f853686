"""The dairy workload's equations, assembled for the peers."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg


def indicator(codes, levels):
    return sparse.csr_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), levels)
    )


def designs(herd):
    """For animals, permanent effects and herd-year-seasons."""
    cow, season = (np.unique(herd.data[name], return_inverse=True)[1] for name in ("id", "hys"))
    animals = indicator(herd.data["id"].to_numpy() - 1, len(herd.pedigree))
    return animals, indicator(cow, cow.max() + 1), indicator(season, season.max() + 1)


def single_trait(herd):
    genetic, permanent, residual = herd.variances.values()
    _, cows, seasons = parts = designs(herd)
    design, flat = sparse.hstack(parts, "csr"), sparse.csr_array((seasons.shape[1],) * 2)
    prior = [herd.pedigree.inverse() / genetic, sparse.eye_array(cows.shape[1]) / permanent, flat]
    return design.T @ design + residual * sparse.block_diag(prior), design.T @ herd.data[
        "y"
    ].to_numpy()


def several_traits(herd, y, variances):
    """y is (records, traits), with NaN. The unknowns go level by level, and then trait by trait."""
    genetic, permanent, residual = variances.values()
    _, cows, seasons = parts = designs(herd)
    seen, count = ~np.isnan(y), y.shape[1]
    both = seen[:, :, None] & seen[:, None, :]
    blocks = np.linalg.inv(np.where(both, residual, np.eye(count))) * both
    precision = sparse.bsr_array((blocks, np.arange(len(y)), np.arange(len(y) + 1))).tocsr()
    design = sparse.kron(sparse.hstack(parts), sparse.eye_array(count), "csr")
    prior = [
        sparse.kron(herd.pedigree.inverse(), np.linalg.inv(genetic)),
        sparse.kron(sparse.eye_array(cows.shape[1]), np.linalg.inv(permanent)),
        sparse.csr_array((seasons.shape[1] * count,) * 2),
    ]
    matrix = (design.T @ precision @ design + sparse.block_diag(prior)).tocsr()
    unseen = sparse.diags_array(1.0 * (matrix.diagonal() == 0))
    return matrix + unseen, design.T @ (precision @ np.nan_to_num(y).ravel())


def jacobi_cg(matrix, rhs):
    """A job that solves to 1e-8."""
    matrix = matrix.tocsr()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    jacobi = sparse.diags_array(1 / matrix.diagonal())
    return lambda: cg(matrix, rhs, rtol=1e-8, M=jacobi)[0]
