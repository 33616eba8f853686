"""A family of models that the user defines."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.trace import TraceError
from gpustat._core.checks import finite_array, real_array, whole_number
from gpustat._errors import InputError
from gpustat.kalman._fitting.coordinates import MAX_PARAMETERS, Ranges
from gpustat.kalman._fitting.likelihood_search import estimator_for
from gpustat.kalman._fitting.objective import SymbolicModel
from gpustat.kalman._fitting.specification import Estimator, Specification
from gpustat.kalman._fitting.task import Task
from gpustat.kalman._kernels.system import MAX_OBSERVED
from gpustat.kalman._models.model import Source
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._series.regressors import Regressors
from gpustat.kalman._specifications import custom_tracing
from gpustat.kalman._specifications.custom_search import CustomObjective, Parameters

_STATE_SPACE = inspect.signature(StateSpace)


class Custom(Specification):
    """A linear model that your own function builds from named parameters.

    Parameters
    ----------
    build : callable
        It gets each parameter as an array, with a value for each of many trial models. It returns a
        dict of the arguments of `StateSpace`, with those trials as their series axis; see `matrix`.
        If it has an argument `series`, that tells which series each trial is for. A trial that is
        not a valid model is rejected, and the search goes on.
    start : dict
        Each parameter's first value: a number, or one for each series. It is the only start.
    variances : collection of str
        The parameters that are at least 0 and in the squared units of y. Their starts are rescaled
        together to suit each series, so only their ratios matter.
    bounds : dict, optional
        `(low, high)` for other parameters, with None for no bound.
    observed : int
        The number of observed variables.

    Notes
    -----
    `fit` first calls `build` with symbols. If it uses only NumPy's operators and elementary
    functions, `np.where`, `np.stack` and `matrix`, the whole fit then runs in one kernel. Otherwise
    it is called with numbers at each step of the search, which gives the same answers more slowly.
    That happens if it branches on a parameter, writes one into an array of floats, calls a routine
    such as `np.linalg`, or takes `series`. It also happens if an array varies with time, other than
    a design without parameters, and beyond 32 states, or 8 on a GPU.

    Examples
    --------
    >>> from gpustat import datasets, kalman
    >>> def level(q, h):
    ...     covs = {"state_cov": kalman.matrix([[q]]), "obs_cov": kalman.matrix([[h]])}
    ...     return {"transition": 1, "design": 1, **covs}
    >>> custom = kalman.Custom(level, {"q": 1, "h": 1}, variances=["q", "h"])
    >>> kalman.fit(custom, datasets.nile()).params.round(-1)
                 q        h
    series
    0       1470.0  15100.0
    """

    def __init__(
        self,
        build: Callable[..., Mapping[str, ArrayLike]],
        start: Mapping[str, ArrayLike],
        *,
        variances: Collection[str] = (),
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        observed: int = 1,
    ) -> None:
        if not callable(build) or not isinstance(start, Mapping):
            raise InputError("Custom takes a function that builds the model, and a dict of starts")
        whole_number(len(start), "the number of parameters", 1, MAX_PARAMETERS)
        self.build, self.observed = build, whole_number(observed, "observed", 1, MAX_OBSERVED)
        self.start = {name: finite_array(value, name).flatten() for name, value in start.items()}
        variances = [variances] if isinstance(variances, str) else variances
        limits = dict.fromkeys(variances, (0, None)) | dict(bounds or {})
        self._is_variance = np.array([name in variances for name in start])
        self._ranges = Ranges.around(self.start, limits)

    def __repr__(self) -> str:
        return f"Custom({getattr(self.build, '__name__', 'model')})"

    @cached_property
    def _takes_series(self) -> bool:
        return "series" in inspect.signature(self.build).parameters

    def _searched_names(self, regressors: tuple[str, ...]) -> list[str]:
        if regressors:
            raise InputError("a Custom model takes no regressors: put them in its design")
        return list(self.start)

    def _arguments(self, params: Floats, series: Integers) -> Mapping[str, Any]:
        values: dict[str, Any] = dict(zip(self.start, params.T.copy(), strict=True))
        if self._takes_series:
            values["series"] = series
        arguments = self.build(**values)
        try:
            _STATE_SPACE.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"build must return a dict of StateSpace's arguments: {error}"
            ) from None
        return arguments

    def _state_space(self, params: Floats, regressors: Regressors) -> StateSpace:
        return StateSpace(**self._arguments(params, np.arange(len(params))))

    def _trials(self, params: Floats, series: Integers) -> StateSpace:
        # With a last model that has no exact 0 or 1, every call has one pattern, and so one kernel.
        typical = np.array([start[0] for start in self.start.values()]) * 0.999 + 1e-9
        with np.errstate(all="ignore"):
            arguments = self._arguments(np.vstack([params, typical]), np.append(series, series[0]))
            return _Trials(len(params) + 1, arguments)

    def _time_axis(self) -> int | None:
        return self._trials(*self._first_start())._time_axis

    def _first_start(self) -> tuple[Floats, Integers]:
        """The first series' start, and its number."""
        return np.array([[start[0] for start in self.start.values()]]), np.zeros(1, int)

    def _source(
        self, params: Floats, series: Integers, regressors: Regressors, steps: int
    ) -> Source:
        trials = self._trials(params, series)
        if trials.observed != self.observed:
            raise InputError(
                f"build gives {trials.observed} observed variables: pass that as observed="
            )
        return trials._source(len(params) + 1, range(steps))

    def _symbolic_model(self, params: Any) -> SymbolicModel:
        if self._takes_series:
            raise TraceError("the model depends on the series")
        typical = self._trials(*self._first_start())
        custom_tracing.require_constant(typical)
        return custom_tracing.symbolic_model(self._arguments(params, np.zeros(1, int)), typical)

    def _estimator(self, task: Task) -> Estimator:
        count, steps, _ = task.batch.y.shape
        count = count if task.series is None else task.series.max(initial=-1) + 1
        for name, start in self.start.items():
            if len(start) not in (1, count):
                raise InputError(f"{name} has {len(start)} starts, but y has {count} series")
        typical = self._source(*self._first_start(), task.regressors, steps)
        parameters = Parameters([*self.start.values()], self._ranges, self._is_variance)
        objective = CustomObjective(self, typical, self._symbolic_model, parameters, task.errors)
        return estimator_for(objective, task.device)


