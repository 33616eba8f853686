"""Tests beyond a factorisation's reach, whose variances come from simulated data sets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat._errors import ConvergenceWarning, warn
from gpustat.mixed._equations.sampling import sample
from gpustat.mixed._equations.system import System
from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.scores import CONFOUNDED, Scores
from gpustat.mixed._inference.solution import Solution
from gpustat.mixed._relations.centred import Markers
from gpustat.mixed._solvers.iterative import Iterative

RESAMPLES = 199
RESAMPLES_PER_CHROMOSOME = 32
DATA_SETS_AT_ONCE = 40
OBSERVED_TOL, SIMULATED_TOL = 1e-8, 1e-4


@dataclass
class Sampled:
    """The `whole` model gives the threshold, and tells how the markers' variances differ.

    So a model without a chromosome needs only a few more data sets.
    """

    carriers: Carriers
    resamples: int
    seed: int
    device: Device
    whole: Solution

    def test(self, model: Solution, positions: Integers) -> Scores:
        effects, errors, maxima, _ = self._of_whole
        if model is self.whole:
            return Scores(effects[positions], errors[positions], maxima)
        markers, _ = self.carriers.markers(positions, self.device)
        shape = np.nan_to_num(errors[positions, 0] ** -2)
        count = min(self.resamples, RESAMPLES_PER_CHROMOSOME)
        return self._test(model, markers, shape, count)._replace(maxima=maxima)

    @cached_property
    def _of_whole(self) -> Scores:
        everything = np.arange(self.carriers.genotypes.shape[1])
        return self._test(
            self.whole, *self.carriers.markers(everything, self.device), self.resamples
        )

    def _test(self, model: Solution, markers: Markers, shape: Floats, count: int) -> Scores:
        CPU.require(8 * len(shape) * count, "the simulated scores", "lower n_resamples")
        solver = Iterative(System(model.equations, model.variances), self.device)
        simulated = np.empty((count, len(shape)), np.float32)

        def scores(y: Floats, tol: float) -> Floats:
            sums = self.carriers.collect(_project(solver, y, tol))
            return to_host(markers.transposed_times(sums))

        def work(chunk: Chunk) -> None:
            seed = [self.seed, chunk.start]
            y, _ = sample(model.equations, model.variances, chunk.size, seed, device=self.device)
            simulated[chunk.rows] = scores(y, SIMULATED_TOL).T ** 2

        batch.run(
            work, count, CPU, cost=1e9, label="scan", grain=DATA_SETS_AT_ONCE, schedule="in order"
        )
        variances, maxima = _shrunken_variances(simulated, shape)
        effects, errors = scores(model.y, OBSERVED_TOL) / variances[:, None], variances**-0.5
        return Scores(effects, errors[:, None], maxima[None]).scaled(model.variances.scales)


def _project(solver: Iterative, y: Floats, tol: float) -> Floats:
    equations = solver.system.equations
    projected, outcomes = solver.project(y, tol, 10_000)
    if not all(outcome.converged for outcome in outcomes):
        warn("conjugate gradients did not converge in the scan", ConvergenceWarning)
    # A marker that the fixed effects explain must get a score of 0, however rough the solve.
    weights = equations.fixed[0].weights[:, None]
    return weights * equations.response(list((projected / weights).T)).residuals


def _shrunken_variances(simulated: np.ndarray, shape: Floats) -> tuple[Floats, Floats]:
    """The scores' variances from their simulated squares, and each data set's largest chi-square.

    A marker's mean square is shrunk towards a multiple of `shape`, by the share of the differences
    between markers that is noise. A data set is judged by the others, as the real one is.
    """
    count, totals = len(simulated), simulated.sum(axis=0, dtype=float)
    is_tested = (totals * shape.sum() > CONFOUNDED * shape * totals.sum()) & (shape > 0)
    if not is_tested.any():
        return np.full(len(shape), np.nan), np.zeros(count)
    shape = np.where(is_tested, shape, np.nan)
    ratios = totals / count / shape
    noise = 2 * np.nanmean(ratios**2) / (count + 2)
    reliability = 1 - noise / max(np.nanvar(ratios), noise)
    pooled = (1 - reliability) * np.nanmean(ratios) * shape
    maxima = [
        np.nanmax(one / (pooled + reliability * (totals - one) / (count - 1))) for one in simulated
    ]
    return pooled + reliability * totals / count, np.array(maxima)
