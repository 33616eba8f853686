"""The fit of a nonlinear model, and what follows from it."""

from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np

from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.kalman._fitting.nonlinear import NonlinearFamily
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._linear import filtering, forecasting, smoothing
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.filtered import FilterResult, Forecast, SmoothResult
from gpustat.kalman._series.types import (
    RegressorValues,
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NonlinearFit(Fit):
    """A `Fit` of a `Nonlinear`. Its filter, smoother and forecasts use the method of the fit.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> level = kalman.Nonlinear(
    ...     transition=lambda x, noise, t, p: x + p["sigma"] * noise, observe=lambda x, t, p: x,
    ...     obs_cov=15099, initial_mean=[1000], initial_cov=1e7, params={"sigma": 10})
    >>> round(kalman.fit(level, datasets.nile()).params["sigma"].item())
    38
    """

    @property
    def model(self) -> Nonlinear:  # type: ignore[override]
        """The model with the estimates, to simulate from or to filter other data with."""
        if np.isnan(self._model.params).any():
            raise InputError("some series have no fit; use model.with_params(params.dropna())")
        given, layout = self._family.nonlinear, self._batch.layout
        estimates = dict(zip(self._names, map(layout.restore, self._model.params.T), strict=True))
        if (known := given._series_names) is not None and layout.series is not None:
            if len(known) > len(layout.series):
                raise InputError("the fit lacks some of the model's series; use model.with_params")
            estimates = {name: column.loc[known] for name, column in estimates.items()}
        return given.with_params(estimates)

    def forecast(
        self, steps: int = 1, *, regressors: RegressorValues = None, device: DeviceChoice = None
    ) -> Forecast:
        self._with_future(steps, regressors)
        return self._call(forecasting.forecast, steps=steps, device=device)

    def filter(self, *, cov: str = "diag", device: DeviceChoice = None) -> FilterResult:
        return self._call(filtering.filter, cov=cov, device=device)

    def smooth(self, *, cov: str = "diag", device: DeviceChoice = None) -> SmoothResult:
        return self._call(smoothing.smooth, cov=cov, device=device)

    def components(self, *, device: DeviceChoice = None) -> SmoothResult:
        """Smooth the states, as `smooth` does.

        Parameters
        ----------
        device : str, optional
            Where to run: "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        SmoothResult
            The states' means and variances.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.Nonlinear(
        ...     transition=lambda x, noise, t, p: x + p["sigma"] * noise,
        ...     observe=lambda x, t, p: x, obs_cov=15099,
        ...     initial_mean=[1000], initial_cov=1e7, params={"sigma": 10})
        >>> fit = kalman.fit(level, datasets.nile())
        >>> fit.components().mean.shape
        (100, 1)
        """
        return self.smooth(device=device)

    def sample_states(
        self, draws: int = 1, *, rng: Seed = None, device: DeviceChoice = None
    ) -> NoReturn:
        """Refuse to draw paths, because only a linear model has a simulation smoother.

        Use `particle_filter` with `smooth=True` instead.

        Parameters
        ----------
        draws, rng, device
            They are not used.

        Returns
        -------
        NoReturn
            It always raises `InputError`.

        Examples
        --------
        >>> from gpustat import datasets, kalman
        >>> level = kalman.Nonlinear(
        ...     transition=lambda x, noise, t, p: x + p["sigma"] * noise,
        ...     observe=lambda x, t, p: x, obs_cov=15099,
        ...     initial_mean=[1000], initial_cov=1e7, params={"sigma": 10})
        >>> fit = kalman.fit(level, datasets.nile())
        >>> fit.sample_states()
        Traceback (most recent call last):
        ...
        gpustat._errors.InputError: sample_states needs a linear model; ...
        """
        raise InputError("sample_states needs a linear model; use kalman.particle_filter")

    @property
    def _family(self) -> NonlinearFamily:
        return cast(NonlinearFamily, self.specification)

    def _call(self, function: Any, **options: Any) -> Any:
        model = self._family.at(self._model.params, self._model.series)
        return function(model, self._batch, method=self._family.method, **options)
