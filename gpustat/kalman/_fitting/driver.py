"""Fits a batch, a block of series at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from gpustat._backend import batch as engine
from gpustat._backend.arrays import Array, to_host
from gpustat._backend.blas import blas_threads
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._backend.progress import progress
from gpustat._core.status import report
from gpustat._errors import ConvergenceWarning, InputError
from gpustat.kalman._fitting import search
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._fitting.selection import Selection, criteria
from gpustat.kalman._fitting.specification import Block, Estimated, Specification
from gpustat.kalman._linear.filtering import last_state
from gpustat.kalman._series import matching
from gpustat.kalman._series.batch import Batch, Columns
from gpustat.kalman._series.copying import copy_if_small
from gpustat.kalman._series.reading import as_batch
from gpustat.kalman._series.regressors import Regressors

# Enough series to hide the cost of Python's steps, and to fill the device.
CPU_BLOCK, GPU_BLOCK, BLOCK_BYTES = 4096, 32_768, 2**26
MIN_BLOCK = 8
_RESERVED = {"loglik", "aic", "aicc", "bic", "observations", "status", "specification", "series"}


@overload
def fit(
    specification: Specification,
    y: Any,
    *,
    series: Any = ...,
    time: Any = ...,
    values: Any = ...,
    regressors: Any = ...,
    device: str | None = ...,
) -> Fit: ...
@overload
def fit(
    specification: Sequence[Specification],
    y: Any,
    *,
    series: Any = ...,
    time: Any = ...,
    values: Any = ...,
    regressors: Any = ...,
    device: str | None = ...,
) -> Selection: ...
def fit(
    specification: Any,
    y: Any,
    *,
    series: Any = None,
    time: Any = None,
    values: Any = None,
    regressors: Any = None,
    device: str | None = None,
) -> Fit | Selection:
    """Estimate each series' parameters by exact maximum likelihood.

    Args:
        specification: An `ARIMA`, `Structural` or `Custom`. Given a list of them, each series
            chooses one by AICc.
        y: As in `loglik`. The fit keeps it: a copy up to 32 MB, and else the array itself.
        series: The column of ids in a long DataFrame.
        time: The column of times, if they are not the index.
        values: The column of values, or a list of them. The default is all the others.
        regressors: (time, regressors) for all series, or (series, time, regressors); or the names
            of columns of y. A DataFrame names them, and its rows are matched to y's by their times
            and any ids. Times past the end of y serve forecasts.
    """
    is_choice = isinstance(specification, list | tuple)
    candidates = specification if is_choice else [specification]
    if not candidates or not all(isinstance(spec, Specification) for spec in candidates):
        raise InputError(
            "fit takes a kalman.ARIMA, Structural or Custom, or a list of them, and then y; "
            f"not {type(specification).__name__}"
        )
    if len({spec.observed for spec in candidates}) > 1:
        raise InputError("the specifications must have the same number of observed variables")
    names = [regressors] if isinstance(regressors, str) else regressors
    if isinstance(names, list | tuple) and names and isinstance(names[0], str):
        if absent := [name for name in names if name not in getattr(y, "columns", ())]:
            raise InputError(f"regressors names {absent[0]!r}, which is not a column of y")
        y, regressors = y.drop(columns=list(names)), y[list(names)]
    columns = Columns(series, time, values)
    axis = min(filter(None, (candidate._time_axis() for candidate in candidates)), default=None)
    batch = as_batch(y, candidates[0].observed, columns, axis)
    inputs = matching.for_fit(regressors, y, batch, columns)
    batch = batch._replace(y=copy_if_small(batch.y), origin=None)
    # The search between launches runs in NumPy, so it gains little from threads or a GPU.
    effort = Effort(2e3 * batch.y.size, len(batch.y), launches=1000, scaling=0)
    with use(device, batch.y, effort=effort) as selected:
        fits = [_fit(spec, batch, columns, inputs, selected) for spec in candidates]
    result: Fit | Selection = fits[0]
    codes = fits[0]._solution.status
    if is_choice:
        result = Selection(
            fits=tuple(fits), _criteria=criteria(fits, selected.name), device=selected.name
        )
        codes = np.array([fitted._solution.status for fitted in fits])[
            result._choice, range(len(codes))
        ]
    report(codes, search.STATUS_MESSAGES, "series", ConvergenceWarning)
    return result


def _fit(
    specification: Specification,
    batch: Batch,
    columns: Columns,
    regressors: Regressors,
    device: Device,
) -> Fit:
    (count, steps, observed), names = batch.y.shape, specification._names(regressors.names)
    searched = len(specification._searched_names(regressors.names))
    if clashes := {name for name in names if names.count(name) > 1 or name in _RESERVED}:
        raise InputError(f"the name {clashes.pop()!r} is taken; rename that regressor or parameter")
    solution = search.Solution.blank(count, len(names))
    # A rough cost: some hundred likelihoods for each parameter.
    cost = 1000.0 * steps * observed * max(searched, 1) ** 2
    engine.run(
        partial(_fit_rows, specification, regressors, count, device),
        count,
        device,
        cost=cost,
        label=f"Fitting {specification}",
        inputs=[batch.y],
        outputs=solution,
        grain=MIN_BLOCK,
        schedule="whole",
        distribute=True,
    )
    model = Estimated(specification, solution.params[:, :searched], np.arange(count), regressors)
    return Fit(_model=model, _solution=solution, _batch=batch, _columns=columns, device=device.name)


def _fit_rows(
    specification: Specification,
    regressors: Regressors,
    batch_size: int,
    device: Device,
    chunk: Chunk,
    y: Array,
    *results: Array,
) -> None:
    """Fill in the fields of the `Solution` for these rows of the batch, which `y` holds."""
    (count, steps, observed), solution = y.shape, search.Solution(*results)
    searched = len(specification._searched_names(regressors.names))
    series_bytes = 8 * max(4 * steps * (observed + len(regressors.names)), 8 * searched**3)
    block_bytes = min(BLOCK_BYTES * (8 if device.is_gpu else 1), device.budget() // 4)
    size = min(
        GPU_BLOCK if device.is_gpu else CPU_BLOCK, max(block_bytes // series_bytes, MIN_BLOCK)
    )

    with progress(f"Fitting {specification}", count) as advance, blas_threads():
        for rows in np.array_split(np.arange(count), -(-count // size)) if count else ():
            values = to_host(y[rows[0] : rows[-1] + 1]).astype(np.float64, order="C")
            series = chunk.start + rows
            block = Block(values, series, regressors.only(series, steps), device, batch_size)
            block_solution = _fit_block(specification, block)
            for array, part in zip(solution, block_solution, strict=True):
                array[rows] = part
            advance(len(rows))


def _fit_block(specification: Specification, block: Block) -> search.Solution:
    regressors = block.regressors
    reported = len(specification._names(regressors.names))
    searched = len(specification._searched_names(regressors.names))
    solution = search.Solution.blank(len(block.y), reported)
    with np.errstate(all="ignore"):  # A trial point may overflow, and is then rejected.
        for problem in specification._problems(block):
            part, rows = search.solve(problem, searched), problem.block.series - block.series[0]
            solution.params[rows, :searched], solution.se[rows, :searched] = part[:2]
            for array, values in zip(solution[2:], part[2:], strict=True):
                array[rows] = values
    if searched < reported:  # The other parameters are the last states.
        model = Estimated(specification, solution.params[:, :searched], block.series, regressors)
        state = last_state(model, block.y, block.device.name)
        solution.params[:, searched:] = state.mean[:, searched - reported :]
        variances = state.cov.diagonal(axis1=1, axis2=2)[:, searched - reported :]
        solution.se[:, searched:] = np.sqrt(variances.clip(0))
    return solution
