"""Fits a GLMM to many responses by Laplace's approximation, with kernels that take them all."""

from functools import partial

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat._backend.prediction import Effort
from gpustat._backend.resident import Resident
from gpustat._core.optimize import CONVERGED
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.families import Counted
from gpustat.mixed._inference.many import quasi_newton
from gpustat.mixed._inference.many.estimated import Estimated
from gpustat.mixed._inference.many.reduction import Block, Fixed, sparse_block
from gpustat.mixed._kernels.cholesky.factor import locate
from gpustat.mixed._kernels.cholesky.symbolic import analyse_in_order, elimination_order
from gpustat.mixed._kernels.laplace.tables import Layout, Structure, Trials
from gpustat.mixed._kernels.laplace.twins import KERNELS
from gpustat.mixed._kernels.slots import LANES

MAX_COORDINATES, MAX_UPDATES = 60, 5e6  # Of a point; and of one factorisation, which are listed.
UPDATE_COST, RECORD_COST, SEARCH_COST = 0.4, 12, 3e4  # Nanoseconds.
MIN_SINGLE_FIT, SINGLE_FIT_PER_RECORD = 3e7, 2e4  # The same, for a fit on its own.
FIRST_DEVIATION = 0.7


def laplace_lanes_of(equations: Equations) -> "LaplaceLanes | None":
    """The model as the kernels take it, or None if they cannot fit it, or would take longer."""
    return equations.resident.get(CPU, "laplace lanes", partial(_prepare, equations))


