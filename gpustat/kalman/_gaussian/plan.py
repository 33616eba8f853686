"""Runs a Gaussian filter's kernel on a batch of series, a chunk at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpustat._backend import batch as engine
from gpustat._backend.arrays import Array, Floats, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.kalman._gaussian.methods import Method, approximation
from gpustat.kalman._kernels.gaussian.cpu import LANES
from gpustat.kalman._kernels.gaussian.model import GaussianModel, Series
from gpustat.kalman._kernels.gaussian.twins import KERNELS
from gpustat.kalman._kernels.system import Mode, Outputs
from gpustat.kalman._kernels.totals import FIELDS, SINGULAR, Totals
from gpustat.kalman._models.nonlinear import data
from gpustat.kalman._models.nonlinear.data import Values
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._results.state import State, resumed_rows
from gpustat.kalman._series.batch import Batch, Columns


class Matched(NamedTuple):
    """A model whose numbers already go with the rows of a `Batch`, as a fit's do."""

    model: Nonlinear
    values: Values


@dataclass(frozen=True)
class GaussianPlan:
    """A model, the series that it is run on, and the device.

    Attributes:
        y: (series, time, observed), wherever the user has it. A forecast has none.
        first_steps: The t of each series' first step.
        earlier: The totals of the steps before those.
    """

    model: GaussianModel
    values: Values
    y: Array | None
    steps: int
    lengths: Integers
    first_steps: Integers
    device: Device
    stored: Any = np.float64
    earlier: Totals | None = None

    def run(
        self, mode: Mode, widths: tuple[int, ...], label: str, keeps_end: bool = False
    ) -> tuple[Outputs, Totals, Floats]:
        """The outputs with these `widths`, the totals, and the states past the ends, laid flat."""
        model, count, steps = self.model, len(self.lengths), self.steps
        home = self.device if self.device.home == self.device.index else CPU
        written = 8 * steps * sum(widths)
        home.require(count * written, "the output", "pass fewer series at a time")
        out, sums = Outputs.empty(home.xp, count, steps, widths, float), np.empty((count, FIELDS))
        end = np.empty((count, model.states * (1 + model.states) * keeps_end))
        tape = steps * model.record_length * (mode == Mode.SMOOTH)
        copied = sum(a[0].nbytes for a in self.values if a is not None and len(a) > 1)
        plan = replace(self, y=None)  # A cluster gets y piece by piece.
        engine.run(
            lambda *arrays: plan._fill(mode, *arrays),
            count,
            self.device,
            cost=steps * model.step_cost * (1 + (mode == Mode.SMOOTH)) + written / 4,
            label=label,
            inputs=[None if self.y is None else OnDevice(self.y, np.float64)],
            outputs=[OnDevice(array) for array in (sums, end, *out)],
            scratch=lambda device: 8 * tape + copied + KERNELS.on(device).workspace_bytes(model),
            grain=LANES,
            distribute=True,
        )
        totals = self._with_earlier(Totals(*sums.T))
        if len(failed := np.flatnonzero(totals.status >= SINGULAR)):
            end[failed], rows = np.nan, home.put(failed)
            for array in out:
                array[rows] = np.nan
        return Outputs._make(a.astype(self.stored, copy=False) for a in out), totals, end

    def _fill(
        self, mode: Mode, chunk: Chunk, y: Array | None, totals: Array, end: Array, *arrays: Array
    ) -> None:
        xp, out, lengths = self.device.xp, Outputs(*arrays), self.lengths[chunk.rows]
        if y is None:
            y = xp.full((chunk.size, self.steps, self.model.observed), np.nan)
        values, first_steps = self.values.only(chunk.rows), self.first_steps[chunk.rows]
        series = on_device(self.device, y, lengths, first_steps, values)
        KERNELS.on(self.device).filter_series(self.model, mode, series, totals, out, end, chunk)
        if out.mean.size and (lengths < self.steps).any():
            is_past = xp.arange(self.steps) >= series.lengths[:, None]
            for array in out:
                xp.copyto(array, np.nan, where=is_past[:, :, None])

    def _with_earlier(self, totals: Totals) -> Totals:
        if (earlier := self.earlier) is None:
            return totals
        status = np.where(earlier.status >= SINGULAR, earlier.status, totals.status)
        return Totals._make(map(np.add, earlier, totals))._replace(status=status)


def on_device(
    device: Device, y: Array, lengths: Integers, first_steps: Integers, values: Values
) -> Series:
    params, inputs, mean, cov, obs_cov = values
    assert obs_cov is not None
    rows = params[:, None, None], inputs[:, : y.shape[1], None], mean[:, None, None]
    arrays = *rows, cov[:, None], obs_cov[:, None]
    return Series(y, *device.put_all([lengths.astype(np.int64), first_steps, *arrays]))


def require_options(state: Any, dtype: Any) -> str:
    """Check what a filter of any model takes, and return the name of the `dtype`."""
    if not isinstance(state, State | None):
        raise InputError(
            f"state must be the .state of a filter's result, not {type(state).__name__}"
        )
    return choice(getattr(dtype, "__name__", str(dtype)), "dtype", ("float64", "float32"))


@contextmanager
def begin(
    model: Nonlinear | Matched,
    y: Any,
    device: str | None,
    columns: Columns,
    *,
    method: Method,
    square_root: bool,
    dtype: Any,
    state: State | None = None,
    horizon: int = 0,
    keeps_states: bool = False,
) -> Iterator[tuple[GaussianPlan, Batch]]:
    """Check the arguments that the public functions share, and enter the device."""
    dtype = require_options(state, dtype)
    if square_root:
        raise InputError("square_root=True is only for linear models")
    gaussian = approximation(model.model if isinstance(model, Matched) else model, method)
    if isinstance(model, Matched):
        batch, values = y, model.values
    else:
        first, earlier = (int(state._steps.max(initial=0)), state._layout) if state else (0, None)
        batch, values = data.read(model, y, columns, earlier, first, looks_ahead=horizon > 0)
        state = state and _resumed(model, batch, state)
    batch = batch.up_to_last_values() if horizon else batch
    (count, steps, _), totals = batch.y.shape, state._totals if state else None
    if state:
        moments = state._of_series(slice(None), as_root=False)
        values = values._replace(initial_mean=moments.mean[:, 0, 0], initial_cov=moments.cov[:, 0])
    first_steps = state._steps.astype(np.int64) if state else np.zeros(count, np.int64)
    written = count * steps * 16 * gaussian.states * keeps_states
    cost = count * (steps + horizon) * gaussian.step_cost
    with use(device, batch.y, effort=Effort(cost, count, batch.y.nbytes + written)) as selected:
        sizes = steps, batch.lengths, first_steps
        yield GaussianPlan(gaussian, values, batch.y, *sizes, selected, dtype, totals), batch


def _resumed(model: Nonlinear, batch: Batch, state: State) -> State:
    if (rows := resumed_rows(model, batch, state._layout, state._steps)) is not None:
        state = state._only(rows)
    state._require_sizes(len(batch.y), model.states, 0)
    return state
