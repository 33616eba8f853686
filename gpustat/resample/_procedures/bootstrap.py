"""The bootstrap."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import choice, real_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._core.types import Axes, Data, DeviceChoice, ResultArray, Seed
from gpustat._errors import InputError
from gpustat.resample._inference.bootstrap import STATUS_MESSAGES, BootstrapInference
from gpustat.resample._inference.influence import require_units
from gpustat.resample._inference.intervals import ConfidenceInterval, nominal_levels
from gpustat.resample._inference.plan import ResamplePlan, open_plan
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import (
    ResamplingResult,
    replicates_field,
    require_replicates,
    when_read,
)
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.types import Values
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
from gpustat.resample._statistics.catalogue import StatisticChoice, find_statistic
from gpustat.resample._statistics.classifiers import RankingDifference
from gpustat.resample._statistics.delta import delta_error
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
    """An estimate and its uncertainty, as `bootstrap` returns them.

    Attributes
    ----------
    estimate : float or ndarray
        The statistic of the data.
    standard_error : float or ndarray
        The standard deviation of the replicates.
    bias : float or ndarray
        The mean of the replicates minus the estimate.
    confidence_interval : ConfidenceInterval
        The ends of the interval.
    monte_carlo_error : ConfidenceInterval
        The standard deviation of each end from one seed to another.
    bootstrap_distribution : ndarray or None
        The replicates along the last axis, or None if they were not kept. They stay on a GPU until
        you first read them.
    confidence_level : float
        The level of the interval.
    method : str
        The kind of interval.
    n_resamples : int
        The number of replicates.
    seed : int
        Passing it as `rng` repeats the run.

    Examples
    --------
    >>> from gpustat import datasets, resample
    >>> result = resample.bootstrap((datasets.cd4(),), "mean", rng=1)
    >>> result.standard_error.round(2).tolist()
    [0.18, 0.25]
    """

    estimate: Values
    standard_error: Values
    bias: Values
    confidence_interval: ConfidenceInterval
    monte_carlo_error: ConfidenceInterval
    bootstrap_distribution: ResultArray | None = replicates_field()  # noqa: RUF009
    confidence_level: float
    method: str
    n_resamples: int
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """Return the estimates and their intervals as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each value of the statistic, with the columns `estimate`, `standard_error`,
            `bias`, `low`, `high`, `low_mc_error`, `high_mc_error` and `status`.

        Examples
        --------
        >>> from gpustat import datasets, resample
        >>> result = resample.bootstrap((datasets.cd4(),), "mean", rng=1)
        >>> result.to_frame()[["estimate", "low", "high"]].round(1)
                  estimate  low  high
        baseline       3.3  3.0   3.7
        oneyear        4.1  3.6   4.6
        """
        return self._frame(
            estimate=self.estimate,
            standard_error=self.standard_error,
            bias=self.bias,
            **self.confidence_interval._asdict(),
            low_mc_error=self.monte_carlo_error.low,
            high_mc_error=self.monte_carlo_error.high,
        )

    def plot(self, which: Hashable = None, ax: "Axes | None" = None) -> Axes:
        """Draw a histogram of the replicates, with the estimate and the interval.

        Parameters
        ----------
        which : label or int, optional
            The row of `to_frame` to draw, by its label or position. The default is the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, it makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> from gpustat import datasets, resample
        >>> result = resample.bootstrap((datasets.cd4(),), "mean", rng=1)
        >>> axes = result.plot("oneyear")
        """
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
    data: Sequence[Data] | Data,
    statistic: StatisticChoice,
    *,
    n_resamples: int = 9999,
    paired: bool = False,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "bca",
    scheme: Scheme | None = None,
    axis: int = 0,
    independent: bool = False,
    standard_error: Callable[..., Data] | None = None,
    n_inner: int | None = None,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    bootstrap_result: BootstrapResult | None = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Seed = None,
    random_state: Seed = None,
    device: DeviceChoice = None,
) -> BootstrapResult:
    """Find a confidence interval, a standard error and a bias by resampling the data.

    A call written for `scipy.stats.bootstrap` has the same meaning here.

    Parameters
    ----------
    data : sequence of array_like
        The samples, such as ``(x,)`` or ``(x, y)``.
    statistic : str or callable or statistic
        A name such as "mean", an object such as ``quantile(0.9)``, or a function of the samples.
        The function may be plain, vectorised with an `axis` argument, or compiled by Numba.
    n_resamples : int
        The number of resamples to draw.
    paired : bool
        Whether to resample the observations of all samples together, as rows.
    confidence_level : float
        The level of the interval.
    alternative : {"two-sided", "less", "greater"}
        "less" leaves the lower end open, and "greater" the upper end.
    method : {"bca", "percentile", "basic", "studentized", "double"}
        The kind of interval.
    scheme : Strata, Clusters, Blocks, Wild or Parametric, optional
        What to resample. The default is single observations.
    axis : int
        The axis of the observations. Any other axes are a batch of data sets.
    independent : bool
        Whether each data set of a batch gets its own draws, as a simulation study needs.
    standard_error : callable, optional
        For "studentized", a function that gives the standard error of the samples. The default is
        the delta method for a statistic of moments, and otherwise a bootstrap of each resample.
    n_inner : int, optional
        The size of the bootstrap of each resample: by default 100 for "studentized" and 499 for
        "double". Giving it rules out the delta method.
    nan_policy : {"raise", "omit"}
        "omit" leaves NaN out of each data set. Paired samples lose the whole row.
    keep_replicates : bool, optional
        Whether the result holds the replicates. By default it does if they take at most 1 GB and
        half of the memory budget.
    bootstrap_result : BootstrapResult, optional
        An earlier result, ours or SciPy's, to whose replicates `n_resamples` more are added. It is
        not allowed for "studentized" and "double".
    vectorized : bool, optional
        Whether a function takes `axis`. By default its signature decides.
    batch : int, optional
        The most resamples to hand to a function at once. By default, time and memory decide.
    rng : int or numpy.random.Generator, optional
        The seed. Without one, the result's `seed` repeats the run.
    random_state : int or numpy.random.Generator, optional
        SciPy's older name for `rng`.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    BootstrapResult
        The estimate, its standard error and bias, and the interval.

    Notes
    -----
    BCa's acceleration comes from a jackknife of the scheme's units: observations, clusters, or
    blocks that do not overlap. A parametric scheme uses observations. The acceleration is 0 if no
    unit changes the statistic, as for the median of ratings. Where the jackknife would take
    quadratic time, a sample of over 5,000 units is left out in ``n_resamples / 5`` random groups,
    and at least 100. That moves the ends by less than their Monte Carlo error.

    References
    ----------
    Efron, B. (1987). Better bootstrap confidence intervals. Journal of the American Statistical
    Association 82, 171-185.

    DiCiccio, T. J. and Efron, B. (1996). Bootstrap confidence intervals. Statistical Science 11,
    189-228.

    Examples
    --------
    >>> from gpustat import datasets, resample
    >>> cd4 = datasets.cd4()
    >>> result = resample.bootstrap((cd4.baseline, cd4.oneyear), "pearson", paired=True, rng=1)
    >>> low, high = result.confidence_interval
    >>> print(f"{result.estimate:.2f}, from {low:.2f} to {high:.2f}")
    0.72, from 0.51 to 0.86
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
    may_use_delta = method == "studentized" and n_inner is None

    def replicates(checked: Statistic, _: Samples) -> int:
        return new if may_use_delta and _has_delta(checked, scheme) else new * (1 + inner)

    with open_plan(
        data,
        find_statistic(statistic, vectorized, batch),
        scheme,
        replicates=replicates,
        paired=paired,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
        calls_user=standard_error is not None,
    ) as plan:
        _check_scheme_applies(plan)
        earlier = _earlier_replicates(bootstrap_result, plan, method)
        count = whole_number(new + earlier.shape[-1], "the number of replicates", 2, MAX_REPLICATES)
        seed, key = seed_and_key(random_state if rng is None else rng)
        error: Statistic | None = None
        if standard_error is not None:
            error = Function(standard_error, vectorized, batch)
        elif may_use_delta and _has_delta(plan.statistic, scheme):
            error = delta_error(plan.statistic, plan.samples)
        inference = BootstrapInference(
            plan, method, levels, count, earlier, key, independent, error, inner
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
