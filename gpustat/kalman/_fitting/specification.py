"""What a family of models has to provide to be fitted."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._core.labels import labels_of, match_labels
from gpustat._core.optimize import Optima
from gpustat._errors import InputError
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._models.model import Model, Source
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import Regressors, as_regressors
from gpustat.kalman._series.types import (
    RegressorValues,
)


class Block(NamedTuple):
    """Some series to fit.

    Attributes:
        y: (series, steps, observed) in float64. It is on the device, unless the host drives.
        series: Their numbers in the whole batch.
        start: An earlier fit's parameters, with NaN for series that it lacks.
        errors: Whether standard errors are wanted.
    """

    y: Array
    series: Integers
    regressors: Regressors
    device: Device
    batch_size: int
    start: Floats | None = None
    errors: bool = True
    cancelled: Any = None


class Solution(NamedTuple):
    """The estimates and the outcome of the search, with a row for each series."""

    params: Array
    se: Array
    loglik: Array
    informative: Array
    iterations: Array
    status: Array

    @classmethod
    def of(cls, optima: Optima) -> "Solution":
        """From a search that reports the parameters and then the informative observations."""
        params, se, informative = optima.reported[:, :-1], optima.se[:, :-1], optima.reported[:, -1]
        return cls(params, se, optima.value, informative, optima.iterations, optima.status)

    @staticmethod
    def columns(parameters: int) -> int:
        return 2 * parameters + 4

    def to_table(self, parameters: int, xp: Any) -> Array:
        """As one array, which leaves a GPU in one copy. Parameters that are absent are NaN."""
        count, given = self.params.shape
        absent = [xp.full((count, parameters - given), np.nan)] if given < parameters else []
        figures = [figure[:, None] for figure in self[2:]]
        return xp.concatenate([self.params, *absent, self.se, *absent, *figures], axis=1)

    @classmethod
    def from_table(cls, table: Floats) -> "Solution":
        loglik, informative, iterations, status = table[:, -4:].T
        params, se = np.hsplit(table[:, :-4], 2)
        return cls(params, se, loglik, informative, iterations.astype(int), status.astype(int))


class Costed:
    """What `device="auto"` and the chunks need to know of a fit."""

    def _cost(self, steps: int, regressors: int) -> float:
        """The nanoseconds that a series takes on one core."""
        return 1000.0 * steps * (1 + regressors)


class Estimator(Costed, ABC):
    """Finds a block's estimates.

    Attributes:
        _is_host_driven: Whether it gets its series on the host, in the calling thread, and may run
            batches of its own. Otherwise it only starts kernels, and never waits for a GPU.
    """

    _is_host_driven: bool = False

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        """The bytes that `_estimate` allocates for each series."""
        return 16.0 * steps * (1 + regressors)

    @abstractmethod
    def _estimate(self, block: Block) -> Solution: ...


class Specification(Costed, ABC):
    """A family of models with named parameters."""

    observed: int = 1

    def model(
        self, params: Mapping[str, ArrayLike], *, regressors: RegressorValues = None
    ) -> StateSpace:
        """Build the state-space model that has given parameters.

        Exponential smoothing has no such model, and raises `InputError`.

        Parameters
        ----------
        params : dict or DataFrame
            The parameters by name, as in a fit's `params`. Each is a number, or has a value for
            each series. Named series are matched with each other, and later with the data.
        regressors : array_like or DataFrame, optional
            Their values, as (time, regressors) or (series, time, regressors).

        Returns
        -------
        StateSpace
            The model, to simulate from or to filter with.

        Examples
        --------
        >>> from gpustat import kalman
        >>> kalman.ARIMA((1, 0, 0)).model({"ar1": [0.5, 0.9], "mean": 0, "sigma2": 1})
        StateSpace(1 states, 0 diffuse, 1 observed, 2 series)
        """
        inputs = as_regressors(regressors)
        names = self._searched_names(inputs.names)
        if set(names) - set(params):
            raise InputError(f"params must have {', '.join(names)}, not {', '.join(params)}")
        labels = next((index for n in names if (index := labels_of(params[n])) is not None), None)
        matched = {name: match_labels(params[name], labels, name, names[0]) for name in names}
        columns = [finite_array(value, name).ravel() for name, value in matched.items()]
        if len(sizes := {len(column) for column in columns} - {1} | inputs.counts) > 1:
            raise InputError(f"the parameters and regressors are for {sorted(sizes)} series")
        values = np.column_stack([np.broadcast_to(c, max(sizes, default=1)) for c in columns])
        is_numbered = labels is None or np.array_equal(labels, np.arange(len(values)))
        return self._state_space(values, inputs)._with_labels(None if is_numbered else labels)

    def _names(self, regressors: tuple[str, ...]) -> list[str]:
        """The parameters that a fit reports. Any that are not searched come last."""
        return self._searched_names(regressors)

    @abstractmethod
    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]: ...

    def _parameter_count(self, regressors: tuple[str, ...]) -> int:
        """What the information criteria count."""
        return len(self._names(regressors))

    @abstractmethod
    def _estimator(self, task: Any) -> Estimator:
        """For one fit, whose `Task` may decide how it is done."""

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        raise InputError(f"{self} is not a linear state-space model")

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        """The models with these rows of parameters. One that is not valid gives NaN."""
        raise InputError(f"{self} is not a linear state-space model")

    def _time_axis(self) -> int | None:
        """The steps that the arrays cover, if they vary other than by regressors."""
        return None

    def _diffuse_part(self) -> Hashable:
        """Likelihoods are comparable between specifications for which this is equal."""
        return id(self)

    def _components(self) -> list[str] | None:
        """The states that mean something to a user, or None for all."""
        return None


def state_space(matrices: Matrices, diffuse: Any, **changes: Any) -> StateSpace:
    """The public form of a built-in model."""
    arguments = {}
    for name, array in matrices._asdict().items():
        if array is not None:
            array = array[:, :, 0] if name.endswith(("intercept", "mean")) else array
            arguments[name] = array if array.shape[1] > 1 else array[:, 0]
    return StateSpace(**arguments | changes, diffuse=diffuse)


@dataclass(frozen=True)
class Estimated(Model):
    """A specification at its parameters, which makes the arrays of only a chunk at a time."""

    specification: Specification
    params: Floats
    series: Integers
    regressors: Regressors

    @property
    def observed(self) -> int:  # type: ignore[override]
        return self.specification.observed

    def only(self, rows: Rows) -> "Estimated":
        regressors = self.regressors.only(rows)
        return Estimated(self.specification, self.params[rows], self.series[rows], regressors)

    def _source(self, series: int, steps: range) -> Source:
        self.regressors.require(series, steps.stop)
        return self.specification._source(self.params, self.series, self.regressors, steps.stop)
