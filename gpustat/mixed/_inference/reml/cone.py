"""A Newton step that keeps every covariance matrix positive semidefinite."""

from typing import NamedTuple

import numpy as np

from gpustat._backend.arrays import Floats

BARRIERS = 10.0 ** -np.arange(0, 11, 2)  # The last leaves a matrix 1e-10 standard errors inside.


class Room(NamedTuple):
    """slack + sum(step[places] * directions) must stay positive definite."""

    slack: Floats
    directions: Floats
    places: slice

    def change(self, step: Floats) -> Floats:
        return np.tensordot(step[self.places], self.directions, 1)


def best_step(score: Floats, information: Floats, rooms: list[Room]) -> Floats:
    """Maximise score . step - step' information step / 2, by a barrier method if the rooms bind.

    The cone is curved at a correlation of 1, where halving a plain Newton step would stall.
    """
    step = _solve(information, score)
    if all(np.linalg.eigvalsh(room.slack + room.change(step))[0] > 0 for room in rooms):
        return step
    step = np.zeros(len(score))
    for barrier in BARRIERS:
        for _ in range(100):
            slope, curvature, whitened = score - information @ step, information.copy(), []
            for room in rooms:
                spreads, axes = np.linalg.eigh(room.slack + room.change(step))
                root = axes / np.sqrt(spreads.clip(1e-16 * spreads[-1]))
                whitened.append(own := root.T @ room.directions @ root)
                slope[room.places] += barrier * np.trace(own, axis1=1, axis2=2)
                curvature[room.places, room.places] += barrier * np.einsum("pab,qab->pq", own, own)
            move = _solve(curvature, slope)
            shrinking = max(
                -np.linalg.eigvalsh(np.tensordot(move[room.places], own, 1))[0]
                for room, own in zip(rooms, whitened, strict=True)
            )
            step += move / max(shrinking / 0.8, 1)
            if slope @ move < 1e-3 * barrier:
                break
    return step


def _solve(matrix: Floats, side: Floats) -> Floats:
    scale = matrix.diagonal() ** -0.5
    return scale * np.linalg.solve(
        matrix * np.outer(scale, scale) + 1e-14 * np.eye(len(side)), scale * side
    )
