"""The wild bootstrap test of a regression coefficient, with the null hypothesis imposed.

All of it is done on sums by cluster, as in Roodman, MacKinnon, Nielsen and Webb (2019).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._core.checks import choice, finite_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._core.types import Data, DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.resample._inference.plan import ResamplePlan, open_plan
from gpustat.resample._inference.pvalues import ALTERNATIVES, STATUS_MESSAGES, pvalues
from gpustat.resample._kernels.arguments import Draws
from gpustat.resample._procedures.permutation import PermutationResult
from gpustat.resample._procedures.result import when_read
from gpustat.resample._samples.ties import AVERAGED_GAIN, tie_tolerance
from gpustat.resample._samples.types import Labels
from gpustat.resample._schemes.arrangements import SignFlips
from gpustat.resample._schemes.models import wild_weights
from gpustat.resample._schemes.options import Wild
from gpustat.resample._statistics.regression import least_squares
from gpustat.resample._statistics.replicates import Replicates, serial_blas


def wild_test(
    data: Sequence[Data],
    coefficient: int | str,
    *,
    null: float = 0.0,
    clusters: Labels | None = None,
    weights: str = "rademacher",
    intercept: bool = True,
    n_resamples: int = 9999,
    alternative: str = "absolute",
    nan_policy: str = "raise",
    rng: Seed = None,
    device: DeviceChoice = None,
) -> PermutationResult:
    """Test one least-squares coefficient by the wild bootstrap, with the null hypothesis imposed.

    The statistic is the robust t: CR1 with clusters, and HC1 without. The test suits data with few
    clusters, for which the usual p-value of that t is too small.

    Parameters
    ----------
    data : sequence of array_like
        The response and the predictors, as ``(y, X)`` or ``(y, x1, x2, ...)``.
    coefficient : int or str
        The name of the coefficient, or its position, where the intercept is 0.
    null : float
        Its value under the null hypothesis.
    clusters, weights
        As in `Wild`. If the patterns of Rademacher weights are few enough, each is used once.
    intercept : bool
        Whether the regression has an intercept.
    n_resamples, alternative, nan_policy, rng, device
        As in `permutation_test`.

    Returns
    -------
    PermutationResult
        The robust t and its p-value.

    References
    ----------
    Roodman, D., Nielsen, M. O., MacKinnon, J. G. and Webb, M. D. (2019). Fast and wild: bootstrap
    inference in Stata using boottest. The Stata Journal 19, 4-60.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import resample
    >>> x, noise = np.random.default_rng(1).normal(size=(2, 80))
    >>> result = resample.wild_test((x + noise, x), 1, clusters=np.arange(80) // 10)
    >>> print(round(result.pvalue * result.n_resamples), "of", result.n_resamples)
    2 of 256
    """
    count = whole_number(n_resamples, "n_resamples", 1, MAX_REPLICATES)
    alternative = choice(alternative, "alternative", ALTERNATIVES)
    scheme, model = Wild(clusters, weights=weights), least_squares(intercept=intercept)
    with (
        open_plan(
            data, model, scheme, replicates=count, nan_policy=nan_policy, device=device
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
        scores = weights @ self._loadings @ self._overlaps.T
        scores -= weights * self._effects
        scores *= scores
        return weights @ self._effects / (self._correction * scores.sum(axis=1)) ** 0.5
