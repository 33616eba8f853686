"""The mixed-model equations, times the residual variance, as B' diag(w) B x = b.

They are never assembled. B stacks three kinds of short row, and only w depends on the variances:

- each record's row of the design W, with the record's weight;
- the rows of each term's prior;
- the rows of Z'W for the absorbed term, with the negative weights -1 / (Z'Z + ratio).

The absorbed term is the largest whose own equations are diagonal, such as permanent environment.
Its unknowns leave the iteration, and follow from the others at the end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.mixed import _cpu, _cuda
from gpustat.mixed._fixed import FixedEffects
from gpustat.mixed._pcg import Outcome, Problem, solve
from gpustat.mixed._random import RandomTerm

MOST_ENTRIES = 2**31 - 1


class Solution(NamedTuple):
    fixed: Floats
    random: dict[str, Floats]
    outcome: Outcome


class Equations:
    def __init__(
        self, fixed: FixedEffects, terms: list[RandomTerm], y: Floats, weights: Floats
    ) -> None:
        self.fixed, self._record_weights = fixed, weights
        diagonal = [term for term in terms if not term.is_related and len(term.effects) == 1]
        self._absorbed = max(diagonal, key=lambda term: term.size, default=None)
        self._terms = [term for term in terms if term is not self._absorbed]
        ends = np.cumsum([len(fixed.labels), *(term.size for term in self._terms)]).tolist()
        self._unknowns = [slice(*span) for span in zip([0, *ends], ends, strict=False)]

        # Only what least squares leaves of y is iterated on, so its mean cannot affect the rest.
        self._least_squares = fixed.project(y, weights)
        residual = y - fixed.matrix @ self._least_squares
        self._scale = float(np.abs(residual).max()) or 1.0
        residual *= weights / self._scale

        design = sparse.hstack(
            [fixed.matrix.tocsr(), *(term.design for term in self._terms)], "csr"
        )
        incidence = self._absorbed.design if self._absorbed else sparse.csr_array((len(y), 0))
        weighted = (incidence.T @ sparse.diags_array(weights)).tocsr()
        self._coupling = weighted @ design
        self._absorbed_squares = (weighted @ incidence).diagonal()
        self._side, self._absorbed_side = design.T @ residual, incidence.T @ residual
        blocks = [sparse.csr_array((0, ends[0])), *(term.prior_rows() for term in self._terms)]
        others = [sparse.block_diag(blocks, "csr"), self._coupling]
        self._rows = sparse.vstack([design, *others], "csr")
        if max(self._rows.nnz, *self._rows.shape) > MOST_ENTRIES:
            raise InputError(
                f"the equations have {self._rows.nnz:,} entries; the limit is {MOST_ENTRIES:,}"
            )
        self._record_squares = design.power(2).T @ weights
        self._other_squares = sparse.vstack(others, "csr").power(2).T
        self._on_device: dict[Any, tuple[Any, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_device": {}}

    @property
    def entries(self) -> int:
        return self._rows.nnz

    def solve(
        self, ratios: dict[str, Floats], tol: float, max_iter: int, device: Device
    ) -> Solution:
        """`ratios` holds each term's covariance over the residual variance."""
        shrinkage = self._shrinkage(ratios)
        side = self._side - self._coupling.T @ (shrinkage * self._absorbed_side)
        x, outcome = solve(self._problem(ratios, device), device.put(side), tol, max_iter)
        x = to_host(x)
        fixed, *random = (self._scale * x[unknowns] for unknowns in self._unknowns)
        by_name = {term.name: values for term, values in zip(self._terms, random, strict=True)}
        if self._absorbed:
            leftover = self._absorbed_side - self._coupling @ x
            by_name[self._absorbed.name] = self._scale * shrinkage * leftover
        return Solution(self.fixed.uncentre(self._least_squares + fixed), by_name, outcome)

    def fixed_variances(self, ratios: dict[str, Floats], max_iter: int, device: Device) -> Floats:
        """Of the estimates, over the residual variance: one solve for each."""
        problem, variances = self._problem(ratios, device), np.full(len(self.fixed.labels), np.nan)
        for column in np.flatnonzero(~self.fixed.is_aliased).tolist():
            side = np.zeros(len(self._side))
            side[self._unknowns[0]] = self.fixed.contrast(column)
            # The error of a quadratic form is of second order in the residual.
            x, outcome = solve(problem, device.put(side), 1e-7, max_iter)
            if outcome.converged:
                variances[column] = (side * to_host(x)).sum()
        return variances

    def _shrinkage(self, ratios: dict[str, Floats]) -> Floats:
        ratio = ratios[self._absorbed.name].item() if self._absorbed else 0.0
        return ratio / (ratio * self._absorbed_squares + 1)

    def _problem(self, ratios: dict[str, Floats], device: Device) -> Problem:
        # A term without variance stays at 0 because the preconditioner leaves it out.
        absent = [not ratios[term.name].any() for term in self._terms]
        priors = [
            term.prior_weights(ratios[term.name] + is_absent)
            for term, is_absent in zip(self._terms, absent, strict=True)
        ]
        weights = np.concatenate([self._record_weights, *priors, -self._shrinkage(ratios)])
        diagonal = self._record_squares + self._other_squares @ weights[len(self._record_weights) :]
        jacobi = np.empty(len(diagonal))
        jacobi[self._unknowns[0]] = self.fixed.diagonal
        for unknowns, is_absent in zip(self._unknowns[1:], absent, strict=True):
            jacobi[unknowns] = 0 if is_absent else 1 / diagonal[unknowns]

        size = 40 * self.entries + 24 * len(weights) + 64 * len(jacobi)
        device.require(size, "the equations", "fit a smaller model")
        kernels: Any = _cuda if device.is_gpu else _cpu
        if (key := (device.is_gpu and device.xp, device.index)) not in self._on_device:
            self._on_device[key] = kernels.Rows(self._rows), self._fixed_correction(kernels, device)
        rows, correction = self._on_device[key]
        return Problem(
            rows.normal_product(weights), device.put(jacobi), correction, kernels, device
        )

    def _fixed_correction(self, kernels: Any, device: Device) -> Callable[[Array, Array], None]:
        """Adds what the inverse of X'WX has beyond its diagonal."""
        fixed, (count, dense) = self._unknowns[0], self.fixed.residuals.shape
        if dense == 0:
            return lambda residual, out: None
        narrow = kernels.multiplier(self.fixed.residuals.T.tocsr())
        middle = kernels.multiplier(sparse.csr_array(self.fixed.schur_inverse))
        widen = kernels.multiplier(self.fixed.residuals)

        def correct(residual: Array, out: Array) -> None:
            out[:count] += widen(middle(narrow(residual[fixed])))

        return correct
