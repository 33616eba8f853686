"""Estimates of linear combinations of a solution's effects, with their sampling errors.

An estimate is a'y for some weights a. Its variance a'V a has the derivative a' dV a, and Kenward
and Roger (1997) add to it sums of a' dV P dV a. So a few solves give all of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, use
from gpustat._errors import ConvergenceWarning, InputError, warn
from gpustat.mixed._equations.system import System
from gpustat.mixed._inference.effects.information import Information
from gpustat.mixed._inference.glmm import WeightedSolution
from gpustat.mixed._inference.solution import QUICK_FACTOR_LIMITS, Solution
from gpustat.mixed._solvers.effort import solve_effort
from gpustat.mixed._solvers.factored import Factored
from gpustat.mixed._solvers.iterative import WIDTH, Iterative

METHODS = SATTERTHWAITE, KENWARD_ROGER, WALD = "satterthwaite", "kenward-roger", "wald"
MAX_WEIGHTS = 2e7  # Observations times contrasts, up to which a joint test gets Satterthwaite's df.
MAX_WALD_EFFECTS = 3000  # Whose whole covariance may serve many contrasts, which need no weights.
ENTRIES_AT_ONCE = 2e6  # In the dense columns of one solve.
FEW_SOLVES = 64  # These take less time than the selected inverse.
TOL, MAX_ITER = 1e-7, 10_000  # Of conjugate gradients. A variance's error is about the square.


class Moments(NamedTuple):
    """Of some estimates: matrices, or only their diagonals.

    Attributes:
        covariance: At the estimated variances.
        adjusted: What the tests use, which only Kenward and Roger's method makes larger.
        changes: How `covariance` moves with one standard error of each of some independent
            combinations of the variance parameters. Wald tests have none.
    """

    covariance: Floats
    adjusted: Floats
    changes: Floats

    def map(self, function: Callable[[Floats], Floats]) -> "Moments":
        covariance = function(self.covariance)
        adjusted = covariance if self.adjusted is self.covariance else function(self.adjusted)
        changes = [function(change) for change in self.changes]
        return Moments(covariance, adjusted, np.reshape(changes, (len(changes), *covariance.shape)))


class Errors:
    """Contrasts are rows over the columns of the equations' design, in the traits' own units.

    `changes` and `boundary` are those of `Information`. Without changes all tests are Wald's.
    """

    def __init__(
        self, solution: Solution, changes: list[tuple[str, Floats]], boundary: tuple[str, ...]
    ) -> None:
        self.solution, self._changes, self._boundary = solution, changes, boundary
        equations = solution.equations
        traits = [np.arange(equations.fixed_size) % equations.trait_count]
        traits += [np.tile(term.traits, len(term.relation)) for term in equations.in_order]
        self._scales = solution.variances.scales[np.concatenate(traits)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Errors, (self.solution, self._changes, self._boundary)

    @cached_property
    def effects(self) -> Floats:
        """The solution, for the columns of the design."""
        solution, equations = self.solution, self.solution.equations
        effects = self._scales * equations.expanded(solution.unknowns[:, None], CPU)[:, 0]
        effects[: equations.fixed_size] += solution.least_squares
        return effects

    @property
    def is_factorised(self) -> bool:
        """Whether a factor is at hand or quick to make. Otherwise each contrast takes a solve."""
        return bool(self.solution.factor(QUICK_FACTOR_LIMITS))

    def available(self, method: str) -> str:
        """The method, or Wald's if there is no better."""
        if method == KENWARD_ROGER and not self.solution.restricted:
            raise InputError("Kenward and Roger's method needs a fit by REML")
        if method == WALD or not self._changes:
            return WALD
        if not self.solution.factor():
            if method == KENWARD_ROGER:
                raise InputError(
                    "the model is too large to factorise, as Kenward and Roger's method must; "
                    "use df='wald'"
                )
            return WALD
        return method

    def joint(self, contrasts: sparse.csr_array, method: str) -> Moments:
        """The moments as matrices, by a method that is `available`."""
        count, observations = contrasts.shape[0], self.solution.y.size
        if method == SATTERTHWAITE and count * observations > MAX_WEIGHTS:
            method = WALD
        arrays = {WALD: 0, SATTERTHWAITE: 4, KENWARD_ROGER: 2 * len(self._changes) + 5}[method]
        size = 8.0 * count * (arrays * observations + (4 + len(self._changes)) * count)
        CPU.require(size, f"{count:,} contrasts at once", "take fewer, or use df='wald'")
        covariance, weights = (
            np.empty((count, count)),
            np.empty((observations, count * bool(arrays))),
        )

        def keep(rows: slice, x: Floats, of_rows: Floats) -> None:
            covariance[:, rows] = contrasts @ x
            if arrays:
                weights[:, rows] = of_rows

        self._solve(contrasts, keep)
        with blas_threads():
            return self._moments((covariance + covariance.T) / 2, weights, method, _crossed)

    def separate(self, contrasts: sparse.csr_array, method: str) -> Moments:
        """The moments' diagonals."""
        used = np.unique(contrasts.indices)
        limit = max(MAX_WEIGHTS / self.solution.y.size, MAX_WALD_EFFECTS * (method == WALD))
        if len(used) < min(contrasts.shape[0], limit):
            effects = sparse.eye_array(contrasts.shape[1], format="csr")[used]
            return self.joint(effects, method).map(lambda m: forms(contrasts[:, used], m))
        parts: list[Moments] = []

        def keep(rows: slice, x: Floats, weights: Floats) -> None:
            variances = contrasts[rows].multiply(x.T).sum(axis=1)
            parts.append(self._moments(variances, weights, method, _crossed_diagonal))

        self._solve(contrasts, keep)
        if not parts:
            return Moments(np.empty(0), np.empty(0), np.empty((0, 0)))
        return Moments(*(np.concatenate(values, axis=-1) for values in zip(*parts, strict=True)))

    def variances(self, contrasts: sparse.csr_array) -> Floats:
        """Wald's variances of rows that are mostly like the records', and so need no solve."""
        solution, variances = self.solution, np.full(contrasts.shape[0], np.nan)
        if len(variances) > FEW_SOLVES and self.is_factorised:
            standardised = contrasts @ sparse.diags_array(self._scales, format="csr")
            variances = self._factored.selected_variances(standardised)
            if isinstance(solution, WeightedSolution):
                loadings, middle = solution.added_covariance
                variances += np.vecdot((shared := standardised @ loadings) @ middle, shared)
        remaining = np.flatnonzero(np.isnan(variances))
        variances[remaining] = self.separate(contrasts[remaining], WALD).covariance
        return variances

    @property
    def _factored(self) -> Factored:
        assert self.solution.factored
        return self.solution.factored

    @cached_property
    def _information(self) -> Information:
        return Information(self.solution, self._factored, self._changes, self._boundary)

    def _moments(
        self,
        covariance: Floats,
        weights: Floats,
        method: str,
        crossed: Callable[[Floats, Floats], Floats],
    ) -> Moments:
        if method == WALD:
            return Moments(covariance, covariance, np.empty((0, *covariance.shape)))
        information = self._information
        products = (direction.times(weights) for direction in information.directions)
        if method == SATTERTHWAITE:
            gradients = np.array([crossed(weights, product) for product in products])
            changes = np.tensordot(information.observed_root, gradients, (0, 0))
            return Moments(covariance, covariance, changes)
        mixed = np.tensordot(information.expected_root, np.array([*products]), (0, 0))
        added = sum(crossed(product, self._factored.projected(product)) for product in mixed)
        changes = np.array([crossed(weights, product) for product in mixed])
        return Moments(covariance, covariance + 2 * added, changes)

    def _solve(
        self, contrasts: sparse.csr_array, keep: Callable[[slice, Floats, Floats], None]
    ) -> None:
        """Pass on some contrasts' rows, their covariances with all effects, and their weights."""
        if not contrasts.shape[0]:
            return
        equations, scales = self.solution.equations, self._scales[:, None]

        def work(chunk: Chunk) -> None:
            columns = scales * contrasts[chunk.rows].toarray().T
            x, weights = estimators(columns)
            if isinstance(self.solution, WeightedSolution):
                loadings, middle = self.solution.added_covariance
                x = x + loadings @ (middle @ (loadings.T @ columns))
            keep(chunk.rows, scales * x, weights)

        length = equations.size + self.solution.y.size
        grain = WIDTH * max(1, int(ENTRIES_AT_ONCE / length / WIDTH))
        with self._estimators() as estimators, blas_threads():
            batch.run(
                work,
                contrasts.shape[0],
                CPU,
                cost=1e9,
                label="standard errors" if contrasts.shape[0] > grain else None,
                grain=grain,
                schedule="in order",
            )

    @contextmanager
    def _estimators(self) -> Iterator[Callable[[Floats], tuple[Floats, Floats]]]:
        """`Factored.estimators`; or where a factor is slow to make, the same without weights."""
        solution = self.solution
        if self.is_factorised:
            yield self._factored.estimators
            return

        def iterate(columns: Floats) -> tuple[Floats, Floats]:
            x, outcomes = solver.inverse_times(columns, TOL, MAX_ITER)
            if not (is_solved := np.array([outcome.converged for outcome in outcomes])).all():
                warn("conjugate gradients did not reach some standard errors", ConvergenceWarning)
            return np.where(is_solved, x, np.nan), np.empty(0)

        with use(None, effort=solve_effort(solution.equations, WIDTH)) as device:
            solver = Iterative(System(solution.equations, solution.variances), device)
            yield iterate


def forms(rows: sparse.csr_array, matrix: Floats) -> Floats:
    """The diagonal of rows @ matrix @ rows.T."""
    step = max(1, int(ENTRIES_AT_ONCE / max(len(matrix), 1)))
    parts = (rows[start : start + step] for start in range(0, rows.shape[0], step))
    return np.concatenate([[], *(part.multiply(part @ matrix).sum(axis=1) for part in parts)])


def _crossed(left: Floats, right: Floats) -> Floats:
    return left.T @ right


def _crossed_diagonal(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)
