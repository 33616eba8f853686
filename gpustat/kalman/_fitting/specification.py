"""What a family of models has to provide to be fitted."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._core.labels import labels_of, match_labels
from gpustat._core.optimize import Optima
from gpustat._errors import InputError
from gpustat.kalman._kernels.totals import Totals
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.matrices import Matrices
from gpustat.kalman._models.model import Model, Source
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._series.batch import Rows
from gpustat.kalman._series.regressors import Regressors, as_regressors

MAX_TRIAL_BYTES = 2**27  # Of the models that a search holds at once.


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

    def only(self, rows: Integers) -> "Block":
        regressors = self.regressors.only(rows)
        return self._replace(y=self.y[rows], series=self.series[rows], regressors=regressors)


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

    @classmethod
    def blank(cls, count: int, parameters: int) -> "Solution":
        floats = (np.full(shape, np.nan) for shape in [(count, parameters)] * 2 + [count] * 2)
        return cls(*floats, *np.zeros((2, count), int))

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


class Estimator:
    """Finds a block's estimates.

    Attributes:
        _is_host_driven: Whether it gets its series on the host, in the calling thread, and may run
            batches of its own. Otherwise it only starts kernels, and never waits for a GPU.
    """

    _is_host_driven: bool = False

    def _cost(self, steps: int, regressors: int) -> float:
        """The nanoseconds that a series takes on one core."""
        return 1000.0 * steps * (1 + regressors)

    def _scratch(self, steps: int, regressors: int, device: Device) -> float:
        """The bytes that `_estimate` allocates for each series."""
        return 16.0 * steps * (1 + regressors)

    def _estimate(self, block: Block) -> Solution:
        raise NotImplementedError


class Specification(Estimator, ABC):
    """A family of models with named parameters."""

    observed: int = 1

    def model(self, params: Mapping[str, Any], *, regressors: Any = None) -> StateSpace:
        """The model with these parameters: numbers, or arrays with a value for each series.

        Series are matched by their names, with each other and later with those of the data.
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

    def _estimator(self, task: Any) -> Estimator:
        """For one fit, whose `Task` may decide how it is done."""
        if hasattr(self, "_problems") and type(self)._estimate is Estimator._estimate:
            from gpustat.kalman._fitting.search import NumPySearch

            return NumPySearch(self)
        return self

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


class Problem(ABC):
    """The search for some series' parameters, in coordinates where every point is allowed.

    Methods take `rows` of the block, and a point for each.

    Attributes:
        y: The series whose likelihood is maximised, on the device.
        max_steps: The longest sensible step in each coordinate.
        concentrated: The parameter that scales all variances, if that is not searched for.
        is_collinear: The series whose regressors cannot be told apart.
    """

    max_steps: Floats
    concentrated: int | None = None
    is_collinear: Any = False

    def __init__(self, block: Block, y: Floats) -> None:
        self.block, self.y = block, block.device.put(y)
        self._bytes_each = 0

    @abstractmethod
    def params(self, rows: Integers, points: Floats) -> Floats: ...

    @abstractmethod
    def source(self, rows: Integers, params: Floats) -> Source: ...

    @abstractmethod
    def first_guess(self) -> Floats:
        """A point for each series, of which only the ratios of variances need be sensible."""

    @abstractmethod
    def starts(self, rows: Integers, scale: Floats) -> list[tuple[Floats, Floats]]:
        """Points and their values, in as many basins as the likelihood may have.

        `scale` is the best factor for the variances of the first guess.
        """

    def plan(self, rows: Integers, params: Floats) -> FilterPlan:
        steps, device = self.y.shape[1], self.block.device
        source = self.source(rows, params)
        source = source._replace(structure=source.structure.for_batch(self.block.batch_size, steps))
        return FilterPlan(
            source, len(rows), steps, device, observations=lambda _: self.y, y_rows=rows
        )

    def is_exact(self, totals: Totals, rounding: Floats) -> Any:
        """Whether the first guess, whose variances are about 1, leaves only rounding errors."""
        return np.sqrt(totals.scale) <= rounding

    def exact_params(self, rows: Integers, variance: Floats) -> Floats:
        """For series that `is_exact`: the first guess, with variances of about this size."""
        params = self.params(rows, self.first_guess()[rows])
        if self.concentrated is None:
            return params * np.nan
        params[:, self.concentrated] = variance
        return params

    def canonical(self, points: Floats) -> Floats:
        """Points with the same likelihood that are better to search from."""
        return points

    def boundaries(self, points: Floats) -> Floats:
        """Each coordinate's nearest value that puts a parameter on its bound, or NaN."""
        return np.full_like(points, np.nan)

    def totals(self, rows: Integers, points: Floats) -> Totals:
        """For points of (rows, trials, size), with the first two axes flattened."""
        count, trials, size = points.shape
        rows, flat = rows.repeat(trials), points.reshape(count * trials, size)
        pieces = min(len(rows) * self._bytes_each // MAX_TRIAL_BYTES + 1, len(rows))
        parts = map(self._totals, np.array_split(rows, pieces), np.array_split(flat, pieces))
        return Totals(*np.concatenate(list(parts), axis=1))

    def values(self, rows: Integers, points: Floats) -> Floats:
        totals = self.totals(rows, points)
        loglik = totals.loglik if self.concentrated is None else totals.concentrated_loglik
        return loglik.reshape(points.shape[:2])

    def best_of(self, rows: Integers, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Each series' best of these points with the scale optimised, its value, and that scale."""
        totals = self.totals(rows, np.broadcast_to(points, (len(rows), *points.shape)))
        values = np.nan_to_num(totals.concentrated_loglik, nan=-np.inf).reshape(len(rows), -1)
        best = values.argmax(axis=1)
        scale = totals.scale[np.arange(len(rows)) * len(points) + best]
        return points[best], values.max(axis=1), scale

    def _totals(self, rows: Integers, points: Floats) -> Totals:
        return self.plan(rows, self.params(rows, points)).likelihood()
