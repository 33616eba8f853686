"""A test of each marker as one more fixed effect, at the fit's variances (Kang et al. 2010).

A marker's column x has the score x' P y, with the variance x' P x. The genome-wide threshold is the
largest statistic on data simulated from the fit, so it allows for both relatives and linkage.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._design.ids import refuse_near_misses
from gpustat.mixed._design.levels import codes_in
from gpustat.mixed._equations.components import RandomTerm
from gpustat.mixed._equations.sampling import sample
from gpustat.mixed._equations.system import System
from gpustat.mixed._inference.solution import FACTOR_LIMITS, Solution
from gpustat.mixed._kernels.packing import PER_WORD
from gpustat.mixed._relations.genomic import CALLS_PER_FLOP, Genomic
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.single_step import Blended
from gpustat.mixed._solvers.effort import solve_effort, total_effort
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.iterative import Iterative

DATA_SETS_AT_ONCE = 40
RESAMPLES = {"exact": 999, "sampled": 199}
CONFOUNDED = 1e-6  # A marker is untestable if its score has less than this of the usual variance.
Linear = Callable[[Floats], Floats]


class _Carriers(NamedTuple):
    """The genotypes, a map from their animals to the records, and its transpose."""

    genotypes: Genotypes
    spread: Linear
    collect: Linear


class MarkerTests(NamedTuple):
    """The fields of a `Scan` that the tests give."""

    markers: pd.DataFrame
    null_distribution: Floats
    method: str
    device: str


def score_markers(
    solution: Solution,
    term: RandomTerm,
    genotypes: Genotypes | None,
    method: str,
    resamples: int | None,
    seed: int,
) -> MarkerTests:
    carriers = _carriers(solution, term, genotypes)
    if not carriers.genotypes._sums_of_squares.any():
        raise InputError("no marker varies between the animals that have records")
    animals, markers = carriers.genotypes.shape
    is_small = animals**2 * markers / CALLS_PER_FLOP <= FACTOR_LIMITS[1]
    factored = solution.factor_for(method) if is_small or method != "auto" else None
    method = "exact" if factored else "sampled"
    has_threshold = resamples != 0
    # Sampled errors need the simulated data sets too.
    if resamples is None or not (has_threshold or factored):
        resamples = RESAMPLES[method]
    CPU.require(
        8 * markers * resamples * (not factored), "the simulated scores", "lower n_resamples"
    )
    if factored:
        effort = carriers.genotypes._effort(animals + resamples)
    else:
        solves = solve_effort(solution.equations, resamples)
        effort = total_effort([carriers.genotypes._effort(resamples), solves])
    # A factorisation stays on the device that made it, and hands its results to the host.
    with use(None, effort=effort) as device:
        table, maxima = _score(solution, carriers, factored, resamples, seed, device)
    return MarkerTests(table, np.sqrt(maxima if has_threshold else maxima[:0]), method, device.name)


def _score(
    solution: Solution,
    carriers: _Carriers,
    factored: Factored | None,
    resamples: int,
    seed: int,
    device: Device,
) -> tuple[pd.DataFrame, Floats]:
    """The markers with their effects and errors, and each simulated data set's top chi-square."""
    equations, centred = solution.equations, carriers.genotypes._on(device)
    project = factored.projected if factored else _by_iteration(solution, device)

    def scores(projected: Floats) -> Floats:
        return to_host(centred.transposed_times(carriers.collect(projected)))

    def simulate(record: Callable[[slice, Floats], None]) -> None:
        def work(chunk: Chunk) -> None:
            y, _ = sample(
                equations, solution.variances, chunk.size, [seed, chunk.start], device=device
            )
            record(chunk.rows, scores(project(y)) ** 2)

        batch.run(
            work,
            resamples,
            CPU,
            cost=1e9,
            label="scan",
            grain=DATA_SETS_AT_ONCE,
            schedule="in order",
        )

    squares, maxima = carriers.genotypes._sums_of_squares, np.empty(resamples)
    if factored:
        variances = _exact_variances(carriers, lambda x: scores(project(x)), device)
        variances[_is_untestable(variances, squares)] = np.nan
        weights = np.nan_to_num(1 / variances)[:, None]
        simulate(lambda rows, squared: np.copyto(maxima[rows], (squared * weights).max(axis=0)))
    else:
        simulated = np.empty((resamples, centred.markers), np.float32)
        simulate(lambda rows, squared: np.copyto(simulated[rows], squared.T, "same_kind"))
        variances, maxima = _sampled_variances(simulated, squares)
    system = System(equations, solution.variances)
    x = system.effects(solution.unknowns[:, None], inverse=True)
    observed = scores(system.projected(solution.y, x, device))[:, 0]
    scale = solution.variances.scales[0]
    effects, errors = scale * observed / variances, scale / np.sqrt(variances)
    return carriers.genotypes.markers.assign(effect=effects, se=errors), maxima


