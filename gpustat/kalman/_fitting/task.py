"""Runs a specification's search over a batch, a chunk of series at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gpustat._backend import batch as engine
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.kalman._fitting.fitted import Fitted
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._fitting.specification import (
    Block,
    Estimated,
    Estimator,
    Solution,
    Specification,
)
from gpustat.kalman._linear.filtering import last_state
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.regressors import Regressors

# A search that Python drives takes enough series to hide the cost of Python's steps.
HOST_BLOCK, HOST_BLOCK_BYTES = 4096, 2**26
MIN_BLOCK = 8  # Enough series to fill the vectors with their requests.
_RESERVED = {"loglik", "aic", "aicc", "bic", "observations", "status", "specification", "series"}


class Task(NamedTuple):
    """The checked arguments of a fit.

    Attributes:
        start: An earlier result to start from, or None.
        errors: Whether standard errors are wanted.
        series: Each row's number among the user's series, if the rows are not simply those.
    """

    batch: Batch
    columns: Columns
    regressors: Regressors
    device: Device
    start: Any = None
    errors: bool = True
    series: Integers | None = None


FitType = TypeVar("FitType", bound=Fitted, covariant=True)


class Forecaster(ABC, Generic[FitType]):
    """Something that `fit` takes, and that has a procedure or a result of its own."""

    observed: int = 1

    @abstractmethod
    def _cost(self, steps: int, regressors: int) -> float:
        """The nanoseconds that a series takes on one core."""

    @abstractmethod
    def _fit(self, task: Task) -> FitType: ...


def estimate(specification: Specification, task: Task, result: type[Fit] = Fit) -> Fit:
    (count, steps, _), regressors, device = task.batch.y.shape, task.regressors, task.device
    names = specification._names(regressors.names)
    if clashes := {name for name in names if names.count(name) > 1 or name in _RESERVED}:
        raise InputError(f"the name {clashes.pop()!r} is taken; rename that regressor or parameter")
    estimator, sizes = specification._estimator(task), (steps, len(regressors.names))
    table = np.empty((count, Solution.columns(len(names))))
    series = np.arange(count) if task.series is None else task.series
    batch_size = int(series.max(initial=-1)) + 1
    work = _Work(estimator, len(names), regressors, device, batch_size, task.errors)
    run = partial(
        engine.run,
        count=count,
        device=device,
        cost=estimator._cost(*sizes),
        label=f"Fitting {specification}",
        grain=MIN_BLOCK,
        distribute=True,
    )
    start = _earlier_params(specification, task)
    if estimator._is_host_driven:
        in_blocks = partial(work.in_blocks, f"Fitting {specification}")
        run(in_blocks, inputs=[task.batch.y, series, start], outputs=[table], schedule="whole")
    else:
        run(
            work,
            inputs=[engine.OnDevice(task.batch.y, np.float64), series, start],
            outputs=[engine.OnDevice(table)],
            scratch=partial(estimator._scratch, *sizes),
        )
    solution = Solution.from_table(table)
    searched = len(specification._searched_names(regressors.names))
    model = Estimated(specification, solution.params[:, :searched], series, regressors)
    if searched < len(names) and np.isnan(solution.params[:, searched:]).all():
        _add_last_states(model, solution, task)
    return result(
        _model=model,
        _solution=solution,
        _batch=task.batch,
        _columns=task.columns,
        device=device.name,
    )


@dataclass(frozen=True)
class _Work:
    """Fills some series' rows of a `Solution`'s table."""

    estimator: Estimator
    parameters: int
    regressors: Regressors
    device: Device
    batch_size: int
    errors: bool

    def __call__(
        self, chunk: Chunk, y: Array, series: Integers, start: Floats | None, table: Array
    ) -> None:
        block = Block(
            y=y,
            series=series,
            regressors=self.regressors.only(chunk.rows, y.shape[1]),
            device=self.device,
            batch_size=self.batch_size,
            start=start,
            errors=self.errors,
            cancelled=chunk.cancelled,
        )
        xp = np if self.estimator._is_host_driven else self.device.xp
        table[...] = self.estimator._estimate(block).to_table(self.parameters, xp)

    def in_blocks(
        self,
        label: str,
        chunk: Chunk,
        y: Array,
        series: Integers,
        start: Floats | None,
        table: Floats,
    ) -> None:
        (count, steps, observed), regressors = y.shape, len(self.regressors.names)
        series_bytes = 32 * steps * (observed + regressors)
        budget = min(HOST_BLOCK_BYTES, self.device.budget() // 4)
        size = min(HOST_BLOCK, max(budget // series_bytes, MIN_BLOCK))
        # A trial point may overflow, and is then rejected.
        with progress(label, count) as advance, blas_threads(), np.errstate(all="ignore"):
            for first in range(0, count, size):
                part = Chunk(first, min(first + size, count), chunk.cancelled)
                values = to_host(y[part.rows]).astype(np.float64, order="C")
                earlier = None if start is None else start[part.rows]
                self(part.after(chunk.start), values, series[part.rows], earlier, table[part.rows])
                advance(part.size)


def _add_last_states(model: Estimated, solution: Solution, task: Task) -> None:
    """The parameters that were not searched are the filter's last states."""
    count, searched = model.params.shape
    states = slice(searched - solution.params.shape[1], None)
    for first in range(0, count, HOST_BLOCK):
        rows = slice(first, first + HOST_BLOCK)
        state = last_state(model.only(rows), task.batch.y[rows], task.device.name)
        variances = to_host(state.cov).diagonal(axis1=1, axis2=2)
        solution.params[rows, searched:] = to_host(state.mean)[:, states]
        solution.se[rows, searched:] = np.sqrt(variances[:, states].clip(0))


def earlier_rows(task: Task, earlier: Batch) -> Integers:
    """Each series' row in an earlier batch, by name if both have names. A new series gets -1."""
    names, known, count = task.batch.layout.series, earlier.layout.series, len(task.batch.y)
    if names is None or known is None or names.equals(known):
        if count != len(earlier.y):
            raise InputError(
                f"start has {len(earlier.y):,} series and y has {count:,}, so they cannot be "
                "matched by position; give both as DataFrames that name their series"
            )
        return np.arange(count)
    if not known.is_unique:
        raise InputError(f"start has two series called {known[known.duplicated()][0]!r}")
    return np.asarray(known.to_flat_index().get_indexer(names.to_flat_index()))


def earlier_fit(specification: Specification, task: Task) -> Fit | None:
    """The fit in the task's `start` that has this specification's parameters, if there is one."""
    names = specification._names(task.regressors.names)
    fits = [
        fit
        for fit in getattr(task.start, "fits", [task.start])
        if isinstance(fit, Fit) and type(fit.specification) is type(specification)
        if fit._names == names
    ]
    return min(fits, key=lambda fit: repr(fit.specification) != repr(specification), default=None)


def _earlier_params(specification: Specification, task: Task) -> Floats | None:
    if (fit := earlier_fit(specification, task)) is None:
        return None
    rows, solution = earlier_rows(task, fit._batch), fit._solution
    is_usable = (rows >= 0) & np.isfinite(solution.loglik[rows])
    return np.where(is_usable[:, None], solution.params[rows], np.nan)
