"""The states at the cuts of a scan over time: their forms on the host, and their check.

The scan holds states as [P | a] and the smoother's cumulants as [N | r]. Kernels take `Moments`.
"""

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat.kalman._kernels.system import Moments
from gpustat.kalman._kernels.totals import OK, STATUS

# At a cut, the two results may differ by this share of the standard deviations, and by this share
# of the largest mean, which is what rounding does to both.
TOLERANCE, ROUNDING = 1e-11, 1e-14
MAX_SHRINKAGE = 1e4  # Of a diffuse state's variance after the head. The smoother loses its digits.
WELL_KNOWN = 0.1  # A state with this share of its sources' deviation has their rounding errors.


def _weights(state: Moments) -> tuple[Floats, Floats, Floats]:
    """The state's loadings on its equations' errors, and the equations' sides and variances."""
    equations, count = state.equations[:, 0], state.equations.shape[2]
    weights = state.loadings[:, 0] @ np.linalg.inv(equations[..., :count] + np.eye(count))
    return weights, equations[..., count, None], equations[..., -1, None]


def integrated(state: Moments) -> Floats:
    """[P | a] with the diffuse start integrated out."""
    weights, sides, error_var = _weights(state)
    cov = state.cov[:, 0] + weights @ (error_var * weights.mT)
    return np.concatenate([cov, state.mean[:, 0].mT + weights @ sides], axis=2)


def as_moments(joined: Floats, head: Moments) -> Moments:
    """From (series, segments, [matrix | vector]), with no loadings on the start."""
    (_, segments, m, _), rows = joined.shape, joined.reshape(-1, 1, *joined.shape[2:])
    loadings = np.zeros((len(rows), *head.loadings.shape[1:]))
    equations = np.repeat(head.equations, segments, axis=0)
    return Moments(rows[..., m:].mT.copy(), rows[..., :m].copy(), loadings, equations)


def given_start(state: Moments, cumulants: Floats) -> Moments | None:
    """The head's cumulants given its diffuse start, and the start's equations given all the data.

    `cumulants` are those after the head with the start integrated out. With W the weights and S
    the variances of the equations' errors, N becomes inverse(I - N W S W') N, and r likewise.
    """
    (weights, sides, error_var), m = _weights(state), state.cov.shape[3]
    scaled, identity = weights * np.sqrt(error_var).mT, np.eye(weights.shape[2])
    remaining = identity - scaled.mT @ cumulants[..., :m] @ scaled  # Of the errors' variance.
    if (np.linalg.eigvalsh(remaining) < 1 / MAX_SHRINKAGE).any():
        return None
    given = np.linalg.solve(np.eye(m) - cumulants[..., :m] @ scaled @ scaled.mT, cumulants)
    information, score = given[..., :m], given[..., m:] + given[..., :m] @ weights @ sides

    # The errors are no longer independent, and a triangular factor makes them so again.
    root = np.linalg.cholesky(np.linalg.inv(remaining)).mT
    pivots = root.diagonal(axis1=1, axis2=2)[..., None]
    units = np.sqrt(np.where(error_var > 0, error_var, 1))
    mixing = units / pivots * root / units.mT
    triangle = mixing @ (state.equations[:, 0, :, :-2] + identity)
    sides = mixing @ (sides + error_var * (weights.mT @ cumulants[..., m:]))
    equations = np.concatenate([np.triu(triangle, 1), sides, error_var / pivots**2], axis=2)
    arrays = score.mT, information, information @ state.loadings[:, 0], equations
    return Moments._make(np.ascontiguousarray(array[:, None]) for array in arrays)


class Cuts:
    """Compares what the kernels reached at each cut with the `states` that the scan has there."""

    def __init__(self, states: Floats, transition: Array) -> None:
        self.states, sd = states, np.sqrt(np.abs(states.diagonal(axis1=2, axis2=3)))
        # A state that is nearly known, as a lag of y may be, takes the unit of its sources.
        weights, floor = np.abs(to_host(transition[:, 0])), sd.min(axis=1)
        for _ in range(states.shape[2]):
            inherited = (weights * floor[:, None]).max(axis=2)
            floor = np.where(floor < WELL_KNOWN * inherited, inherited, floor)
        self.sd = sd = np.maximum(sd, floor[:, None])
        sizes = np.divide(np.abs(states[..., -1]), sd, out=np.zeros_like(sd), where=sd > 0)
        self.mean_tolerance = TOLERANCE + ROUNDING * sizes.max(axis=2, keepdims=True)

    def match_ends(self, ends: Moments, totals: Floats) -> bool:
        """Whether every segment ran without fault, and ended at the next one's start."""
        expected, sd = self.states[:, 1:], self.sd[:, 1:]
        mean_error, cov_error = self._errors(ends, expected)
        allowed = self.mean_tolerance[:, 1:] * sd + ROUNDING * np.abs(expected[..., -1])
        return bool(
            (totals[:, STATUS] == OK).all()
            and (mean_error <= allowed).all()
            and (cov_error <= TOLERANCE * sd[..., None] * sd[..., None, :]).all()
        )

    def match_cumulants(self, computed: Moments, cumulants: Floats) -> bool:
        """Whether every segment's backward pass ended with the cumulants at its start."""
        score_error, information_error = self._errors(computed, cumulants[:, :-1])
        sd = self.sd[:, :-1]
        return bool(
            (score_error * sd <= self.mean_tolerance[:, :-1]).all()
            and (information_error * sd[..., None] * sd[..., None, :] <= TOLERANCE).all()
        )

    @staticmethod
    def _errors(computed: Moments, expected: Floats) -> tuple[Floats, Floats]:
        vector, matrix = expected[..., -1], expected[..., :-1]
        return (
            np.abs(computed.mean.reshape(vector.shape) - vector),
            np.abs(computed.cov.reshape(matrix.shape) - matrix),
        )
