"""A fit of exponential smoothing, and its states and forecasts."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustat._backend import batch as engine
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import whole_number
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.kalman._automatic.forms import Contest
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._kernels.ets import KERNELS
from gpustat.kalman._kernels.ets import tables as at
from gpustat.kalman._linear.forecasting import MAX_STEPS
from gpustat.kalman._results.filtered import Forecast, SmoothResult
from gpustat.kalman._series.batch import Batch
from gpustat.kalman._series.types import (
    RegressorValues,
    TextPerSeries,
)

if TYPE_CHECKING:
    import pandas as pd

_STEP_COST = 10.0  # Nanoseconds.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SmoothingFit(Fit):
    """The fit of an `ETS`, `AutoETS` or `Theta`.

    Its `params` have the smoothing rates, the states before the first observation, and `sigma2`.
    One that a series' form lacks is NaN. These models are not of the Kalman filter's kind, so
    `filter`, `smooth`, `sample_states` and `model` raise `InputError`.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> fit = kalman.fit(kalman.AutoETS(12), datasets.airline())
    >>> fit.form, fit.status
    ('ETS(M,A,M)', 'ok')
    """

    @property
    def form(self) -> TextPerSeries:
        """The name of each series' model, such as "ETS(M,Ad,M)"."""
        names = np.array([*(form.name for form in self._contest.forms), None], object)
        return self._by_series(names[self._candidate])

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        steps, batch = whole_number(steps, "steps", 1, MAX_STEPS), self._batch.up_to_last_values()
        if regressors is not None:
            raise InputError(f"{self.specification} takes no regressors")
        layout = batch.layout.ahead(batch.lengths)
        with use(device, batch.y, effort=tracking_effort(batch, steps)) as selected:
            _, _, mean, var = track(self._forecasting_models, batch, selected, horizon=steps)
            return Forecast(
                mean=layout.restore(selected.deliver(mean[..., None])),
                var=layout.restore(selected.deliver(var[..., None])),
                status=self.status,
                device=selected.name,
                _layout=layout,
                _names=layout.variables,
            )

    def components(self, *, device: DeviceChoice = None) -> SmoothResult:
        """Give the level, and any slope and season, after each observation.

        Parameters
        ----------
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothResult
            The states. Their variances are 0.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.AutoETS(12), datasets.airline())
        >>> fit.components().mean.shape
        (144, 3)
        """
        states, name = self._states(device)
        used, layout = self._used.any(axis=0), self._batch.layout
        shown = np.flatnonzero([True, used[at.SLOPE], used[at.SEASONS]])
        mean = layout.restore(states[..., shown])
        return SmoothResult(
            mean=mean,
            var=mean * 0,
            cov=None,
            loglik=self.loglik,
            status=self.status,
            device=name,
            _layout=layout,
            _names=[("level", "slope", "seasonal")[column] for column in shown],
        )

    def fitted(self, *, device: DeviceChoice = None) -> Floats:
        """Predict each step from the steps before it.

        Parameters
        ----------
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        ndarray
            The predictions as (series, time), without the series axis if `y` had none.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.AutoETS(12), datasets.airline())
        >>> residuals = datasets.airline() - fit.fitted()
        >>> round(float(residuals.std()))
        11
        """
        predictions: Floats = self._batch.layout.restore(self._states(device)[0][..., 3])
        return predictions

    def to_frame(self) -> "pd.DataFrame":
        """Give the estimates as a table, with a row for each series.

        Returns
        -------
        DataFrame
            It has the column `form`, and then those of `Fit.to_frame`. Only `ETS` has standard
            errors.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> fit = kalman.fit(kalman.AutoETS(12), datasets.airline())
        >>> list(fit.to_frame())[:4]
        ['form', 'alpha', 'beta', 'gamma']
        """
        table = super().to_frame()
        if not self._contest.is_thorough:
            table = table.drop(columns=table.filter(regex="^se_").columns)
        table.insert(0, "form", np.ravel(self.form))
        return table

    @property
    def _contest(self) -> Contest:
        contest: Contest = self.specification.contest  # type: ignore[attr-defined]
        return contest

    @property
    def _forecasting_models(self) -> Floats:
        """Automatic ones allow for estimated parameters by Akaike's final prediction error."""
        if self._contest.is_thorough:
            return self._model.params
        models, observations = self._model.params.copy(), self._solution.informative.clip(1)
        models[:, at.SIGMA2] *= 1 + (self._parameter_count - 1) / observations
        return models

    @property
    def _candidate(self) -> Integers:
        """The position of each series' form, or -1 if it has none."""
        return self._model.params[:, at.CANDIDATE].astype(int)

    @property
    def _used(self) -> Any:
        """(series, columns): whether its model has that parameter. One with no model has all."""
        contest = self._contest
        used = np.zeros((len(contest.forms) + 1, contest.width), bool)
        for row, form in zip(used, contest.forms, strict=False):
            row[[*form.columns(contest.period), at.SIGMA2]] = True
        used[-1] = used.any(axis=0)
        return used

    @property
    def _parameter_count(self) -> Any:
        counts = [form.parameters(self._contest.period) for form in self._contest.forms]
        return np.array(counts)[self._candidate]

    def _by_parameter(self, values: Floats) -> "pd.DataFrame":
        used = self._used
        table = super()._by_parameter(np.where(used[self._candidate], values, np.nan))
        return table.loc[:, used[-1]]

    def _states(self, device: str | None) -> tuple[Floats, str]:
        with use(device, self._batch.y, effort=tracking_effort(self._batch, 0)) as selected:
            states = track(self._model.params, self._batch, selected, states=True).states
            return states, selected.name

    def _summary(self) -> "pd.DataFrame":
        table = super()._summary()
        table.insert(0, "form", np.ravel(self.form))
        return table.drop(columns=table.filter(regex="^season").columns)


def tracking_effort(batch: Batch, horizon: int) -> Effort:
    count, steps, _ = batch.y.shape
    return Effort(count * (steps + horizon) * _STEP_COST, count, batch.y.nbytes, 1, scaling=0.9)


def track(
    models: Floats,
    batch: Batch,
    device: Device,
    *,
    totals: bool = False,
    states: bool = False,
    horizon: int = 0,
) -> at.Tracks:
    """Run each series' model through it. The results are on the host."""
    count, steps, _ = batch.y.shape
    shapes = [(3 * totals,), (steps * states, 4), (horizon,), (horizon,)]
    out = at.Tracks._make(np.empty((count, *shape)) for shape in shapes)
    engine.run(
        partial(_track_chunk, device),
        count,
        device,
        cost=(steps + horizon) * _STEP_COST,
        label="Forecast",
        inputs=[
            engine.OnDevice(batch.y, np.float64),
            engine.OnDevice(batch.lengths, np.int64),
            engine.OnDevice(models),
        ],
        outputs=[engine.OnDevice(array) for array in out],
        scratch=32 * models.shape[1],
    )
    return out


def _track_chunk(
    device: Device, _: Chunk, y: Array, ends: Array, models: Array, *out: Array
) -> None:
    KERNELS.on(device).track_series(y.reshape(y.shape[:2]), ends, models, at.Tracks(*out))
