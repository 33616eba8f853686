"""Permutation tests."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.device import CPU
from gpustat._core.checks import choice
from gpustat._core.status import report
from gpustat._core.streams import seed_and_key
from gpustat._core.types import Axes, Data, DeviceChoice, ResultArray, Seed
from gpustat._errors import InputError
from gpustat.resample._inference.plan import UNDEFINED, Part, ResamplePlan, open_plan
from gpustat.resample._inference.pvalues import ALTERNATIVES, STATUS_MESSAGES, pvalues
from gpustat.resample._procedures.plot import histogram
from gpustat.resample._procedures.result import (
    ResamplingResult,
    replicates_field,
    require_replicates,
    when_read,
)
from gpustat.resample._samples.samples import Samples
from gpustat.resample._samples.types import Values
from gpustat.resample._schemes.arrangements import check_count
from gpustat.resample._schemes.options import Clusters, Scheme, Strata, check_scheme
from gpustat.resample._schemes.permutations import Permuter, permuter
from gpustat.resample._statistics.base import MIN_SHARING_SETS, BuiltIn, Statistic
from gpustat.resample._statistics.catalogue import StatisticChoice, find_statistic
from gpustat.resample._statistics.classifiers import ModelDifference, RankingDifference
from gpustat.resample._statistics.comparisons import ChiSquare
from gpustat.resample._statistics.moments import MomentStatistic
from gpustat.resample._statistics.replicates import Replicates

if TYPE_CHECKING:
    import pandas as pd

TYPES = "independent", "samples", "pairings"
_PART_REPLICATES = 10_000  # Parts are sized for this many; more are counted in slabs.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PermutationResult(ResamplingResult):
    """A test, as `permutation_test`, `wild_test` and `mantel` return it.

    Attributes
    ----------
    statistic : float or ndarray
        The statistic of the data.
    pvalue : float or ndarray
        The share of arrangements that are at least as extreme. The data count among random ones.
    null_distribution : ndarray or None
        The statistic of each arrangement along the first axis, or None if they were not kept. They
        stay on a GPU until you first read them.
    exact : bool
        Whether every arrangement of the data was used once, in place of a random sample of them.
    alternative : str
        The alternative hypothesis.
    n_resamples : int
        The number of arrangements that were used.
    seed : int
        Passing it as `rng` repeats the run.
    test : str
        The name of the test.

    Examples
    --------
    >>> from gpustat import resample
    >>> result = resample.permutation_test(([7, 9, 8], [1, 4, 2]), "mean_difference")
    >>> print(result.pvalue, result.exact, result.n_resamples)
    0.1 True 20
    """

    statistic: Values
    pvalue: Values
    null_distribution: ResultArray | None = replicates_field()  # noqa: RUF009
    exact: bool
    alternative: str
    n_resamples: int
    seed: int
    test: str = "Permutation test"

    def to_frame(self) -> "pd.DataFrame":
        """Return the tests as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each value of the statistic, with the columns `statistic`, `pvalue` and
            `status`.

        Examples
        --------
        >>> from gpustat import resample
        >>> result = resample.permutation_test(([7, 9, 8], [1, 4, 2]), "mean_difference")
        >>> result.to_frame().round(2)
                         statistic  pvalue status
        mean_difference       5.67     0.1     ok
        """
        return self._frame(statistic=self.statistic, pvalue=self.pvalue)

    def plot(self, which: Hashable = None, ax: "Axes | None" = None) -> Axes:
        """Draw a histogram of the null distribution, with the observed statistic.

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
        >>> from gpustat import resample
        >>> result = resample.permutation_test(([7, 9, 8], [1, 4, 2]), "mean_difference")
        >>> axes = result.plot()
        """
        row = self._row(which)
        observed, pvalue = self.to_frame()[["statistic", "pvalue"]].iloc[row]
        null = require_replicates(self.null_distribution).reshape(self.n_resamples, -1)[:, row]
        marks = {f"observed {observed:.4g}, p = {pvalue:.4g}": observed}
        return histogram(null, self._title(row), marks, ax)

    def _heading(self) -> str:
        return f"{self.test} of {self.name}, {self.alternative}: {describe_arrangements(self)}"


def describe_arrangements(result: Any) -> str:
    count = f"{result.n_resamples:,} arrangements of {result.unit}"
    return f"all {count}" if result.exact else f"{count} at random, seed {result.seed}"


def permutation_test(
    data: Sequence[Data] | Data,
    statistic: StatisticChoice,
    *,
    permutation_type: str = "independent",
    n_resamples: float = 9999,
    alternative: str = "two-sided",
    scheme: Scheme | None = None,
    axis: int = 0,
    nan_policy: str = "raise",
    keep_replicates: bool | None = None,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Seed = None,
    random_state: Seed = None,
    device: DeviceChoice = None,
) -> PermutationResult:
    """Test a hypothesis under which the observations could as well be arranged otherwise.

    A call written for `scipy.stats.permutation_test` has the same meaning here. Values of the
    statistic that differ only by the rounding of the data count as ties.

    Parameters
    ----------
    data, statistic
        As in `bootstrap`.
    permutation_type : {"independent", "samples", "pairings"}
        With "independent", observations move between samples. With "samples", the values within a
        row do, or a lone sample changes signs. With "pairings", each sample is shuffled. A
        difference between two models, such as "auc_difference", always swaps them within rows.
    n_resamples : int or numpy.inf
        The number of random arrangements. If there are no more than this in all, each is used once.
    alternative : {"two-sided", "less", "greater", "absolute"}
        "two-sided" doubles the smaller tail. "absolute" counts the values that are at least as far
        from the centre of the null distribution.
    scheme : Strata or Clusters, optional
        Strata to permute within, or clusters that move as one.
    axis, nan_policy, keep_replicates, vectorized, batch, rng, random_state, device
        As in `bootstrap`.

    Returns
    -------
    PermutationResult
        The statistic, its p-value and the null distribution.

    Notes
    -----
    Pairings are counted as in SciPy, with every sample shuffled. A built-in statistic holds the
    first sample fixed if that makes it possible to use every pairing.

    References
    ----------
    Phipson, B. and Smyth, G. K. (2010). Permutation p-values should never be zero. Statistical
    Applications in Genetics and Molecular Biology 9, article 39.

    Examples
    --------
    >>> from gpustat import resample
    >>> treated, control = [12, 15, 11, 18, 14], [9, 12, 8, 10, 7]
    >>> result = resample.permutation_test((treated, control), "mean_difference")
    >>> print(f"difference {result.statistic:.1f}, p = {result.pvalue:.3f}")
    difference 4.8, p = 0.024
    """
    chosen = find_statistic(statistic, vectorized, batch)
    kind = _kind(choice(permutation_type, "permutation_type", TYPES), chosen)
    alternative = choice(alternative, "alternative", ALTERNATIVES)
    max_count, scheme = check_count(n_resamples), check_scheme(scheme, Strata, Clusters)

    def arrangements(checked: Statistic, samples: Samples) -> int:
        built_in = checked if isinstance(checked, BuiltIn) else None
        _check_type_applies(kind, samples, built_in)
        return permuter(kind, samples, CPU, 0, max_count, built_in is not None).arrangements.count

    with open_plan(
        data,
        chosen,
        scheme,
        replicates=arrangements,
        paired=kind != "independent",
        by_rows=kind == "pairings",
        min_size=1,
        axis=axis,
        nan_policy=nan_policy,
        device=device,
    ) as plan:
        built_in = plan.statistic if isinstance(plan.statistic, BuiltIn) else None
        if built_in and built_in.omnibus and alternative == "two-sided":
            alternative = "greater"
        seed, key = seed_and_key(random_state if rng is None else rng)

        def permuter_of(samples: Samples) -> Permuter:
            return permuter(kind, samples, plan.device, key, max_count, built_in is not None)

        # With missing values, data sets differ in their arrangements; complete data have the most.
        whole = permuter_of(plan.samples)
        count, exact = whole.arrangements.extent
        null = plan.allocate_replicates(count, keep_replicates)
        observed = plan.nan_array()
        pvalue = plan.nan_array()
        status = np.full(plan.grid, UNDEFINED)

        def work(part: Part, out: Array | None, *results: Array) -> None:
            resampler = whole if part.samples is plan.samples else permuter_of(part.samples)
            computed = _test(plan, part, resampler, alternative, out)
            for result, values in zip(results, computed, strict=True):
                result[...] = values.reshape(result.shape)

        results = null, observed, pvalue, status
        plan.run_in_parts(work, results, min(count, _PART_REPLICATES), "permutation test")

    if (null := plan.in_shape(null)) is not None:
        null = null.transpose(len(plan.shape), *range(len(plan.shape)))
    return PermutationResult(
        statistic=plan.to_output(observed),
        pvalue=plan.to_output(pvalue),
        null_distribution=when_read(null, plan.device),
        exact=exact,
        alternative=alternative,
        n_resamples=count,
        seed=seed,
        name=plan.statistic.name,
        unit=plan.unit,
        status=report(status.reshape(plan.shape), STATUS_MESSAGES, "data sets"),
        labels=plan.labels,
        device=plan.device.name,
    )


def _test(
    plan: ResamplePlan, part: Part, resampler: Permuter, alternative: str, out: Array | None
) -> tuple[Floats, Floats, Integers]:
    """The statistic, p-value and status of each of the part's rows."""
    statistic, samples = plan.statistic, part.samples
    # One pass over a few data sets takes the host less time than launches and a wait for them.
    is_one_pass = (
        isinstance(statistic, MomentStatistic | ChiSquare) and samples.data_sets < MIN_SHARING_SETS
    )
    observed = to_host(
        statistic.value(replace(samples), CPU if is_one_pass else plan.device)
    ).ravel()
    return observed, *pvalues(
        Replicates.of(statistic.replicates, resampler),
        *resampler.arrangements.extent,
        observed,
        alternative=alternative,
        centre=statistic.null_centre(*samples.sizes) if isinstance(statistic, BuiltIn) else 0.0,
        rounding=plan.tie_tolerance(part, resampler.exchangeable()),
        out=out,
        label=part.label,
    )


def _kind(permutation_type: str, statistic: Statistic) -> str:
    """Only one kind of permutation compares two models, so it need not be asked for."""
    if not isinstance(statistic, ModelDifference):
        return permutation_type
    if permutation_type == "pairings":
        raise InputError(
            f"a test of {statistic.name!r} swaps the two models within rows, so leave out "
            "permutation_type='pairings'"
        )
    return "scores" if isinstance(statistic, RankingDifference) else "samples"


def _check_type_applies(kind: str, samples: Samples, built_in: BuiltIn | None) -> None:
    if kind == "independent" and len(samples.arrays) < 2:
        raise InputError(
            "data must be at least two samples, as in (x, y); to flip the signs of one, pass "
            "permutation_type='samples'"
        )
    if kind == "pairings" and built_in and not built_in.is_rowwise:
        raise InputError(
            f"the statistic {built_in.name!r} is the same for all pairings; for paired differences "
            "pass permutation_type='samples'"
        )