def matrix(rows: Sequence[ArrayLike]) -> Floats:
    """Assemble a vector or a matrix of a model from its entries.

    Parameters
    ----------
    rows : list, or list of lists
        The entries of a vector, or the rows of a matrix. Each entry is a number, or an array of
        (series,) or (series or 1, time).

    Returns
    -------
    ndarray
        The vector or matrix, after the leading axes of its entries.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> kalman.matrix([[np.array([0.5, 0.8, 0.9]), 1], [0, 1]]).shape
    (3, 2, 2)
    """
    is_vector = not isinstance(rows[0], list | tuple)
    table: Any = [rows] if is_vector else rows
    entries = [custom_tracing.entries_of(entry, "an entry") for row in table for entry in row]
    leading = max(entry.ndim for entry in entries)
    try:
        broadcast = np.broadcast_arrays(
            *(e.reshape(e.shape + (1,) * (leading - e.ndim)) for e in entries), subok=True
        )
        (width,) = set(map(len, table))
    except ValueError:
        raise InputError(
            "a matrix needs rows of one length, and entries of (), (series,) or (series or 1, time)"
        ) from None
    shape = (width,) if is_vector else (len(table), width)
    return np.stack(broadcast, axis=-1).reshape(broadcast[0].shape + shape)


class _Trials(StateSpace):
    """Models of which some may be invalid. Those start at NaN, and so get no likelihood."""

    def __init__(self, count: int, arguments: Mapping[str, Any]) -> None:
        self._invalid = np.zeros(count, bool)
        super().__init__(**arguments)
        if self._invalid.any():
            mean = np.where(self._invalid[:, None, None, None], np.nan, self._matrices.initial_mean)
            self._matrices = self._matrices._replace(initial_mean=mean)

    def _fingerprints(self) -> dict[str, Hashable]:
        """Trials serve one call, so their arrays need not be watched for changes."""
        return {}

    def _reject(self, invalid: Any, message: str) -> None:
        if len(invalid) != len(self._invalid):
            super()._reject(invalid, message)
        else:
            self._invalid |= invalid.any(axis=1)

    def _finite(self, value: Any, name: str) -> Floats:
        array = to_host(real_array(value, name))
        if array.ndim < 2 or len(array) != len(self._invalid):
            return super()._finite(array, name)
        is_finite = np.isfinite(array)
        self._invalid |= ~is_finite.reshape(len(array), -1).all(axis=1)
        return np.where(is_finite, array, 0)
