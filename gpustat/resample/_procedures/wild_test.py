"""The wild bootstrap test of a regression coefficient, with the null hypothesis imposed.

All of it is done on sums by cluster, as in Roodman, MacKinnon, Nielsen and Webb (2019).
"""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.resample._inference.plan import ResamplePlan, open_plan
from gpustat.resample._inference.pvalues import ALTERNATIVES, STATUS_MESSAGES, pvalues
from gpustat.resample._kernels.arguments import Draws
from gpustat.resample._procedures.permutation import PermutationResult
from gpustat.resample._procedures.result import when_read
from gpustat.resample._samples.ties import AVERAGED_GAIN, tie_tolerance
from gpustat.resample._schemes.arrangements import SignFlips
from gpustat.resample._schemes.models import wild_weights
from gpustat.resample._schemes.options import Wild
from gpustat.resample._statistics.regression import least_squares
from gpustat.resample._statistics.replicates import Replicates, serial_blas


def wild_test(
    data: Any,
    coefficient: int | str,
    *,
    null: float = 0.0,
    clusters: Any = None,
    weights: str = "rademacher",
    intercept: bool = True,
    n_resamples: int = 9999,
    alternative: str = "absolute",
    nan_policy: str = "raise",
    rng: Any = None,
    device: str | None = None,
) -> PermutationResult:
    """Test one least-squares coefficient by its robust t (CR1, or HC1 without clusters).

    Args:
        data: The response and the predictors, as `(y, X)` or `(y, x1, x2, ...)`.
        coefficient: Its name, or its position counting the intercept as 0.
        null: Its value under the null hypothesis.
        clusters, weights: As in `Wild`. Rademacher weights are enumerated if they are few enough.

    The other arguments are as in `permutation_test`.
    """
    count = whole_number(n_resamples, "n_resamples", 1, MAX_REPLICATES)
    alternative = choice(alternative, "alternative", ALTERNATIVES)
    scheme = Wild(clusters, weights=weights)
    with (
        open_plan(
            data,
            least_squares(intercept=intercept),
            scheme,
            replicates=count,
            paired=True,
            by_rows=True,
            min_size=2,
            axis=0,
            nan_policy=nan_policy,
            device=device,
        ) as plan,
        serial_blas(),
    ):
        target, column = plan.device, _column(coefficient, plan)
        robust_t = _RobustT(plan, column, float(finite_array(null, "null")), intercept)
        (seed, key), units = seed_and_key(rng), plan.samples.units[0].count
        flips = SignFlips(units, key, count, target)
        exact = flips.exact and scheme.weights == "rademacher"
        count = flips.count if exact else count

        observed = to_host(robust_t(target.xp.ones((1, units))))
        target.require(8 * count, "the null distribution", "lower n_resamples")
        distribution = target.xp.empty((1, count))
        pvalue, status = pvalues(
            Replicates.of(_null_t, robust_t, plan, scheme.weights, key, count, exact),
            count,
            exact,
            observed,
            alternative=alternative,
            centre=0.0,
            rounding=1e-9 + _rounding(plan),
            out=distribution,
            label="wild bootstrap",
        )
    return PermutationResult(
        statistic=target.deliver(observed.reshape(())),
        pvalue=target.deliver(pvalue.reshape(())),
        null_distribution=when_read(distribution[0], target),
        exact=exact,
        alternative=alternative,
        n_resamples=count,
        seed=seed,
        test="Wild bootstrap test",
        name=f"t of {plan.labels[column]}",
        unit=plan.unit,
        status=report(status.reshape(()), STATUS_MESSAGES, "tests"),
        labels=None,
        device=target.name,
    )


def _null_t(
    robust_t: "_RobustT", plan: ResamplePlan, weights: str, key: int, count: int, exact: bool
) -> Replicates:
    device, units = plan.device, plan.samples.units[0].count
    flips = SignFlips(units, key, count, device)

    def compute(chunk: Chunk) -> Array:
        if exact:
            return robust_t(1.0 - 2.0 * flips.table(chunk))
        return robust_t(wild_weights(weights, 1, units, Draws(key), chunk, device)[0])

    return Replicates(compute, device, 10.0 * units, 32 * units)


def _rounding(plan: ResamplePlan) -> float:
    """The tolerance for ties, which is wide since rounding also moves the standard error."""
    precision, gain = plan.samples.precision, 4 * AVERAGED_GAIN
    return max(tie_tolerance(x, None, precision, gain)[0] for x in plan.samples.arrays)


def _column(coefficient: Any, plan: ResamplePlan) -> int:
    if plan.samples.batch:
        raise InputError(
            f"wild_test takes one response, but data is a batch of {plan.samples.batch}"
        )
    if isinstance(coefficient, str):
        return plan.labels.index(choice(coefficient, "coefficient", plan.labels))
    return whole_number(coefficient, "coefficient", 0, len(plan.labels) - 1)


class _RobustT(Rebuilt):
    """The robust t for each row of weights, which multiply the clusters' null residuals."""

    def __init__(self, plan: ResamplePlan, column: int, null: float, intercept: bool) -> None:
        (y, *predictors), units = plan.samples.arrays, plan.samples.units[0]
        columns = [np.ones(len(y))] * intercept + predictors
        tested = columns.pop(column)
        if intercept and column:  # The intercept absorbs the means, which would only cost digits.
            y, tested, *columns[1:] = (x - x.mean() for x in (y, tested, *columns[1:]))
        design = np.column_stack([*columns, tested])
        (size, width), (basis, triangle) = design.shape, np.linalg.qr(design)
        if (
            size <= width
            or (np.abs(np.diag(triangle)) <= 1e-10 * np.linalg.norm(design, axis=0)).any()
        ):
            raise InputError("the predictors must be fewer than the rows, and not be collinear")
        # With the tested column last, its coefficient is a positive multiple of direction . y.
        direction, others = basis[:, -1] * np.sign(triangle[-1, -1]), basis[:, :-1]
        shifted = y - null * tested
        residuals = shifted - others @ (others.T @ shifted)

        def by_cluster(columns: Floats, weights: Floats) -> Array:
            sums = [np.bincount(units.of, weights * x) for x in columns.T]
            return plan.device.put(np.column_stack(sums))

        self._effects = by_cluster(direction[:, None], residuals)[:, 0]
        self._loadings, self._overlaps = by_cluster(basis, residuals), by_cluster(basis, direction)
        self._correction = units.count / (units.count - 1) * (size - 1) / (size - width)

    def __call__(self, weights: Array) -> Array:
        scores = weights * self._effects - weights @ self._loadings @ self._overlaps.T
        return weights @ self._effects / (self._correction * (scores * scores).sum(axis=1)) ** 0.5
