"""The bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import choice, real_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._errors import InputError
from gpustat.resample._inference.bootstrap import STATUS_MESSAGES, BootstrapInference
from gpustat.resample._inference.influence import require_units
from gpustat.resample._inference.intervals import ConfidenceInterval, nominal_levels
from gpustat.resample._inference.plan import ResamplePlan, open_plan
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import (
    ReplicatesField,
    ResamplingResult,
    require_replicates,
    when_read,
)
from gpustat.resample._samples.samples import Samples
from gpustat.resample._schemes.options import (
    Blocks,
    Clusters,
    Parametric,
    Scheme,
    Strata,
    Wild,
    check_scheme,
)
from gpustat.resample._statistics.base import BuiltIn, Statistic
from gpustat.resample._statistics.catalogue import find_statistic
from gpustat.resample._statistics.classifiers import RankingDifference
from gpustat.resample._statistics.delta import DeltaError
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.moments import MomentStatistic

if TYPE_CHECKING:
    import pandas as pd

METHODS = {
    "bca": "BCa",
    "percentile": "percentile",
    "basic": "basic",
    "studentized": "studentized",
    "double": "double bootstrap",
}
_INNER = {"studentized": 100, "double": 499}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapResult(ResamplingResult):
    """An estimate and its uncertainty.

    Attributes:
        monte_carlo_error: The standard deviation of each endpoint from one seed to another.
        bootstrap_distribution: The replicates along the last axis, or None if they were not kept.
            They stay on a GPU until this is first read.
        seed: Repeats the run when passed as `rng`.
    """

    estimate: Any
    standard_error: Any
    bias: Any
    confidence_interval: ConfidenceInterval
    monte_carlo_error: ConfidenceInterval
    bootstrap_distribution: Any = ReplicatesField()  # noqa: RUF009
    confidence_level: float
    method: str
    n_resamples: int
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """A row for each value of the statistic."""
        return self._frame(
            estimate=self.estimate,
            standard_error=self.standard_error,
            bias=self.bias,
            **self.confidence_interval._asdict(),
            low_mc_error=self.monte_carlo_error.low,
            high_mc_error=self.monte_carlo_error.high,
        )

    def plot(self, which: Any = None, ax: Any = None) -> Any:
        """Draw the replicates of one row of `to_frame`, with its interval. Returns the axes."""
        row = self._row(which)
        estimate, low, high = self.to_frame()[["estimate", "low", "high"]].iloc[row]
        marks = {f"estimate {estimate:.4g}": estimate, self._interval: [low, high]}
        replicates = require_replicates(self.bootstrap_distribution).reshape(-1, self.n_resamples)[
            row
        ]
        return histogram(replicates, self._title(row), marks, ax)

    @property
    def _interval(self) -> str:
        return f"{100 * self.confidence_level:g}% {METHODS[self.method]} interval"

    def _heading(self) -> str:
        return (
            f"Bootstrap of {self.name}: {self._interval}, {self.n_resamples:,} resamples of "
            f"{self.unit}, seed {self.seed}"
        )


def bootstrap(
    data: Any,
    statistic: Any,
    *,
    n_resamples: int = 9999,
    paired: bool = False,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "bca",
    scheme: Scheme | None = None,
    axis: int = 0,
    independent: bool = False,
    standard_error: Any = None,
    n_inner: int | None = None,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    bootstrap_result: Any = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Any = None,
    random_state: Any = None,
    device: str | None = None,
) -> BootstrapResult:
    """A confidence interval, standard error and bias, by resampling.

    Args:
        data: A sequence of samples, such as `(x,)` or `(x, y)`.
        statistic: A name such as "mean", an object such as `quantile(p)`, or a function of the
            samples: plain, vectorised with `axis`, or compiled by Numba.
        paired: Resample the samples' observations together, as rows.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper.
        method: "bca", "percentile", "basic", "studentized" or "double".
        scheme: `Strata`, `Clusters`, `Blocks`, `Wild` or `Parametric`.
        axis: The axis of the observations. Any others are a batch of data sets.
        independent: Give each data set its own draws, as a simulation study needs.
        standard_error: For "studentized", a function of the samples. The default is the delta
            method for statistics of moments, and else a bootstrap within each resample.
        n_inner: The size of that bootstrap (100), or of the one for "double" (499).
        nan_policy: "raise", or "omit" to leave NaN out of each data set.
        keep_replicates: By default they are kept if they take at most 1 GB and half of the memory.
        bootstrap_result: An earlier result, whose replicates are joined by `n_resamples` more.
        vectorized: Whether a function takes `axis`. By default its signature tells.
        batch: The most resamples to hand a function at once. By default time and memory tell.
        rng: Whatever `numpy.random.default_rng` takes. `random_state` is its older name.
    """
    method = choice(method, "method", METHODS)
    levels = nominal_levels(confidence_level, alternative)
    scheme = check_scheme(scheme, Strata, Clusters, Blocks, Wild, Parametric)
    new = whole_number(
        n_resamples, "n_resamples", 2 if bootstrap_result is None else 0, MAX_REPLICATES
    )
    if standard_error is not None and not (callable(standard_error) and method == "studentized"):
        raise InputError("standard_error must be a function, and is for method='studentized'")
    if n_inner is not None and (method not in _INNER or standard_error is not None):
        raise InputError("n_inner is for method='double', or 'studentized' without standard_error")
    inner = _INNER.get(method, 0) if n_inner is None else whole_number(n_inner, "n_inner", 2, 10**7)

    def replicates(checked: Statistic, _: Samples) -> int:
        uses_delta = method == "studentized" and n_inner is None and _has_delta(checked, scheme)
        return new if uses_delta else new * (1 + inner)

    with open_plan(
        data,
        find_statistic(statistic, vectorized, batch),
        scheme,
        replicates=replicates,
        paired=paired,
        by_rows=paired,
        min_size=2,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
        calls_user=standard_error is not None,
    ) as plan:
        _check_scheme_applies(plan)
        earlier = _earlier_replicates(bootstrap_result, plan, method)
        count = whole_number(new + earlier.shape[-1], "the number of replicates", 2, MAX_REPLICATES)
        seed, key = seed_and_key(random_state if rng is None else rng)
        error = None if standard_error is None else Function(standard_error, vectorized, batch)
        delta = _delta_error(plan) if method == "studentized" and n_inner is None else None
        inference = BootstrapInference(
            plan, method, levels, count, earlier, key, independent, error or delta, inner
        )
        summary = inference.run(keep_replicates)

    return BootstrapResult(
        estimate=plan.to_output(summary.estimate),
        standard_error=plan.to_output(summary.standard_error),
        bias=plan.to_output(summary.bias),
        confidence_interval=ConfidenceInterval(
            *(plan.to_output(summary.ends[..., e]) for e in (0, 1))
        ),
        monte_carlo_error=ConfidenceInterval(
            *(plan.to_output(summary.errors[..., e]) for e in (0, 1))
        ),
        bootstrap_distribution=when_read(plan.in_shape(summary.replicates), plan.device),
        confidence_level=confidence_level,
        method=method,
        n_resamples=count,
        seed=seed,
        name=plan.statistic.name,
        unit=plan.unit,
        status=report(summary.status.reshape(plan.shape), STATUS_MESSAGES, "data sets"),
        labels=plan.labels,
        device=plan.device.name,
    )


def _check_scheme_applies(plan: ResamplePlan) -> None:
    statistic, samples = plan.statistic, plan.samples
    if not samples.has_missing:
        require_units(samples)
    model = plan.scheme.model if isinstance(plan.scheme, Parametric) else None
    if isinstance(model, str) and isinstance(statistic, RankingDifference):
        raise InputError(f"the {model} model cannot draw the labels of {statistic.name!r}")
    if isinstance(plan.scheme, Wild) and isinstance(statistic, BuiltIn):
        is_regression = len(samples.groups[0]) > 1
        if not getattr(statistic, "is_linear", False) or is_regression != statistic.is_rowwise:
            raise InputError(
                "the wild bootstrap suits 'least_squares', 'mean' and unpaired 'mean_difference', "
                f"but would give {'paired ' * is_regression}{statistic.name!r} a wrong spread"
            )


def _has_delta(statistic: Statistic, scheme: Scheme) -> TypeGuard[MomentStatistic]:
    """Whether the delta method applies. Blocks break the independence that it assumes."""
    return isinstance(statistic, MomentStatistic) and not isinstance(scheme, Blocks)


def _delta_error(plan: ResamplePlan) -> DeltaError | None:
    if _has_delta(statistic := plan.statistic, plan.scheme):
        return DeltaError(name="standard error", statistic=statistic)
    return None


def _earlier_replicates(result: Any, plan: ResamplePlan, method: str) -> Floats:
    if result is None:
        return plan.nan_array(0)
    if method in _INNER:
        raise InputError(f"bootstrap_result cannot be continued with method={method!r}")
    if getattr(result, "bootstrap_distribution", None) is None:
        raise InputError("bootstrap_result must hold a bootstrap_distribution")
    replicates = to_host(real_array(result.bootstrap_distribution, "bootstrap_distribution"))
    if replicates.shape[:-1] != plan.shape or replicates.ndim == 0:
        raise InputError(
            f"bootstrap_result has replicates of the shape {replicates.shape}, but the statistic "
            f"has the shape {plan.shape}"
        )
    return replicates.reshape(*plan.grid, replicates.shape[-1])
