"""The equations solved by conjugate gradients, as B' diag(w) B x = b. They are never assembled.

B stacks three kinds of short row: the records', the priors', and with negative weights the rows
of Z' inverse(R) W for the absorbed term. Its unknowns leave the iteration, and follow from the
others at the end. The preconditioner inverts each level's block of effects, and each trait's X'X.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.device import Device
from gpustat._errors import InputError
from gpustat.mixed import _cpu, _cuda
from gpustat.mixed._blocks import block_diagonal, gram_blocks, whiten
from gpustat.mixed._pcg import Outcome, Problem, solve
from gpustat.mixed._system import System

WIDTH = 8  # Right-hand sides solved together: a cache line of each unknown.
MOST_ENTRIES = 2**31 - 1


class _Rows(NamedTuple):
    """B on the host and in the device's form, and the absorbed term's parts of it."""

    matrix: sparse.csr_array
    on_device: Any
    absorbed: sparse.csr_array
    coupling: sparse.csr_array


class Iterative:
    def __init__(self, system: System, device: Device) -> None:
        self.system, self._device = system, device
        self._kernels: Any = _cuda if device.is_gpu else _cpu
        equations = system.equations
        self._terms = [term for term in equations.in_order if term is not equations.absorbed]
        size = 120 * equations.design.nnz * equations.trait_count + 64 * WIDTH * equations.iterated
        device.require(size, "the equations", "fit a smaller model")

        key = "rows", device.is_gpu and device.xp, device.index
        rows = equations.kept.get(key)
        absorbed = rows.absorbed if rows else system.data_rows[:, equations.iterated :]
        triangles, self._shrinkage = self._absorbed_inverse(absorbed)
        self._whitener = block_diagonal(triangles) if triangles.shape[1] > 1 else None
        self._rows = rows = rows or self._stack(absorbed)
        if system.has_fixed_rows:
            equations.kept[key] = rows

        priors = [
            np.outer(t.relation.precisions, system.prior_weights(t)).ravel() for t in self._terms
        ]
        weights = np.concatenate([system.weights, *priors, -self._shrinkage])
        jacobi, corrections = self._preconditioner(weights)

        def correct(residual: Array, out: Array) -> None:
            for stop, multiply in corrections:
                out[:stop] += multiply(residual[:stop])

        multiply = rows.on_device.normal_product(weights)
        self._problem = Problem(multiply, device.put(jacobi), correct, self._kernels, device)

    def solve(
        self, y: Floats, tol: float, max_iter: int, start: Floats | None = None
    ) -> tuple[Floats, list[Outcome]]:
        """The solution for each column of observations, and how each iteration ended."""
        system, iterated = self.system, self.system.equations.iterated
        x, outcomes = np.empty((system.equations.size, y.shape[1])), []
        for first in range(0, y.shape[1], WIDTH):
            columns = slice(first, first + WIDTH)
            sides = system.sides(y[:, columns])
            own = sides[iterated:] if self._whitener is None else self._whitener @ sides[iterated:]
            sides = sides[:iterated] - self._rows.coupling.T @ (self._shrinkage[:, None] * own)
            guess = (
                0 * sides
                if start is None
                else start[:iterated, columns] * system.is_active[:iterated, None]
            )
            count = sides.shape[1]
            padding = (0, 0), (0, 0 if count == 1 else WIDTH - count)
            found = self._device.put(np.pad(guess, padding), np.float64)
            ends = solve(
                self._problem, self._device.put(np.pad(sides, padding)), found, tol, max_iter
            )
            outcomes += ends[:count]
            x[:iterated, columns] = found = to_host(found)[:, :count]
            own = self._shrinkage[:, None] * (own - self._rows.coupling @ found)
            x[iterated:, columns] = own if self._whitener is None else self._whitener.T @ own
        return x, outcomes

    def _absorbed_inverse(self, design: sparse.csr_array) -> tuple[Floats, Floats]:
        """The inverse of the absorbed term's own blocks, as triangles and weights."""
        if (term := self.system.equations.absorbed) is None:
            return np.empty((0, 1, 1)), np.empty(0)
        precisions = self.system.prior_weights(term)
        blocks = gram_blocks(design, self.system.weights, slice(0, term.size), term.k) + np.diag(
            precisions
        )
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
        matrix = sparse.vstack([records, *priors, coupling], "csr")
        if max(matrix.nnz, *matrix.shape) > MOST_ENTRIES:
            raise InputError(
                f"the equations have {matrix.nnz:,} entries; the limit is {MOST_ENTRIES:,}"
            )
        matrix.sort_indices()
        return _Rows(matrix, self._kernels.Rows(matrix), absorbed, coupling)

    def _preconditioner(
        self, weights: Floats
    ) -> tuple[Floats, list[tuple[int, Callable[[Array], Array]]]]:
        """A diagonal, and corrections that each act on the unknowns up to some stop."""
        system, equations = self.system, self.system.equations
        in_blocks = system.is_active.copy()
        for fixed, unknowns in zip(equations.fixed, equations.fixed_unknowns, strict=True):
            in_blocks[unknowns] &= fixed.diagonal > 0
        spans = [(slice(0, equations.fixed_size), equations.trait_count)]
        spans += [(equations.unknowns[term.name], term.k) for term in self._terms]
        jacobi, inverses = np.zeros(equations.iterated), []
        for unknowns, k in spans:
            used = in_blocks[unknowns].reshape(-1, k)
            blocks = gram_blocks(self._rows.matrix, weights, unknowns, k) * (
                used[:, :, None] & used[:, None, :]
            )
            triangles, own = whiten(blocks)
            if k == 1:
                jacobi[unknowns] = own[:, 0]
                inverses.append(sparse.csr_array((len(own),) * 2))
            else:
                inverses.append(block_diagonal((triangles.mT * own[:, None, :]) @ triangles))
        corrections = []
        if any(k > 1 for _, k in spans):
            corrections.append(
                (equations.iterated, self._kernels.multiplier(sparse.block_diag(inverses, "csr")))
            )
        if any(fixed.residuals.shape[1] for fixed in equations.fixed):
            corrections.append((equations.fixed_size, self._beyond_the_diagonal()))
        return jacobi, corrections

    def _beyond_the_diagonal(self) -> Callable[[Array], Array]:
        """What the inverse of each trait's X' inverse(R) X has beyond its diagonal."""
        equations, columns, inverses = self.system.equations, [], []
        by_trait = self.system.weights.reshape(-1, equations.trait_count).sum(axis=0)
        for fixed, unknowns, weight in zip(
            equations.fixed, equations.fixed_unknowns, by_trait, strict=True
        ):
            columns.append(
                sparse.eye_array(equations.fixed_size, format="csc")[:, unknowns] @ fixed.residuals
            )
            inverses.append(sparse.csr_array(fixed.schur_inverse * fixed.weights.sum() / weight))
        outer = sparse.hstack(columns, "csr")
        narrow, middle, widen = map(
            self._kernels.multiplier, (outer.T.tocsr(), sparse.block_diag(inverses, "csr"), outer)
        )
        return lambda residual: widen(middle(narrow(residual)))
