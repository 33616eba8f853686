"""The bootstrap."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend.device import CPU
from gpustat._core.checks import choice, fraction, only, whole_number
from gpustat._core.status import report
from gpustat._core.streams import MOST_REPLICATES, seed_and_key
from gpustat.resample._catalogue import statistic_on_device
from gpustat.resample._intervals import TROUBLES, ConfidenceInterval, acceleration, infer
from gpustat.resample._plans import Draws
from gpustat.resample._result import ResamplingResult
from gpustat.resample._samples import as_sequence, check_samples

if TYPE_CHECKING:
    import pandas as pd

_METHOD_NAMES = {"bca": "BCa", "percentile": "percentile", "basic": "basic"}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapResult(ResamplingResult):
    """An estimate and its uncertainty. The replicates are the distribution's last axis."""

    estimate: Any
    standard_error: Any
    bias: Any
    confidence_interval: ConfidenceInterval
    bootstrap_distribution: Any
    confidence_level: float
    method: str

    def to_frame(self) -> "pd.DataFrame":
        """A row per data set."""
        return self._frame(
            estimate=self.estimate,
            standard_error=self.standard_error,
            bias=self.bias,
            **self.confidence_interval._asdict(),
        )

    def _heading(self) -> str:
        return (
            f"Bootstrap of {self.name}: {100 * self.confidence_level:g}% "
            f"{_METHOD_NAMES[self.method]} interval, "
            f"{self.bootstrap_distribution.shape[-1]:,} resamples, seed {self.seed}"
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
    scheme: None = None,
    axis: int = 0,
    independent: bool = False,
    vectorized: bool | None = None,
    batch: int | None = None,
    rng: Any = None,
    device: str | None = None,
) -> BootstrapResult:
    """A confidence interval, standard error and bias, by resampling with replacement.

    Args:
        data: A sequence of samples, such as `(x,)` or `(x, y)`.
        statistic: "mean", "median", "var", "std", "pearson", "ratio", "mean_difference",
            "welch_t", `quantile(p)`, or a function of the samples.
        paired: Resample the samples' observations together, as rows.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper.
        method: "bca", "percentile" or "basic".
        scheme: Must be None: single observations are resampled.
        axis: The axis of the observations. Any others are a batch of data sets.
        independent: Give each data set its own draws, as a simulation study needs.
        vectorized: Whether a function takes `axis`. By default its signature tells.
        batch: The most resamples to hand a function at once. By default time and memory tell.
        rng: Whatever `numpy.random.default_rng` takes.
    """
    count = whole_number(n_resamples, "n_resamples", 2, MOST_REPLICATES)
    method = choice(method, "method", _METHOD_NAMES)
    tail = 1 - fraction(confidence_level, "confidence_level")
    sides = {"two-sided": [tail / 2, 1 - tail / 2], "less": [0, 1 - tail], "greater": [tail, 1]}
    levels = np.array(sides[choice(alternative, "alternative", sides)])
    only(None, scheme, "scheme")
    data = as_sequence(data)
    with (
        statistic_on_device(statistic, vectorized, batch, device, data) as (statistic, place),
        np.errstate(divide="ignore", invalid="ignore"),
    ):
        samples = check_samples(data, axis, paired, least=2)
        estimate = statistic.value(samples)
        CPU.require(40 * estimate.size * count, "the replicates", "lower n_resamples")
        seed, key = seed_and_key(rng)
        groups = len(samples.groups)
        draws = [Draws(key, group, groups if independent else 0) for group in range(groups)]
        replicates = statistic.resampled(samples, draws, place)
        distribution = replicates.collect(estimate.shape, count, place, "bootstrap")
        skew = np.zeros(estimate.shape)
        if method == "bca":
            skew = acceleration([statistic.jackknife(samples, group) for group in samples.groups])
        found = infer(
            estimate.ravel(), distribution.reshape(-1, count), levels, method, skew.ravel()
        )

    low, high, error, bias = (
        place.deliver(values.reshape(estimate.shape))
        for values in (*found.ends.T, found.standard_error, found.bias)
    )
    return BootstrapResult(
        estimate=place.deliver(estimate),
        standard_error=error,
        bias=bias,
        confidence_interval=ConfidenceInterval(low, high),
        bootstrap_distribution=place.deliver(distribution),
        confidence_level=confidence_level,
        method=method,
        name=statistic.name,
        seed=seed,
        status=report(found.status.reshape(estimate.shape), TROUBLES, "data sets"),
        labels=samples.labels,
        device=place.name,
    )
