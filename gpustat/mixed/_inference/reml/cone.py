"""A Newton step that keeps every covariance matrix positive semidefinite."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats

BARRIERS = 10.0 ** -np.arange(0, 11, 2)  # The last leaves a matrix 1e-10 standard errors inside.


class Constraint(NamedTuple):
    """slack + sum(step[span] * directions) must stay positive definite."""

    slack: Floats
    directions: Floats
    span: slice

    def change(self, step: Floats) -> Floats:
        return np.tensordot(step[self.span], self.directions, 1)


def best_step(score: Floats, information: Floats, constraints: list[Constraint]) -> Floats:
    """Maximise score . step - step' information step / 2, by a barrier method if constraints bind.

    The cone is curved at a correlation of 1, where halving a plain Newton step would stall.
    """
    step = _solve(information, score)
    if all(
        np.linalg.eigvalsh(constraint.slack + constraint.change(step))[0] > 0
        for constraint in constraints
    ):
        return step
    step = np.zeros(len(score))
    for barrier in BARRIERS:
        for _ in range(100):
            gradient, curvature, whitened = score - information @ step, information.copy(), []
            for constraint in constraints:
                eigenvalues, axes = np.linalg.eigh(constraint.slack + constraint.change(step))
                root = axes / np.sqrt(eigenvalues.clip(1e-16 * eigenvalues[-1]))
                whitened.append(directions := root.T @ constraint.directions @ root)
                gradient[constraint.span] += barrier * np.trace(directions, axis1=1, axis2=2)
                curvature[constraint.span, constraint.span] += barrier * np.einsum(
                    "pab,qab->pq", directions, directions
                )
            move = _solve(curvature, gradient)
            shrinking = max(
                -np.linalg.eigvalsh(np.tensordot(move[constraint.span], directions, 1))[0]
                for constraint, directions in zip(constraints, whitened, strict=True)
            )
            step += move / max(shrinking / 0.8, 1)
            if gradient @ move < 1e-3 * barrier:
                break
    return step


def _solve(matrix: Floats, rhs: Floats) -> Floats:
    scale = matrix.diagonal() ** -0.5
    return scale * np.linalg.solve(
        matrix * np.outer(scale, scale) + 1e-14 * np.eye(len(rhs)), scale * rhs
    )
