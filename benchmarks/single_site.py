"""A plain single-site Gibbs sampler for the dairy workload, compiled, as the peer.

It follows Wang, Rutledge and Gianola (1994), and keeps the residuals up to date as it goes.
"""

import numba
import numpy as np
from scipy import sparse

from benchmarks import equations


def _arrays(matrix):
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


@numba.njit(fastmath=True, error_model="numpy")
def _draw(design, precision, ratio, deviation, noise, values, errors):
    """One effect after another. `ratio` is the residual variance over the term's."""
    (starts, records, _), (link_starts, neighbours, links), diagonal = design, *precision
    for i in range(len(values)):
        gradient = 0.0
        for k in range(link_starts[i], link_starts[i + 1]):
            gradient -= links[k] * values[neighbours[k]]
        gradient *= ratio
        for k in range(starts[i], starts[i + 1]):
            gradient += errors[records[k]]
        variance = 1 / (starts[i + 1] - starts[i] + ratio * diagonal[i])
        step = gradient * variance + deviation * np.sqrt(variance) * noise[i]
        values[i] += step
        for k in range(starts[i], starts[i + 1]):
            errors[records[k]] -= step


class SingleSite:
    """Each variance starts at the herd's, which with `df` is also its inverse chi-square prior."""

    def __init__(self, herd, df, seed):
        self.rng, self.df = np.random.Generator(np.random.SFC64(seed)), df
        designs = [design.T.tocsr() for design in equations.designs(herd)]
        self.inverse = herd.pedigree.inverse()
        identity = sparse.eye_array(designs[1].shape[0], format="csr")
        flat = sparse.csr_array((designs[2].shape[0],) * 2)
        self.precisions = [(_arrays(q), q.diagonal()) for q in (self.inverse, identity, flat)]
        self.designs = list(map(_arrays, designs))
        self.prior = self.variances = np.array(list(herd.variances.values()))
        self.values = [np.zeros(design.shape[0]) for design in designs]
        y = herd.data["y"].to_numpy()
        self.values[2] = designs[2] @ y / designs[2].sum(axis=1)
        self.errors = y - designs[2].T @ self.values[2]

    def sweep(self, with_variances=True):
        """Returns the heritability."""
        genetic, permanent, residual = self.variances
        for design, precision, ratio, values in zip(
            self.designs,
            self.precisions,
            (residual / genetic, residual / permanent, 0.0),
            self.values,
            strict=True,
        ):
            noise = self.rng.standard_normal(len(values))
            _draw(design, precision, ratio, residual**0.5, noise, values, self.errors)
        if with_variances:
            animals, cows, errors = *self.values[:2], self.errors
            squares = [animals @ (self.inverse @ animals), cows @ cows, errors @ errors]
            counts = np.array([len(animals), len(cows), len(errors)])
            self.variances = (self.df * self.prior + squares) / self.rng.chisquare(self.df + counts)
        return self.variances[0] / self.variances.sum()
