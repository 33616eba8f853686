"""The mixed-model equations at given variances, as weighted rows. Both solvers start from here."""

from functools import cached_property

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Floats
from gpustat._backend.device import CPU, Device
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.variances import Variances
from gpustat.mixed._kernels.blocks import block_diagonal, whiten

NO_VARIANCE = 1e-13  # An eigenvalue of G below this share of the largest is rounding.
MIN_WITH_GROUPS = 1e-8  # Animals must stay unknowns, to pass their group's effect on.


class System:
    """C = W' inverse(R) W + the terms' priors, with all variances divided by the `unit`.

    A term's effects are rotated onto the axes (eigenvectors) of its G. There they are independent,
    and an axis without variance simply has no unknowns, so G needs no inverse.

    Args:
        random_only: Leave out the fixed effects, as the full likelihood does.
    """

    def __init__(
        self, equations: Equations, variances: Variances, random_only: bool = False
    ) -> None:
        self.equations, self.variances = equations, variances
        self.unit = variances.matrices[equations.classes[0].name][0, 0]
        self.is_active = equations.is_unknown & ~(equations.is_fixed & random_only)
        self.axes, self.eigenvalues = {}, {}
        for term in equations.terms:
            eigenvalues, self.axes[term.name] = np.linalg.eigh(
                variances.matrices[term.name] / self.unit
            )
            eigenvalues[eigenvalues <= NO_VARIANCE * eigenvalues[-1]] = 0
            if len(term.relation.groups):
                eigenvalues = eigenvalues.clip(MIN_WITH_GROUPS)
            self.eigenvalues[term.name] = eigenvalues
            self.is_active[equations.unknowns[term.name]].reshape(-1, term.k)[
                :, eigenvalues == 0
            ] = False

        records, traits = equations.records, equations.trait_count
        blocks = np.empty((len(records), traits, traits))
        for residual in equations.classes:
            blocks[residual.members if len(equations.classes) > 1 else ...] = (
                variances.matrices[residual.name] / self.unit
            )
        blocks *= records.observed[:, :, None] & records.observed[:, None, :]
        triangles, weights = whiten(blocks)
        # inverse(R) = F' diag(weights) F, where F is None for the identity.
        self.weights = (weights * records.weights[:, None]).ravel()
        self._whitener = block_diagonal(triangles) if traits > 1 else None
        self._rotation = (
            self._whole_rotation() if any(term.k > 1 for term in equations.terms) else None
        )

    @property
    def has_fixed_rows(self) -> bool:
        """Whether `data_rows` are the same at any variances, so that only the weights change."""
        return (
            self._whitener is None and self._rotation is None and len(self.equations.classes) == 1
        )

    @cached_property
    def data_rows(self) -> sparse.csr_array:
        """The rows that, with `weights`, give W' inverse(R) W."""
        design = self.equations.design
        design = design if self._rotation is None else design @ self._rotation
        return design if self._whitener is None else self._whitener @ design

    def whitened(self, values: Floats, transposed: bool = False) -> Floats:
        """F @ values, or F' @ values."""
        if self._whitener is None:
            return values
        return (self._whitener.T if transposed else self._whitener) @ values

    def on_axes(self, term: RandomTerm) -> sparse.csr_array:
        """The matrix that gives the term's levels along the eigenvectors of G, from all unknowns.

        Animals are stored that way already. Genetic groups are not, and are rotated here.
        """
        rotation = self._rotation_of(term, np.eye(term.k), self.axes[term.name].T)
        return rotation @ self._selection(term)

    def prior_weights(self, term: RandomTerm) -> Floats:
        """The precision along each axis; 0 for one without unknowns."""
        return 1 / np.where(self.eigenvalues[term.name] > 0, self.eigenvalues[term.name], np.inf)

    def effects(self, x: Floats, inverse: bool = False) -> Floats:
        """Rotate unknowns from the eigenvectors of G back to the effects, or the other way."""
        if self._rotation is None:
            return x
        return (self._rotation.T if inverse else self._rotation) @ x

    def right_hand_sides(self, y: Floats) -> Floats:
        """W' inverse(R) y, for y in columns. An implicit term's rows are still by level."""
        return (self.data_rows.T @ (self.weights[:, None] * self.whitened(y))) * self.is_active[
            :, None
        ]

    def projected(self, y: Floats, x: Floats, device: Device = CPU) -> Floats:
        """P y, given the solution x for y."""
        errors = self.whitened(y) - self.data_rows @ self.equations.expanded(x, device)
        errors *= (self.weights / self.unit)[:, None]
        return self.whitened(errors, transposed=True)

    def _selection(self, term: RandomTerm) -> sparse.csr_array:
        start = self.equations.unknowns[term.name].start
        return sparse.eye_array(term.size, self.equations.size, k=start, format="csr")

    def _whole_rotation(self) -> sparse.csr_array:
        terms = self.equations.in_order
        blocks = [self._rotation_of(term, self.axes[term.name], np.eye(term.k)) for term in terms]
        return sparse.block_diag(
            [sparse.eye_array(self.equations.fixed_size, format="csr"), *blocks], "csr"
        )

    @staticmethod
    def _rotation_of(term: RandomTerm, for_levels: Floats, for_groups: Floats) -> sparse.csr_array:
        blocks = np.tile(for_levels, (len(term.relation), 1, 1))
        blocks[term.relation.groups] = for_groups
        return block_diagonal(blocks)
