"""Where a filter stopped."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.types import ResultArray
from gpustat._errors import InputError
from gpustat.kalman._kernels.system import EMPTY, NEGLIGIBLE, Moments, Structure
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._models.covariances import root
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._series.batch import Batch, Rows
from gpustat.kalman._series.layout import Layout, rows_named
from gpustat.kalman._series.reading import is_labelled


@dataclass(frozen=True, repr=False, eq=False)
class State:
    """The state one step past the data. Pass it as `state=` to go on with more of them.

    It resumes exactly, even in the diffuse phase, which `mean` and `cov` alone cannot describe. It
    can be pickled, and it remembers the dates and names of its series.

    Examples
    --------
    >>> from gpustat import kalman
    >>> level = kalman.StateSpace(transition=1, design=1, state_cov=1469, obs_cov=15099)
    >>> state = kalman.filter(level, [1120, 1160]).state
    >>> kalman.filter(level, [963], state=state).state
    State(1 series, 1 state(s), after 3 steps)
    """

    _moments: Moments
    _is_root: bool
    _totals: Totals
    _steps: Integers
    _layout: Layout  # Its timeline starts at the next step.

    @property
    def mean(self) -> ResultArray:
        """The mean, as (series, states) on the host. It is NaN for a state that is diffuse."""
        return self._layout.restore(self._marginal[0])

    @property
    def cov(self) -> ResultArray:
        """The covariance, as (series, states, states) on the host."""
        return self._layout.restore(self._marginal[1])

    def __repr__(self) -> str:
        series, _, _, states = self._moments.mean.shape
        steps = self._steps.max(initial=0)
        return f"State({series:,} series, {states} state(s), after {steps:,} steps)"

    @cached_property
    def _marginal(self) -> tuple[Floats, Floats]:
        mean, cov, loadings, equations = (a[:, 0] for a in self._of_series(slice(None), False))
        count, error_var = loadings.shape[2], equations[:, None, :, -1]
        inverse = np.linalg.inv(np.nan_to_num(equations[..., :count]) + np.eye(count))
        weights = loadings @ inverse
        weights[np.abs(weights) <= NEGLIGIBLE * (np.abs(loadings) @ np.abs(inverse))] = 0
        weights[((weights != 0) & (error_var == EMPTY)).any(axis=2)] = np.nan
        shift = (weights @ equations[..., count, None])[..., 0]
        return mean[:, 0] + shift, cov + (weights * error_var) @ weights.mT

    def _of_series(self, rows: Rows, as_root: bool) -> Moments:
        moments = Moments._make(array[rows] for array in self._moments)
        if as_root == self._is_root:
            return moments
        cov = root(np.nan_to_num(moments.cov)) if as_root else moments.cov @ moments.cov.mT
        return moments._replace(cov=cov)

    def _only(self, rows: Integers) -> "State":
        return replace(
            self,
            _moments=Moments._make(array[rows] for array in self._moments),
            _totals=Totals._make(array[rows] for array in self._totals),
            _steps=self._steps[rows],
            _layout=self._layout.only(rows, len(self._steps)),
        )

    def _require_match(self, structure: Structure, series: int) -> None:
        self._require_sizes(series, structure.reported, structure.diffuse_states)
        if structure.varies and len(np.unique(self._steps)) > 1:
            raise InputError("a time-varying model cannot resume series of different lengths")

    def _require_sizes(self, *wanted: int) -> None:
        if (saved := (len(self._steps), *self._moments.loadings.shape[2:])) != wanted:
            sizes = "{} series of {} state(s), {} diffuse".format
            raise InputError(f"state is for {sizes(*saved)}, but this call has {sizes(*wanted)}")


def resumed_rows(model: Nonlinear, batch: Batch, saved: Layout, steps: Any) -> Integers | None:
    """Where y's series are in a state that has these labels and steps, if they need matching."""
    rows = rows_named(batch.layout.names, saved.names, "the state")
    if rows is not None and model._series_count and model._series_names is None:
        raise InputError(
            "the model's arrays go with the series by position, so y must have the state's "
            f"series in the state's order: {saved.names.tolist()[:10]}"
        )
    has_times = batch.layout.times is not None or batch.layout.timeline is not None
    is_dated = has_times and all(map(is_labelled, model._inputs.values()))
    if model._inputs and not is_dated and len(np.unique(steps)) > 1:
        raise InputError("inputs without dates cannot resume series of different lengths")
    return rows
