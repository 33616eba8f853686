"""Joins the elements of a scan over time. They are few, so the host does it for both devices.

Let a segment start from N(a, P), which exceeds its reference covariance by D, and let its element
be (b, C, A, J, h) as in `cpu.elements`. With G = inverse(I + J D),

    r = G (h - J a)      N = G J      L = A G'

are the score and information of its observations, and the transition across it. The next segment
starts from N(b + A (a + D r), C + L D A'). Going back, r gains L' r and N gains L' N L of the next.
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._backend.jit import inline, kernel


@kernel
def join(elements: Any, references: Floats, states: Floats, cumulants: Floats) -> None:
    """Fill `states` from their first row on, and `cumulants` if it has rows.

    The elements and references are (series, segments, rows, columns). `states` holds [P | a] and
    `cumulants` [N | r] at each segment's start and after the last, as (series, segments + 1, ...).
    """
    means, covs, loadings, equations = elements
    count, segments, m, _ = covs.shape
    crossings, excess, work = np.empty((segments, m, m)), np.empty((m, m)), np.empty((m, m + 1))
    system = np.empty((m, 3 * m + 1))  # [I + J D | J | h - J a | A'], and then [I | N | r | L'].
    for series in range(count):
        for s in range(segments):
            state, following = states[series, s], states[series, s + 1]
            loading, equation = loadings[series, s], equations[series, s]
            for i in range(m):
                for j in range(m):
                    excess[i, j] = state[i, j] - references[series, s, i, j]
            for i in range(m):
                for j in range(m):
                    system[i, j] = (i == j) + _dot(equation[i], excess[j], m)
                    system[i, m + j], system[i, 2 * m + 1 + j] = equation[i, j], loading[j, i]
                system[i, 2 * m] = equation[i, m] - _dot(equation[i], state[:, m], m)
            _solve(system)
            for i in range(m):
                work[i, m] = state[i, m] + _dot(excess[i], system[:, 2 * m], m)
                for j in range(m):
                    crossings[s, j, i] = system[i, 2 * m + 1 + j]
                    work[i, j] = _dot(loading[i], excess[j], m)
            for i in range(m):
                following[i, m] = means[series, s, 0, i] + _dot(loading[i], work[:, m], m)
                for j in range(i + 1):
                    entry = covs[series, s, i, j] + _dot(crossings[s, i], work[j], m)
                    following[i, j] = following[j, i] = entry
                for j in range(m + 1 if len(cumulants) else 0):
                    cumulants[series, s, i, j] = system[i, m + j]

        for s in range(segments - 1 if len(cumulants) else -1, -1, -1):
            cumulant, later, crossing = cumulants[series, s], cumulants[series, s + 1], crossings[s]
            for i in range(m):
                for j in range(m + 1):
                    work[i, j] = _dot(crossing[:, i], later[:, j], m)
            for i in range(m):
                cumulant[i, m] += work[i, m]
                for j in range(i + 1):
                    entry = cumulant[i, j] + _dot(work[i], crossing[:, j], m)
                    cumulant[i, j] = cumulant[j, i] = entry


@inline
def _dot(first: Floats, second: Floats, size: int) -> float:
    total = 0.0
    for k in range(size):
        total += first[k] * second[k]
    return total


@inline
def _solve(system: Floats) -> None:
    """Gauss-Jordan elimination with partial pivoting. The solutions replace the right sides."""
    size, width = system.shape
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            best = i if abs(system[i, k]) > abs(system[best, k]) else best
        scale = 1 / system[best, k]
        for j in range(k, width):
            system[best, j], system[k, j] = system[k, j], system[best, j] * scale
        for i in range(size):
            factor = system[i, k] * (i != k)
            for j in range(k, width):
                system[i, j] -= factor * system[k, j]
