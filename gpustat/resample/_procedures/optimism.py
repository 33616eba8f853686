"""The bootstrap's correction for the optimism of a score on the training data (Efron 1983)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers, as_array, picked, to_host
from gpustat._backend.device import CPU
from gpustat._core.checks import real_array, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MAX_REPLICATES, seed_and_key
from gpustat._core.types import Data, DeviceChoice, ResultArray, Seed
from gpustat._errors import InputError
from gpustat.resample._inference.distribution import Distribution
from gpustat.resample._inference.plan import open_plan
from gpustat.resample._procedures.result import ResamplingResult
from gpustat.resample._samples.labels import align
from gpustat.resample._samples.types import Values
from gpustat.resample._schemes.lookup import bootstrap_resampler
from gpustat.resample._schemes.options import Blocks, Clusters, Scheme, Strata, check_scheme
from gpustat.resample._statistics.fallback import HostFallback
from gpustat.resample._statistics.function import Function
from gpustat.resample._statistics.replicates import Replicates

if TYPE_CHECKING:
    import pandas as pd

_STATUS_MESSAGES = {
    "undefined": "the score is not finite, so neither is its correction",
    "partial": "the score is NaN for some resamples, which were left out",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OptimismResult(ResamplingResult):
    """A procedure's score on its own data, and what it is likely to score on new data.

    Attributes
    ----------
    apparent : float or ndarray
        The score of the model on the data that it was fitted to.
    optimism : float or ndarray
        The mean of `optimism_distribution`.
    corrected : float or ndarray
        The apparent score minus the optimism.
    monte_carlo_error : float or ndarray
        The standard deviation of `optimism`, and so of `corrected`, from one seed to another.
    optimism_distribution : ndarray
        For the model of each resample, its score on that resample minus its score on the data.
    n_resamples : int
        The number of resamples.
    seed : int
        Passing it as `rng` repeats the run.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import datasets, resample
    >>> def fit(x, y):
    ...     return np.polyfit(x, y, 2)
    >>> def r_squared(model, x, y):
    ...     return 1 - np.mean((y - np.polyval(model, x)) ** 2) / np.var(y)
    >>> x, y = datasets.cd4().to_numpy().T
    >>> result = resample.optimism((x, y), fit, r_squared, rng=1)
    >>> print(result.corrected < result.apparent)
    True
    """

    apparent: Values
    optimism: Values
    corrected: Values
    monte_carlo_error: Values
    optimism_distribution: ResultArray
    n_resamples: int
    seed: int

    def to_frame(self) -> "pd.DataFrame":
        """Return the scores as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each score, with the columns `apparent`, `optimism`, `corrected`, `mc_error`
            and `status`.

        Examples
        --------
        >>> from gpustat import resample
        >>> result = resample.optimism(([1, 2, 4, 8],), max, lambda top, x: top - x.mean(), rng=1)
        >>> result.to_frame()["apparent"].tolist()
        [4.25]
        """
        return self._frame(
            apparent=self.apparent,
            optimism=self.optimism,
            corrected=self.corrected,
            mc_error=self.monte_carlo_error,
        )

    def _heading(self) -> str:
        resamples = f"{self.n_resamples:,} resamples of {self.unit}"
        return f"Optimism of {self.name}: {resamples}, seed {self.seed}"


def optimism(
    data: "pd.DataFrame | Sequence[Data]",
    fit: Callable[..., object],
    score: Callable[..., Data],
    *,
    n_resamples: int = 200,
    scheme: Scheme | None = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> OptimismResult:
    """Correct the score that a procedure gets on the data that it was fitted to.

    The procedure is fitted to each resample. Its optimism is the mean amount by which that model
    scores higher on the resample than on the data.

    Parameters
    ----------
    data : pandas.DataFrame or sequence of array_like
        A frame, or arrays and frames such as ``(X, y)``, with a row for each observation.
    fit : callable
        ``fit(*data)`` returns a model. It must include every step that looks at the outcome, such
        as the selection of variables.
    score : callable
        ``score(model, *data)`` returns a number, or several.
    n_resamples : int
        The number of resamples.
    scheme : Strata, Clusters or Blocks, optional
        What to resample. The default is single rows.
    rng, device
        As in `bootstrap`, which draws the same rows from the same seed.

    Returns
    -------
    OptimismResult
        The apparent score, its optimism and the corrected score.

    References
    ----------
    Efron, B. (1983). Estimating the error rate of a prediction rule: improvement on
    cross-validation. Journal of the American Statistical Association 78, 316-331.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import datasets, resample
    >>> def fit(x, y):
    ...     return np.polyfit(x, y, 2)
    >>> def r_squared(model, x, y):
    ...     return 1 - np.mean((y - np.polyval(model, x)) ** 2) / np.var(y)
    >>> x, y = datasets.cd4().to_numpy().T
    >>> result = resample.optimism((x, y), fit, r_squared, rng=1)
    >>> print(f"{result.apparent:.2f} falls to {result.corrected:.2f}")
    0.52 falls to 0.39
    """
    count = whole_number(n_resamples, "n_resamples", 2, MAX_REPLICATES)
    scheme = check_scheme(scheme, Strata, Clusters, Blocks)
    if not (callable(fit) and callable(score)):
        raise InputError("fit and score must be functions, as in fit(X, y) and score(model, X, y)")
    tables = [data] if hasattr(data, "columns") else data
    if not isinstance(tables, list | tuple) or not tables or not all(map(np.ndim, tables)):
        raise InputError("data must be a DataFrame, or a tuple of arrays such as (X, y)")
    tables = [table if hasattr(table, "iloc") else as_array(table) for table in tables]
    named = {f"data[{i}]": table for i, table in enumerate(tables)}
    aligned = align(named | scheme._inputs, scheme.is_sequential)
    tables, scheme = [aligned[name] for name in named], scheme._with_inputs(aligned)
    if len({len(table) for table in tables}) > 1:
        raise InputError(f"the data need equal numbers of rows, but have {list(map(len, tables))}")
    everything, fallback = np.arange(len(tables[0])), HostFallback()

    def rows_of(rows: Integers) -> list[Any]:
        """Each call gets copies, since it may write to them."""
        return [
            table.take(rows, axis=0)
            if isinstance(table, np.ndarray) or hasattr(table, "iloc")
            else fallback.argument(picked(table, rows))
            for table in tables
        ]

    def fit_and_score(rows: Integers) -> Floats:
        """The model's score on the rows that it was fitted to, and on all rows."""
        model = fit(*rows_of(rows))
        both = [score(model, *rows_of(part)) for part in (rows, everything)]
        return np.array(
            [x if isinstance(x, float) else to_host(real_array(x, "the score")) for x in both]
        )

    def scores(rows: Integers) -> Floats:
        return fallback.run(lambda: fit_and_score(rows))

    scores.__name__ = getattr(score, "__name__", "score")
    statistic = Function(scores, False, None)
    with open_plan((everything,), statistic, scheme, replicates=count, device=device) as plan:
        seed, key = seed_and_key(rng)
        shape, apparent = plan.shape[1:], plan.statistic.value(plan.samples, CPU)[0].ravel()
        plan.device.require(32 * len(apparent) * count, "the scores", "lower n_resamples")
        resampler = bootstrap_resampler(plan.samples, scheme, plan.device, key, None)
        replicates = Replicates.of(plan.statistic.replicates, resampler)
        both = replicates.collect(plan.grid[0], range(count), "optimism")
        gains = plan.device.deliver(both[: len(apparent)] - both[len(apparent) :])
        gain = Distribution(gains, np.zeros_like(apparent), CPU).description
        mean, error = gain.bias, gain.std / np.sqrt(gain.present)

    status = np.select([~np.isfinite(apparent - mean), gain.missing > 0], [1, 2])
    return OptimismResult(
        apparent=apparent.reshape(shape)[()],
        optimism=mean.reshape(shape)[()],
        corrected=(apparent - mean).reshape(shape)[()],
        monte_carlo_error=error.reshape(shape)[()],
        optimism_distribution=gains.reshape(*shape, count),
        n_resamples=count,
        seed=seed,
        name=plan.statistic.name,
        unit=plan.unit,
        status=report(status.reshape(shape), _STATUS_MESSAGES, "scores"),
        labels=None,
        device=plan.device.name,
    )
