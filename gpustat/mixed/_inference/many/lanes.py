"""Runs the kernels of many fits, and puts their results in the user's units."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.prediction import Effort
from gpustat._backend.resident import Resident
from gpustat._core.optimize import NOT_CONVERGED, Coordinate, Plan, Space
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._inference.many.elimination import Listing
from gpustat.mixed._inference.many.estimated import Estimated
from gpustat.mixed._inference.many.reduction import Block, Fixed
from gpustat.mixed._kernels.many import tables as at
from gpustat.mixed._kernels.many.twins import KERNELS
from gpustat.mixed._kernels.slots import LANES

UPDATE_COST, REQUEST_COST = 0.3, 150  # Nanoseconds.


class _Arrays(NamedTuple):
    """What a device keeps."""

    steps: at.Elimination
    design: at.Regressors
    rotation: Array


def evaluations(coordinates: int) -> int:
    """About how many points a search tries."""
    return 10 + 5 * coordinates * (coordinates + 3)


class Lanes:
    """A model of one trait, ready for any number of responses on any device."""

    def __init__(
        self,
        equations: Equations,
        blocks: list[Block],
        fixed: Fixed,
        weights: Floats,
        listing: Listing,
    ) -> None:
        self._blocks, self._resident = blocks, Resident()
        self._residual, self._mean_weight = (
            equations.classes[0].name,
            equations.records.weights.mean(),
        )
        self._is_aliased = equations.fixed[0].is_aliased
        count, rank = fixed.design.shape
        is_diagonal = [np.equal(*np.tril_indices(block.term.k)) for block in blocks]
        random = sum(block.levels * block.term.k for block in blocks)
        self._is_diagonal = np.concatenate([np.empty(0, bool), *is_diagonal])
        factors, is_saturated = len(self._is_diagonal), random + rank >= count
        self._sizes = at.Sizes(factors, random, rank, *listing[1:], int(is_saturated), 0, count)
        # The parts of log det V, and of log det X' inverse(V) X, that the kernels leave out.
        self._of_records = sum(block.log_determinant for block in blocks) - np.log(weights).sum()
        self._of_fixed = 2 * np.log(fixed.lengths).sum()

        roots = np.sqrt(weights)[:, None]
        orthonormal, upper = np.linalg.qr(roots * fixed.design.toarray())
        design = sparse.hstack([sparse.csr_array((count, 0)), *(b.design for b in blocks)], "csc")
        indices = design.indptr.astype(np.int32), design.indices.astype(np.int32)
        rotation = blocks[0].rotation if blocks else None
        self._on_host = _Arrays(
            listing.steps,
            at.Regressors(
                *indices,
                design.data * weights[design.indices],
                weights,
                orthonormal * roots,
                (orthonormal / roots).T,
                np.linalg.solve(upper.T, fixed.contrasts.T),
            ),
            np.empty((0, 0)) if rotation is None else rotation,
        )
        work = len(listing.steps.targets) + 2 * len(listing.steps.left) + 20 * random
        self._cost = evaluations(factors + is_saturated) * (UPDATE_COST * work + REQUEST_COST)
        self._cost += 2 * (count + design.nnz) + 0.1 * (count * rank + self._on_host.rotation.size)

    def effort(self, count: int) -> Effort:
        traffic = 8 * count * (self._sizes.freedom + self._columns)
        return Effort(count * self._cost, 8 * count, traffic, launches=8, scaling=0.95)

    def fit(
        self, y: Array, restricted: bool, held: dict[str, Floats], device: Device, out: Estimated
    ) -> None:
        """Fit each row of y, with some whole matrices `held`."""
        sizes, kernels, xp = self._sizes, KERNELS.on(device), device.xp
        records, rank = sizes.freedom, sizes.fixed
        sizes = sizes._replace(is_restricted=int(restricted), freedom=records - restricted * rank)
        roots = self._roots_of(held)
        sizes = sizes._replace(is_saturated=int(sizes.is_saturated or np.nan_to_num(roots).any()))
        # The last `held` stays on the device, with the plan of its search.
        prepare = partial(self._search_with, roots, bool(sizes.is_saturated), device)
        plan, placed_roots = self._resident.get(device, "search", prepare, version=roots.tobytes())
        arrays = self._resident.get(device, "arrays", partial(self._upload, device))
        levels, width = len(arrays.rotation), len(arrays.design.starts) - 1

        def work(chunk: Chunk, y: Array, table: Array) -> None:
            count = chunk.size
            responses = at.Responses(
                products=xp.empty((count, width)),
                scales=xp.empty(count),
                kinds=xp.empty(count, np.int32),
                least_squares=xp.empty((count, rank)),
                held=placed_roots,
            )
            with np.errstate(all="ignore"):  # A response that is not finite gets a status.
                kernels.reduce_responses(y, arrays.design, sizes.freedom, responses)
                if levels:
                    products = responses.products
                    parts = products[:, :levels] @ arrays.rotation, products[:, levels:]
                    responses = responses._replace(products=xp.concatenate(parts, axis=1))
            search = plan.search(
                device, count, kinds=responses.kinds, lanes=LANES, cancelled=chunk.cancelled
            )
            kernels.fit_responses(plan, search, sizes, arrays.steps, responses, table)

        table = np.empty((len(y), self._columns))
        with blas_threads():
            batch.run(
                work,
                len(y),
                device,
                cost=self._cost,
                label="fitting",
                inputs=[batch.OnDevice(y, np.float64)],
                outputs=[batch.OnDevice(table)],
                scratch=8 * (records + 3 * width + 2 * rank) + plan.scratch(device),
                grain=LANES,
            )
        constant = (
            sizes.freedom * np.log(2 * np.pi) + self._of_records + restricted * self._of_fixed
        )
        self._unpack(table.T, constant, bool(sizes.is_saturated), out)
        for name, matrix in held.items():
            out.variances[name][out.codes <= NOT_CONVERGED], out.boundary[name][:] = matrix, False

    @property
    def _columns(self) -> int:
        return at.FIGURES + self._sizes.factors + self._sizes.fixed * (self._sizes.fixed + 1)

    def _roots_of(self, held: dict[str, Floats]) -> Floats:
        """The `held` of the kernels' `Responses`."""
        roots = []
        for block in self._blocks:
            lower = np.full((block.term.k,) * 2, np.nan)
            if (matrix := held.get(block.term.name)) is not None:
                eigenvalues, axes = np.linalg.eigh(matrix)
                root = np.linalg.solve(block.basis, axes * eigenvalues.clip(0) ** 0.5)
                lower = np.linalg.qr(root.T).R.T
            roots.append(lower[np.tril_indices(block.term.k)])
        residual = np.ravel(held.get(self._residual, np.nan)) / self._mean_weight
        return np.concatenate([*roots, residual**0.5])

    def _search_with(self, roots: Floats, is_saturated: bool, device: Device) -> tuple[Plan, Array]:
        return _plan(self._is_diagonal, is_saturated, np.isnan(roots)), device.put(roots)

    def _upload(self, device: Device) -> _Arrays:
        steps, design, rotation = self._on_host
        *placed, rotation = device.put_all([*steps, *design, rotation])
        steps = at.Elimination._make(placed[: len(steps)])
        return _Arrays(steps, at.Regressors._make(placed[len(steps) :]), rotation)

    def _unpack(self, figures: Floats, constant: float, is_saturated: bool, out: Estimated) -> None:
        """`figures` is the kernels' table transposed, so that NumPy's loops run along the fits."""
        count, rank, start = figures.shape[1], self._sizes.fixed, at.FIGURES + self._sizes.factors
        out.codes[:], out.iterations[:] = figures[at.STATUS], figures[at.ITERATIONS]
        out.loglik[:] = figures[at.LOGLIK] - constant / 2
        variance = figures[at.VARIANCE]
        out.variances[self._residual][:, 0, 0] = variance * self._mean_weight
        out.boundary[self._residual][:] = is_saturated & (figures[at.SHARE] < 2 * at.MIN_SHARE)
        out.put_factors(slice(None), self._blocks, figures[at.FIGURES : start], variance)
        covariances = figures[start + rank :].T.reshape(count, rank, rank)
        out.put_fixed(slice(None), self._is_aliased, figures[start : start + rank].T, covariances)


def _plan(is_diagonal: np.ndarray, is_saturated: bool, is_free: np.ndarray) -> Plan:
    """The search over the free entries of each F, and if `is_saturated` the residual's."""
    coordinates = [Coordinate(1.0, 0.0 if on else np.nan) for on in is_diagonal]
    if is_saturated:
        shares = np.array([[0.1], [0.4], [0.7], [0.95]])
        of_terms = np.sqrt(shares / max(is_diagonal.sum(), 1)) * is_diagonal
        starts = np.hstack([of_terms, np.sqrt(1 - shares)])
        coordinates.append(Coordinate(1.0, 0.0))
    else:
        starts = np.outer([0.25, 0.6, 1.2, 3, 7, 15], is_diagonal)
    free = np.flatnonzero(is_free[: len(coordinates)])
    return Plan([Space([coordinates[i] for i in free], [starts[:, free]])], reported=1)
