"""A Newton step that keeps every covariance matrix positive semidefinite."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.jit import inline, kernel

BARRIERS = 1.0, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10  # The last stays 1e-10 standard errors inside.
RIDGE = 1e-14  # Relative. It keeps rounding from moving a parameter that the data do not decide.
MAX_APPROACH = 0.8  # The share of the way to the cone's edge that one move may go.


class Constraint(NamedTuple):
    """slack + sum(step[span] * directions) must stay positive definite."""

    slack: Floats
    directions: Floats
    span: slice


def best_step(score: Floats, information: Floats, constraints: list[Constraint]) -> Floats:
    """Maximise score . step - step' information step / 2, by a barrier method if constraints bind.

    The cone is curved at a correlation of 1, where halving a plain Newton step would stall.
    """
    with suppress(np.linalg.LinAlgError):  # Most fits never bind, and so never compile the kernel.
        return _unconstrained_step(score, information, constraints)
    width = max(len(constraint.slack) for constraint in constraints)
    slacks = np.zeros((len(constraints), width, width))
    directions, owners = np.zeros((len(score), width, width)), np.empty(len(score), np.int64)
    sizes = np.array([len(constraint.slack) for constraint in constraints])
    for number, (slack, of_constraint, span) in enumerate(constraints):
        k = len(slack)
        slacks[number, :k, :k], directions[span, :k, :k], owners[span] = (
            slack,
            of_constraint,
            number,
        )
    step, dense = np.zeros(len(score)), np.ascontiguousarray
    _maximize(dense(score), dense(information), _Cone(slacks, sizes, directions, owners), step)
    return step


def _unconstrained_step(
    score: Floats, information: Floats, constraints: list[Constraint]
) -> Floats:
    """Newton's step. It raises LinAlgError if that has no maximum, or leaves the cone."""
    root = np.linalg.cholesky(information + np.diag(RIDGE * information.diagonal()))
    step = cho_solve((root, True), score, check_finite=False)
    for slack, directions, span in constraints:
        np.linalg.cholesky(slack + (directions.T @ step[span]).T)
    return step


class _Cone(NamedTuple):
    """The constraints in arrays of one width. Each parameter moves the slack of its owner."""

    slacks: Floats
    sizes: Integers
    directions: Floats
    owners: Integers


@kernel
def _maximize(score: Floats, information: Floats, cone: _Cone, step: Floats) -> None:
    count = len(score)
    roots, whitened = np.empty(cone.slacks.shape), np.zeros(cone.directions.shape)
    gradient, move, curvature = np.empty(count), np.empty(count), np.empty((count, count))
    for doubling in range(60):  # Rounding may have left a matrix just outside.
        if _factorise_slacks(cone, step, step, 0.0, roots):
            break
        for owner, k in enumerate(cone.sizes):
            for a in range(k):
                cone.slacks[owner, a, a] += abs(cone.slacks[owner, a, a]) * 2.0 ** (doubling - 52)
    for attempt in range(len(BARRIERS) + 1):
        barrier = BARRIERS[attempt - 1] if attempt else 0.0  # The plain step is tried first.
        for _ in range(100):
            _factorise_slacks(cone, step, step, 0.0, roots)
            _whiten(cone, roots, whitened)
            for p in range(count):
                gradient[p], k = score[p], cone.sizes[cone.owners[p]]
                for a in range(k):
                    gradient[p] += barrier * whitened[p, a, a]
                for q in range(count):
                    gradient[p] -= information[p, q] * step[q]
                    curvature[p, q] = information[p, q]
                    for a in range(k if cone.owners[p] == cone.owners[q] else 0):
                        for b in range(k):
                            curvature[p, q] += barrier * whitened[p, a, b] * whitened[q, a, b]
                curvature[p, p] *= 1 + RIDGE
            gain = _solve(curvature, gradient, move)
            share, margin = 1.0, 1 / MAX_APPROACH if attempt else 1.0
            while share and not _factorise_slacks(cone, step, move, share * margin, roots):
                share *= 0.7 if attempt and share > 1e-30 else 0.0
            for p in range(count):
                step[p] += share * move[p]
            if share == 1 and not attempt:
                return
            if gain < 1e-3 * barrier or share == 0:
                break


@inline
def _cholesky(matrix: Floats, size: int) -> bool:
    """Factorise in place, and tell whether it is definite. A lost pivot is replaced."""
    is_definite = True
    for j in range(size):
        diagonal = abs(matrix[j, j])
        for i in range(j, size):
            for c in range(j):
                matrix[i, j] -= matrix[i, c] * matrix[j, c]
            if i == j:
                is_definite &= matrix[j, j] > 0
                matrix[j, j] = math.sqrt(matrix[j, j] if matrix[j, j] > 0 else diagonal)
            else:
                matrix[i, j] /= matrix[j, j]
    return is_definite


@inline
def _factorise_slacks(cone: _Cone, step: Floats, move: Floats, share: float, roots: Floats) -> bool:
    """The slacks' factors at step + share * move, and whether that is inside the cone."""
    is_inside = True
    for owner, k in enumerate(cone.sizes):
        for a in range(k):
            for b in range(a + 1):
                total = cone.slacks[owner, a, b]
                for p in range(len(step)):
                    if cone.owners[p] == owner:
                        total += (step[p] + share * move[p]) * cone.directions[p, a, b]
                roots[owner, a, b] = total
        is_inside &= _cholesky(roots[owner], k)
    return is_inside


@inline
def _whiten(cone: _Cone, roots: Floats, whitened: Floats) -> None:
    """inverse(L) D inverse(L') for each direction D, where L is the root of its slack."""
    for p, owner in enumerate(cone.owners):
        k = cone.sizes[owner]
        for a in range(k):
            for b in range(k):
                total = cone.directions[p, a, b]
                for c in range(a):
                    total -= roots[owner, a, c] * whitened[p, c, b]
                whitened[p, a, b] = total / roots[owner, a, a]
        for a in range(k):
            for b in range(k):
                for c in range(b):
                    whitened[p, a, b] -= roots[owner, b, c] * whitened[p, a, c]
                whitened[p, a, b] /= roots[owner, b, b]


@inline
def _solve(matrix: Floats, rhs: Floats, x: Floats) -> float:
    """Solve for x, and return rhs . x. The matrix is overwritten."""
    size, product = len(rhs), 0.0
    _cholesky(matrix, size)
    for i in range(size):
        x[i] = rhs[i]
        for j in range(i):
            x[i] -= matrix[i, j] * x[j]
        x[i] /= matrix[i, i]
        product += x[i] * x[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            x[i] -= matrix[j, i] * x[j]
        x[i] /= matrix[i, i]
    return product
