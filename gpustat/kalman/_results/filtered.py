"""The results of the filter, the smoother and the forecast."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpustat._backend.arrays import on_device_of
from gpustat.kalman._results.estimates import Estimates
from gpustat.kalman._results.state import State

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FilterResult(Estimates):
    """The state given the data up to each time. It is NaN while a state is still diffuse.

    Attributes:
        loglik: The log-likelihood of each series, with any data before a resumed state.
        cov: The whole covariance matrices with `cov="full"`, else None.
        innovations: Standardised: each observation less its prediction from earlier times and from
            the earlier variables of the same row, over the standard deviation of that difference.
            NaN where it is missing, and in the diffuse phase.
        innovation_var: The variances of those differences.
        diffuse_steps: The length of the diffuse phase.
        state: Where to resume when more observations come.
    """

    loglik: Any
    cov: Any
    innovations: Any
    innovation_var: Any
    diffuse_steps: Any
    state: State

    _TITLE = "Kalman filter"
    _PER_SERIES = "loglik", "diffuse_steps", "status"

    @property
    def prediction_errors(self) -> Any:
        """The innovations in the units of y."""
        with on_device_of(self.innovations):
            return self.innovations * self.innovation_var**0.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SmoothResult(Estimates):
    """The state given all the data. It is NaN for a diffuse state that they do not determine.

    Attributes:
        loglik: The log-likelihood of each series.
        cov: The whole covariance matrices with `cov="full"`, else None.
    """

    loglik: Any
    cov: Any

    _TITLE = "Kalman smoother"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Estimates):
    """Arrays are (series, steps, observed). The variances include that of the diffuse start."""

    _TITLE = "Forecast"

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each series and step, with each variable's `mean`, `var`, `low`, `high`."""
        arrays = {"mean": self.mean, "var": self.var, **self.interval(level)._asdict()}
        table = self._table(arrays)
        return table if self.mean.shape[-1] > 1 else table.set_axis(list(arrays), axis=1)

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()
