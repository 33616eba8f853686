"""The equations solved by conjugate gradients, as B' diag(w) B x = b. They are never assembled.

B stacks three kinds of short row: the records', the priors', and with negative weights the rows
of Z' inverse(R) W for the absorbed term. This eliminates that term by its Schur complement, and
its unknowns are back-substituted afterwards. With implicit terms, the records' rows act on the
expanded unknowns and the priors' on the unknowns themselves, so B is in two parts.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import CPU, Device
from gpustat._errors import InputError
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.system import System
from gpustat.mixed._kernels.blocks import block_diagonal, gram_blocks, whiten
from gpustat.mixed._kernels.sparse.twins import KERNELS, StackedRows
from gpustat.mixed._solvers.pcg import Outcome, Problem, solve
from gpustat.mixed._solvers.preconditioner import preconditioner

WIDTH = 8  # Right-hand sides solved together: a cache line of each unknown.
MAX_ENTRIES = 2**31 - 1

Value = TypeVar("Value")


class _Rows(NamedTuple):
    """B's blocks and its form on the device."""

    records: sparse.csr_array
    priors: list[sparse.csr_array]
    coupling: sparse.csr_array
    on_device: list[StackedRows]


def iterates_on_host(equations: Equations) -> bool:
    """Single-step walks the pedigree on the host, so only its genotypes can stay on a GPU."""
    return any(term.relation.parents is not None for term in equations.implicit)


class Iterative:
    def __init__(self, system: System, device: Device) -> None:
        self.system, self._genotype_device, equations = system, device, system.equations
        self._device = device = CPU if iterates_on_host(equations) else device
        self._kernels = KERNELS.on(device)
        self._terms = [term for term in equations.in_order if term is not equations.absorbed]
        size = 120 * equations.design.nnz * equations.trait_count + 64 * WIDTH * equations.iterated
        device.require(size, "the equations", "fit a smaller model")

        absorbed = self._cached("absorbed", lambda: system.data_rows[:, equations.iterated :])
        triangles, self._shrinkage = self._absorbed_inverse(absorbed)
        self._whitener = block_diagonal(triangles) if triangles.shape[1] > 1 else None
        self._rows = rows = self._cached("rows", lambda: self._stack(absorbed))

        priors = [
            np.outer(t.relation.precisions, system.prior_weights(t)).ravel() for t in self._terms
        ]
        data = [(rows.records, system.weights), (rows.coupling, -self._shrinkage)]
        of_terms = dict(zip(self._terms, zip(rows.priors, priors, strict=True), strict=True))
        jacobi, correct = preconditioner(system, data, of_terms, device, self._genotype_device)
        multiply = self._multiplier(priors)
        self._problem = Problem(multiply, device.put(jacobi), correct, self._kernels, device)

    def solve(
        self, y: Floats, tol: float, max_iter: int, start: Floats | None = None
    ) -> tuple[Floats, list[Outcome]]:
        """The solution for each column of observations, and how each iteration ended.

        The solution is along the system's axes, but `start` is in terms of the effects.
        """
        start = None if start is None else self.system.effects(start, inverse=True)
        system, iterated = self.system, self.system.equations.iterated
        x, outcomes = np.empty((system.equations.size, y.shape[1])), []
        for first in range(0, y.shape[1], WIDTH):
            columns = slice(first, first + WIDTH)
            rhs = system.right_hand_sides(y[:, columns])
            absorbed = rhs[iterated:] if self._whitener is None else self._whitener @ rhs[iterated:]
            rhs = rhs[:iterated] - self._rows.coupling.T @ (self._shrinkage[:, None] * absorbed)
            rhs = system.equations.expanded(rhs, self._genotype_device, transposed=True)
            guess = (
                0 * rhs
                if start is None
                else start[:iterated, columns] * system.is_active[:iterated, None]
            )
            count = rhs.shape[1]
            padding = (0, 0), (0, 0 if count == 1 else WIDTH - count)
            solution = self._device.put(np.pad(guess, padding), np.float64)
            ends = solve(
                self._problem, self._device.put(np.pad(rhs, padding)), solution, tol, max_iter
            )
            outcomes += ends[:count]
            x[:iterated, columns] = solution = to_host(solution)[:, :count]
            if len(absorbed):
                solution = system.equations.expanded(solution, self._genotype_device)
                absorbed = self._shrinkage[:, None] * (absorbed - self._rows.coupling @ solution)
            x[iterated:, columns] = (
                absorbed if self._whitener is None else self._whitener.T @ absorbed
            )
        return x, outcomes

    def _cached(self, name: str, build: Callable[[], Value]) -> Value:
        """Later solvers share the rows, unless those depend on the variances."""
        if not self.system.has_fixed_rows:
            return build()
        return self.system.equations.resident.get(self._device, name, build)

    def _multiplier(self, priors: list[Floats]) -> Callable[[Array, Array], None]:
        equations, weights = self.system.equations, self.system.weights
        if not equations.implicit:
            (rows,) = self._rows.on_device
            return rows.normal_product(np.concatenate([weights, *priors, -self._shrinkage]))
        of_data, of_priors = self._rows.on_device
        by_data = of_data.normal_product(np.concatenate([weights, -self._shrinkage]))
        by_priors = of_priors.normal_product(np.concatenate(priors))

        def multiply(x: Array, out: Array) -> None:
            by_data(equations.expanded(x, self._genotype_device), out)
            gathered = equations.expanded(out, self._genotype_device, transposed=True)
            by_priors(x, out)
            out += gathered

        return multiply

    def _absorbed_inverse(self, design: sparse.csr_array) -> tuple[Floats, Floats]:
        """The inverse of the absorbed term's diagonal blocks, as triangles and weights."""
        if (term := self.system.equations.absorbed) is None:
            return np.empty((0, 1, 1)), np.empty(0)
        precisions = self.system.prior_weights(term)
        blocks = gram_blocks(
            [(design, self.system.weights)], slice(0, term.size), term.k
        ) + np.diag(precisions)
        triangles, weights = whiten(blocks * np.outer(precisions > 0, precisions > 0))
        return triangles, weights.ravel()

    def _stack(self, absorbed: sparse.csr_array) -> _Rows:
        system, iterated = self.system, self.system.equations.iterated
        records = system.data_rows[:, :iterated]
        coupling = (sparse.diags_array(system.weights, format="csr") @ absorbed).T.tocsr()
        coupling = (coupling if self._whitener is None else self._whitener @ coupling) @ records
        priors = [
            sparse.kron(term.relation.rows, sparse.eye_array(term.k), "csr")
            @ system.on_axes(term)[:, :iterated]
            for term in self._terms
        ]
        blocks = [records, *priors, coupling]
        if (entries := sum(max(block.nnz, block.shape[0]) for block in blocks)) > MAX_ENTRIES:
            raise InputError(
                f"the equations have {entries:,} entries; the limit is {MAX_ENTRIES:,}"
            )
        parts = [[records, coupling], priors] if system.equations.implicit else [blocks]
        return _Rows(records, priors, coupling, list(map(self._kernels.Rows, parts)))