def _carriers(solution: Solution, term: RandomTerm, genotypes: Genotypes | None) -> _Carriers:
    relation = term.relation
    if genotypes is None and isinstance(relation, Genomic):
        genotypes = relation.genotypes
    if not isinstance(genotypes, Genotypes):
        raise InputError(f"give the Genotypes to scan, with the ids of the term {term.name}")
    codes = codes_in(term.spec, solution.equations.records.frame, term.levels)[0]
    design = sparse.eye_array(len(term.levels), format="csr")[codes]
    if isinstance(relation, Blended):
        if not genotypes.ids.equals(relation.genotypes.ids):
            genotypes = genotypes.select(relation.genotypes.ids)
        imputation, pedigree = relation.imputation, relation.pedigree
        return _Carriers(
            genotypes,
            lambda values: design @ imputation.spread(pedigree, values),
            lambda values: imputation.collect(pedigree, design.T @ values),
        )
    is_recorded = genotypes.ids.isin(term.levels[codes])
    refuse_near_misses(genotypes.ids, term.levels[np.unique(codes)], term.spec.columns[0])
    if not is_recorded.any():
        raise InputError(
            f"no record is of a genotyped animal: the ids are like {term.levels[codes[0]]!r} and "
            f"{genotypes.ids[0]!r}"
        )
    genotypes = genotypes if is_recorded.all() else genotypes.select(is_recorded)
    design = design[:, term.levels.get_indexer(genotypes.ids)]
    if lacking := len(codes) - design.nnz:
        fact = f"{lacking:,} record(s) are of animals without genotypes"
        genotypes._require_all(fact, term.spec.columns[0])
        warn(f"{fact}, which count as missing calls")
    return _Carriers(genotypes, design.dot, design.T.dot)


def _by_iteration(solution: Solution, device: Device) -> Linear:
    solver = Iterative(System(solution.equations, solution.variances), device)
    weights = solution.equations.records.weights[:, None]

    def project(y: Floats) -> Floats:
        x, outcomes = solver.solve(y, 1e-4, 10_000)
        if not all(outcome.converged for outcome in outcomes):
            warn("conjugate gradients did not converge in the scan", ConvergenceWarning)
        # A marker that the fixed effects explain must get a score of 0, however rough the solve.
        errors = solver.system.projected(y, x, device) / weights
        return weights * solution.equations.response(list(errors.T)).residuals

    return project


def _exact_variances(carriers: _Carriers, scores: Linear, device: Device) -> Floats:
    (animals, markers), centred = carriers.genotypes.shape, carriers.genotypes._on(device)
    variances = np.zeros(markers)

    def add(chunk: Chunk) -> None:
        columns = scores(carriers.spread(np.eye(animals, chunk.size, -chunk.start)))
        variances[:] += np.einsum("ij,ij->i", columns, to_host(centred.rows(chunk.rows)))

    grain = PER_WORD * int(np.clip(100_000 // markers, 1, 8))
    batch.run(add, animals, CPU, cost=1e9, label="scan variances", grain=grain, schedule="in order")
    return variances


def _is_untestable(variances: Floats, squares: Floats) -> np.ndarray:
    return variances * squares.sum() <= CONFOUNDED * squares * variances.sum()


def _sampled_variances(simulated: np.ndarray, squares: Floats) -> tuple[Floats, Floats]:
    """The scores' variances from their simulated squares, and each data set's largest chi-square.

    A marker's mean square is shrunk towards a multiple of its x'x, by the share of the differences
    between markers that is noise. A data set is judged by the others, as the real one is.
    """
    count, totals = len(simulated), simulated.sum(axis=0, dtype=float)
    squares = np.where(_is_untestable(totals, squares), np.nan, squares)
    ratios = totals / count / squares
    noise = 2 * np.nanmean(ratios**2) / (count + 2)
    reliability = 1 - noise / max(np.nanvar(ratios), noise)
    pooled = (1 - reliability) * np.nanmean(ratios) * squares
    maxima = [
        np.nanmax(one / (pooled + reliability * (totals - one) / (count - 1))) for one in simulated
    ]
    return pooled + reliability * totals / count, np.array(maxima)
