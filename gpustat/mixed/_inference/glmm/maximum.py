"""Where a search ended: its boundaries, and the Hessian from differences of the gradient."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpustat._backend.arrays import Floats
from gpustat.mixed._inference.glmm.laplace import Laplace, State
from gpustat.mixed._inference.glmm.search import Search, required

DIFFERENCE = 1e-5  # In standard errors.
MAX_DIFFERENCED = 200  # With more fixed effects, their block of the Hessian is the linear model's.
FLAT = 1e-4  # An eigenvalue of the Hessian, relative to the linear model's information.


class Maximum(NamedTuple):
    """`covariance` is that of the state's point. It is NaN for variances on a `boundary`.

    Attributes:
        is_identified: Whether the likelihood curves down in all directions.
    """

    state: State
    covariance: Floats
    boundary: tuple[str, ...]
    is_identified: bool


def conclude(search: Search) -> Maximum:
    """Set eigenvalues at their floor to 0, and find the covariance with those held."""
    likelihood, state, floors = search.likelihood, search.state, search.floors
    matrices, boundary, first = likelihood.matrices(state.point), [], len(likelihood.fixed)
    free, bending = [np.eye(first)], np.zeros((likelihood.count,) * 2)
    for name, (_, directions, span) in likelihood.cones.items():
        eigenvalues, axes = np.linalg.eigh(matrices[name])
        if not (is_zero := eigenvalues < 2 * floors[name]).any():
            free.append(np.eye(len(directions)))
            continue
        boundary.append(name)
        matrices[name] = axes * np.where(is_zero, 0, eigenvalues) @ axes.T
        # The matrix may still turn. That bends its path along the edge, against the gradient.
        null, others = axes[:, is_zero], axes[:, ~is_zero] / np.sqrt(eigenvalues[~is_zero])
        within, across = null.T @ directions @ null, null.T @ directions @ others
        free.append(linalg.null_space(within.reshape(len(directions), -1).T, 1e-9))
        gradient = np.tensordot(state.score[span], within, 1)
        bending[span, span] = -2 * np.einsum("pia,ij,qja->pq", across, gradient, across)
    basis = linalg.block_diag(*free)
    covariance, is_identified = _covariance(likelihood, state, basis, bending)
    for name, (_, _, span) in likelihood.cones.items():
        if name in boundary or not is_identified:
            covariance[span] = covariance[:, span] = np.nan
    if boundary:
        state = required(likelihood.at(state.point, state.eta, matrices))
    return Maximum(state, covariance, tuple(boundary), is_identified)


def _covariance(
    likelihood: Laplace, state: State, basis: Floats, bending: Floats
) -> tuple[Floats, bool]:
    """The inverse of the Hessian within the `basis`, and whether that Hessian is definite."""
    (information, moves), first = likelihood.linearised(state), len(likelihood.fixed)
    information = basis.T @ (information + bending) @ basis
    information[first:, first:] += np.diag(1e-7 * information.diagonal()[first:] + 1e-12)
    try:
        root = np.linalg.cholesky(information)
    except np.linalg.LinAlgError:
        return np.full(bending.shape, np.nan), False
    # Along these directions, which are one standard error long, the Hessian is near the identity.
    directions, hessian = np.linalg.solve(root, basis.T).T, np.eye(len(root))
    skipped = first if first > MAX_DIFFERENCED else 0
    for column in range(skipped, len(root)):
        step = DIFFERENCE * directions[:, column]
        with np.errstate(all="ignore"):  # The step may leave the cone.
            moved = likelihood.at(state.point + step, state.eta + moves @ step)
        if moved and np.isfinite(moved.score).all():
            change = state.score - moved.score + bending @ step
            hessian[:, column] = directions.T @ change / DIFFERENCE
    hessian[skipped:, :skipped] = hessian[:skipped, skipped:].T
    eigenvalues, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    if eigenvalues.min(initial=1) < FLAT:
        return directions[:, :first] @ directions[:, :first].T, False
    loadings = directions @ axes
    return loadings / eigenvalues @ loadings.T, True