class LaplaceLanes:
    """A point has the coefficients of an orthogonal basis of X, and then the entries of each F."""

    def __init__(
        self, equations: Equations, blocks: list[Block], model: Structure, estimator: Floats
    ) -> None:
        self._equations, self._blocks, self._model = equations, blocks, model
        self._estimator, self._resident = estimator, Resident()
        self._first = FIRST_DEVIATION * np.concatenate(
            [np.equal(*np.tril_indices(block.term.k)) for block in blocks]
        )
        (records, loadings), width = model.unknowns.shape, len(estimator) + len(self._first)
        sizes = np.repeat([width, loadings, len(model.starts) - 1, len(model.rows), records], 2)
        self._layout = Layout._make(np.cumsum([*sizes, records, records]).tolist())
        work = UPDATE_COST * (len(model.targets) + 2 * model.pairs.size) + RECORD_COST * records
        self._cost = _factorisations(width) * work + SEARCH_COST

    def effort(self, count: int) -> Effort:
        traffic = 16 * count * len(self._model.design)
        return Effort(count * self._cost, count, traffic, launches=150, scaling=0.8)

    def fit(self, family: Counted, rows: Integers, device: Device, out: Estimated) -> None:
        """Fit each row of the family's `observed`, into these rows of `out` where that succeeds."""
        offset = family.counts(self._equations.records.offsets[:, 0]).offset
        model = self._resident.get(
            device, "structure", lambda: Structure._make(device.put_all(list(self._model)))
        )._replace(offset=device.put(offset))

        def work(chunk: Chunk) -> None:
            maxima = self._maximize(
                part := family.with_means(family.observed[chunk.rows]), model, device
            )
            constants = part.constants()[maxima.problems]
            self._unpack(maxima, constants, rows[chunk.rows][maxima.problems], out)

        records, unknowns, width = len(offset), len(model.starts), self._layout.gradient
        scratch = 8 * (8 * records + unknowns + 8 * width**2)
        # A chunk's responses share the cost of the search's steps on the host.
        grain = int(np.clip(2e7 // self._cost // LANES, 4, 64)) * LANES
        batch.run(
            work, len(rows), device, cost=self._cost, label="fitting", scratch=scratch, grain=grain
        )

    def _maximize(self, family: Counted, model: Structure, device: Device) -> quasi_newton.Maxima:
        offsets, design = self._equations.records.offsets[:, 0], self._model.design
        counts, kernels = family.counts(offsets), KERNELS.on(device)
        outcomes = np.broadcast_arrays(counts.successes, counts.failures)
        placed = device.put_all([np.array(values.T, order="C") for values in outcomes])
        modes = device.xp.zeros((len(family.observed), len(model.starts) - 1))

        def objective(responses: Integers, points: Floats, is_step: bool) -> tuple[Floats, Floats]:
            out = device.xp.empty((len(points), 1 + points.shape[1]))
            if len(points):
                asked = device.put_all([responses, points])
                trials = Trials._make([*placed, modes, *asked, counts.link, int(is_step)])
                kernels.evaluate(model, self._layout, trials, out)
            return (out := to_host(out))[:, 0], out[:, 1:]

        fixed = family.first_predictor(offsets) @ design / len(design)
        with np.errstate(all="ignore"):  # A search that fails leaves its response to a single fit.
            starts = np.hstack([fixed, np.tile(self._first, (len(fixed), 1))])
            return quasi_newton.maximize(objective, starts)

    def _unpack(
        self, maxima: quasi_newton.Maxima, constants: Floats, rows: Integers, out: Estimated
    ) -> None:
        rank, estimator = len(self._estimator), self._estimator
        out.codes[rows], out.iterations[rows] = CONVERGED, maxima.iterations
        of_priors = sum(block.log_determinant for block in self._blocks)
        out.loglik[rows] = maxima.values + constants - of_priors / 2
        out.put_factors(rows, self._blocks, maxima.points[:, rank:].T, 1.0)
        covariances = estimator.T @ maxima.covariances[:, :rank, :rank] @ estimator
        fixed, is_aliased = maxima.points[:, :rank] @ estimator, self._equations.fixed[0].is_aliased
        out.put_fixed(rows, is_aliased, fixed, covariances)


def _factorisations(coordinates: int) -> int:
    """About how many a search takes, with each gradient counted as two."""
    return 70 + 8 * coordinates


def _prepare(equations: Equations) -> LaplaceLanes | None:
    terms, records, rank = equations.terms, len(equations.records), int(equations.ranks[0])
    width = rank + sum(term.k * (term.k + 1) // 2 for term in terms)
    if not terms or width > MAX_COORDINATES or rank >= records or equations.implicit:
        return None
    if any(len(t.relation.groups) or (t.k > 1 and t.spec.factors is not None) for t in terms):
        return None
    single_fit = MIN_SINGLE_FIT + SINGLE_FIT_PER_RECORD * records
    max_updates = min(single_fit / UPDATE_COST / _factorisations(width), MAX_UPDATES)
    if max(sum(term.design.nnz for term in terms), equations.size) > max_updates:
        return None
    blocks, fixed = list(map(sparse_block, terms)), Fixed.of(equations, np.ones(records))
    basis, upper = np.linalg.qr(fixed.design.toarray())
    model = _structure(blocks, basis * records**0.5, max_updates)
    estimator = np.linalg.solve(upper.T, fixed.contrasts.T) * records**0.5
    return model and LaplaceLanes(equations, blocks, model, estimator)


def _structure(blocks: list[Block], design: Floats, max_updates: float) -> Structure | None:
    covariates, unknowns, links = _loadings(blocks, design.shape[1])
    first, second = np.tril_indices(unknowns.shape[1])
    if len(design) * len(first) > max_updates:
        return None
    priors = [sparse.kron(b.precision, sparse.eye_array(b.term.k), "coo") for b in blocks]
    prior, pairs = sparse.block_diag(priors, "coo"), (unknowns[:, first], unknowns[:, second])
    of_records = sparse.coo_array(
        (np.ones(pairs[0].size), tuple(map(np.ravel, pairs))), prior.shape
    )
    pattern = sparse.csr_array((of_records + of_records.T + abs(prior)).astype(bool))
    symbolic = analyse_in_order(pattern, elimination_order(pattern), max_updates, max_width=1)
    if symbolic is None:
        return None
    starts, rows = symbolic.row_starts, np.argsort(symbolic.positions)[symbolic.rows]
    # Each entry below a pivot is paired with itself, and with the later ones of its column.
    partners = np.repeat(starts[1:], np.diff(starts)) - np.arange(len(rows))
    partners[starts[:-1]] = 0
    if partners.sum() > max_updates:
        return None
    upper = np.repeat(np.arange(len(rows)), partners)
    lower = upper + np.arange(len(upper)) - (partners.cumsum() - partners)[upper]
    in_entries = np.zeros(len(rows))
    in_entries[locate(symbolic, prior.row, prior.col)] = prior.data
    return Structure(
        design=np.ascontiguousarray(design),
        offset=np.empty(0),
        covariates=covariates,
        unknowns=symbolic.positions[unknowns].astype(np.int32),
        pairs=locate(symbolic, *map(np.ravel, pairs)).reshape(len(design), -1).astype(np.int32),
        links=links,
        starts=starts.astype(np.int32),
        rows=symbolic.rows.astype(np.int32),
        prior=in_entries,
        targets=locate(symbolic, rows[upper], rows[lower]).astype(np.int32),
    )


def _loadings(blocks: list[Block], coordinate: int) -> tuple[Floats, Integers, Integers]:
    """The `covariates`, `unknowns` and `links` of a `Structure`, whose F start at `coordinate`.

    A record loads on all effects of each of its levels. One with fewer levels than others is padded
    with covariates of 0.
    """
    covariates, unknowns, links = [], [], list[tuple[int, int, int]]()
    first_unknown = loading = 0
    for block in blocks:
        k, by_level = block.term.k, block.design.tobsr((1, block.term.k))
        counts = np.diff(by_level.indptr)
        is_present = np.arange(max(counts.max(), 1)) < counts[:, None]
        values, levels = np.zeros((*is_present.shape, k)), np.zeros(is_present.shape, int)
        values[is_present], levels[is_present] = by_level.data[:, 0], by_level.indices
        covariates.append(values.reshape(len(values), -1))
        unknowns.append((first_unknown + k * levels[..., None] + range(k)).reshape(len(values), -1))
        row, column = np.tril_indices(k)
        for _ in range(is_present.shape[1]):
            links += zip(
                loading + column, loading + row, coordinate + np.arange(len(row)), strict=True
            )
            loading += k
        first_unknown, coordinate = first_unknown + k * block.levels, coordinate + len(row)
    return np.hstack(covariates), np.hstack(unknowns), np.array(links, np.int32)
