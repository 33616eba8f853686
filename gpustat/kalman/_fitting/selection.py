"""The choice among several specifications, series by series."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Floats, Integers, gpu_of, on_device_of, picked, to_host
from gpustat._backend.device import Device
from gpustat._core.types import DeviceChoice
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.result import Fit, aicc
from gpustat.kalman._kernels.statuses import EXACT
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._results.filtered import Forecast
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.types import Panels, PerSeries, RegressorValues

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Selection(Fitted):
    """The fits of several specifications, of which each series takes the one with the least AICc.

    A diffuse likelihood leaves out as many observations as there are diffuse states, so a plain
    comparison between unequal differences or trends would depend on the units of y. Such lists are
    compared by the likelihood of the data after the longest diffuse phase, given those before it,
    at each fit's estimates.

    Attributes
    ----------
    fits : tuple of Fit
        Each specification's fit to all the series.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> models = [kalman.ARIMA((0, 1, 0)), kalman.ARIMA((0, 1, 1))]
    >>> selection = kalman.fit(models, datasets.nile())
    >>> int(selection.choice)
    1
    """

    fits: tuple[Fit, ...]
    _criteria: Floats

    @property
    def aicc(self) -> "pd.DataFrame":
        """Each specification's AICc in a column, on a sample that makes them comparable."""
        import pandas as pd

        names = [repr(fit.specification) for fit in self.fits]
        return pd.DataFrame(self._criteria, self.fits[0].params.index, names, copy=True)

    @property
    def choice(self) -> PerSeries:
        """The position of each series' specification in the list."""
        return self._by_series(self._choice)

    @property
    def params(self) -> "pd.DataFrame":
        """Each series' estimates, with NaN for a parameter that its choice does not have."""
        return self._concatenated([fit.params for fit in self.chosen()])

    @property
    def se(self) -> "pd.DataFrame":
        """The standard errors of `params`."""
        return self._concatenated([fit.se for fit in self.chosen()])

    def chosen(self) -> list[Fit]:
        """Split the series by the specification that they chose.

        Returns
        -------
        list of Fit
            A fit for each specification that was chosen, with only the series that chose it.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> models = [kalman.ARIMA((0, 1, 0)), kalman.ARIMA((0, 1, 1))]
        >>> selection = kalman.fit(models, datasets.nile())
        >>> [fit.specification for fit in selection.chosen()]
        [ARIMA(0,1,1)]
        """
        return [self.fits[number]._only(rows) for number, rows in self._groups()]

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        parts = [
            self.fits[number]
            ._with_future(steps, regressors)
            ._only(rows)
            .forecast(steps, device=device)
            for number, rows in self._groups()
        ]
        batch = self._batch
        if not batch.layout.batched:
            return parts[0]
        layout = batch.layout.ahead(batch.up_to_last_values().lengths)
        join = Device(gpu_of(parts[0].mean)).xp.concatenate
        with on_device_of(parts[0].mean):
            mean = picked(join([part.mean for part in parts]), self._order)
            var = picked(join([part.var for part in parts]), self._order)
        status = layout.restore(np.concatenate([part.status for part in parts])[self._order])
        return Forecast(
            mean=mean,
            var=var,
            status=status,
            device=parts[0].device,
            _layout=layout,
            _names=layout.variables,
        )

    def plot(
        self, series: Hashable = None, *, steps: int = 0, regressors: RegressorValues = None
    ) -> Panels:
        row = self._batch.layout.position(series, len(self._criteria))
        return self.fits[self._choice[row]].plot(series, steps=steps, regressors=regressors)

    def to_frame(self) -> "pd.DataFrame":
        """Give each series' chosen fit as a row of a table.

        Returns
        -------
        DataFrame
            It has the column `specification`, and then those of `Fit.to_frame`.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> models = [kalman.ARIMA((0, 1, 0)), kalman.ARIMA((0, 1, 1))]
        >>> selection = kalman.fit(models, datasets.nile())
        >>> selection.to_frame()["specification"].tolist()
        ['ARIMA(0,1,1)']
        """
        frames = [
            fit.to_frame().assign(specification=repr(fit.specification)) for fit in self.chosen()
        ]
        table, names = self._concatenated(frames), list(self.params)
        figures = [name for name in frames[0].columns[:-1] if name.removeprefix("se_") not in names]
        return table[["specification", *names, *(f"se_{name}" for name in names), *figures]]

    @property
    def _choice(self) -> Integers:
        criteria = np.nan_to_num(self._criteria, nan=np.inf)  # An infinite AICc beats no fit.
        is_exact = np.column_stack([fit._solution.status == EXACT for fit in self.fits])
        return np.where(is_exact, -np.inf, criteria).argmin(axis=1)

    @property
    def _status(self) -> Integers:
        table = np.array([fit._status for fit in self.fits])
        return np.take_along_axis(table, self._choice[None], axis=0).ravel()

    @property
    def _batch(self) -> Batch:
        return self.fits[0]._batch

    @property
    def _order(self) -> Integers:
        """Takes series that are grouped by their choice back to the user's order."""
        return np.argsort(np.argsort(self._choice, kind="stable"))

    def _groups(self) -> list[tuple[int, Integers]]:
        choice = self._choice
        numbers = np.unique(choice) if len(choice) else [0]
        return [(number, np.flatnonzero(choice == number)) for number in numbers]

    def _concatenated(self, frames: "list[pd.DataFrame]") -> "pd.DataFrame":
        import pandas as pd

        return pd.concat(frames).iloc[self._order]

    def _heading(self) -> str:
        return f"Choice by AICc: {len(self._criteria):,} series, {len(self.fits)} specifications"

    def _summary(self) -> "pd.DataFrame":
        series = np.bincount(self._choice, minlength=len(self.fits))
        return self.aicc.mean().to_frame("mean aicc").assign(chosen=series)


def criteria(fits: Sequence[Fit], device: str) -> Floats:
    """Each series' AICc under each fit.

    A diffuse likelihood is a density of fewer values than y has, so between unequal diffuse parts
    its comparison would depend on y's units. Those are compared by the density of y after the
    longest diffuse phase, given y until then.
    """
    if len({fit.specification._diffuse_part() for fit in fits}) == 1:
        return np.column_stack([np.ravel(fit.aicc) for fit in fits])
    wholes = [_totals(fit, device, None) for fit in fits]
    phases = [np.where(np.isfinite(totals.loglik), totals.diffuse_steps, 0) for totals in wholes]
    heads = [_totals(fit, device, np.max(phases, axis=0)) for fit in fits]
    return np.column_stack(
        [
            aicc(
                whole.loglik - head.loglik,
                fit._parameter_count,
                whole.informative - head.informative,
            )
            for fit, whole, head in zip(fits, wholes, heads, strict=True)
        ]
    )


def _totals(fit: Fit, device: str, lengths: Floats | None) -> Totals:
    """The filter's totals over the first `lengths` steps of each series, or over all."""
    with begin(fit._model, fit._batch, device) as (plan, _):
        if lengths is None:
            return plan.likelihood()
        steps = max(int(lengths.max(initial=0)), 1)
        is_early = np.arange(steps)[:, None] < lengths[:, None, None]
        head = np.where(is_early, to_host(fit._batch.y[:, :steps]), np.nan)
        return replace(plan, y=head, steps=steps).likelihood()
