"""Many traits of one design, each at its own variances, by the eigenvectors of its one term.

With the term's design B on those axes, B' W B = S is diagonal, and at the variance ratio r
inverse(V) is W - W B diag(r / (1 + r S)) B' W over the residual variance. So a marker is rotated
once, and each trait then costs a few columns of a matrix product (Lippert et al. 2011).
"""

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill
from gpustat._backend.device import Device
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.scores import CONFOUNDED, Scores, by_blocks
from gpustat.mixed._inference.many.choice import MAX_SPARSE_LEVELS, lanes_of
from gpustat.mixed._inference.many.reduction import Fixed, eigenvector_block
from gpustat.mixed._relations.centred import Markers
from gpustat.mixed._relations.single_step import Blended

MIN_COLUMNS_AT_ONCE = 4096


def serves(equations: Equations) -> bool:
    """Whether the model has one term of one effect, whose eigenvectors are within reach."""
    term = equations.terms[0]
    if len(equations.components) > 2 or term.k > 1 or isinstance(term.relation, Blended):
        return False
    levels = len(np.unique(term.on_levels.indices))
    return (
        bool(term.relation.dense_levels or levels <= MAX_SPARSE_LEVELS)
        and lanes_of(equations) is not None
    )


class Spectral:
    def __init__(self, equations: Equations, carriers: Carriers, device: Device) -> None:
        self._equations, self._carriers, self._device = equations, carriers, device
        self._mean_weight = equations.records.weights.mean()
        weights = self._weights = equations.records.weights[:, None] / self._mean_weight
        block = eigenvector_block(equations, equations.terms[0])
        assert block.rotation is not None
        assert block.eigenvalues is not None
        self._unit, self._eigenvalues = block.basis.item() ** 2, block.eigenvalues
        self._weighted = weights * (block.design @ block.rotation)
        self._rotation = carriers.collect(self._weighted)
        design = Fixed.of(equations, weights[:, 0]).design.toarray()
        self._fixed = np.linalg.qr(weights**0.5 * design)[0] / weights**0.5

    def test(self, y: Floats, genetic: Floats, residual: Floats, positions: Integers) -> Scores:
        """y has a row for each trait, and the variances are in the user's units."""
        markers, squares = self._carriers.markers(positions, self._device)
        effects, errors = np.empty((2, len(positions), len(y)))
        residual = residual / self._mean_weight
        step = -(-max(4 * markers.animals, MIN_COLUMNS_AT_ONCE) // (self._fixed.shape[1] + 1))
        for traits in (slice(first, first + step) for first in range(0, len(y), step)):
            ratios = genetic[traits] / self._unit / residual[traits]
            self._test(markers, y[traits], ratios, effects[:, traits], errors[:, traits])
        effects[squares == 0] = errors[squares == 0] = np.nan
        errors *= np.sqrt(residual)
        return Scores(effects, errors, np.empty((len(y), 0)))

    def _test(
        self, markers: Markers, y: Floats, ratios: Floats, effects: Floats, errors: Floats
    ) -> None:
        """The errors are for a residual variance of 1."""
        device, xp = self._device, self._device.xp
        shrinkage = ratios / (1 + np.outer(self._eigenvalues, ratios))
        columns = self._columns(y, shrinkage)
        limits = CONFOUNDED / (1 + self._eigenvalues.mean() * ratios)
        flat = columns.reshape(markers.animals, -1)
        weights, rotation, shrinkage, flat, limits = device.put_all(
            [self._carriers.collect(self._weights), self._rotation, shrinkage, flat, limits]
        )

        def work(rows: slice) -> None:
            block = markers.block(rows)
            sums, squares = (block @ flat).reshape(-1, *columns.shape[1:]), block**2 @ weights
            variances: Array = squares - (block @ rotation) ** 2 @ shrinkage
            variances -= (sums[:, :-1] ** 2).sum(axis=1)
            variances = xp.where(variances > squares * limits, variances, np.nan)
            fill(effects[rows], sums[:, -1] / variances)
            fill(errors[rows], variances**-0.5)

        by_blocks(work, markers, markers.animals + 2 * flat.shape[1], device)

    def _columns(self, y: Floats, shrinkage: Floats) -> Floats:
        """(animals, fixed effects + 1, traits): C and then P y, where P = inverse(V) - C C'."""
        fixed, weights, collect = self._fixed, self._weights, self._carriers.collect
        residuals = y.T - fixed @ (fixed.T @ (weights * y.T))
        of_fixed, of_y = self._weighted.T @ fixed, self._weighted.T @ residuals
        shrunk = of_fixed[:, :, None] * shrinkage[:, None]
        normal = np.eye(fixed.shape[1]) - np.tensordot(of_fixed, shrunk, (0, 0)).T
        roots = np.linalg.inv(np.linalg.cholesky(normal))
        whitened = collect(weights * fixed)[:, :, None] - np.tensordot(self._rotation, shrunk, 1)
        whitened = (whitened.transpose(2, 0, 1) @ roots.mT).transpose(1, 2, 0)
        estimates = np.einsum("tab,bt->at", roots, -of_fixed.T @ (shrinkage * of_y))
        projected = collect(weights * residuals) - self._rotation @ (shrinkage * of_y)
        projected -= np.einsum("iat,at->it", whitened, estimates)
        return np.concatenate([whitened, projected[:, None]], axis=1)
