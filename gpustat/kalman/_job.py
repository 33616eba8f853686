"""A model and a batch of series on a device: the one way from there to the kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend import chunks, pieces
from gpustat._backend.arrays import Array, Floats, Integers, fill, picked, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device, use
from gpustat._core.checks import choice
from gpustat._core.status import report
from gpustat._errors import InputError
from gpustat.kalman import _cpu, _cuda
from gpustat.kalman._labelled_model import goes_by_position, layout_of, source_for, time_axis
from gpustat.kalman._layout import Batch, Columns, rows_named
from gpustat.kalman._matrices import Rows, first_state, system_of, with_errors
from gpustat.kalman._model import Model, Source
from gpustat.kalman._series import NO_COLUMNS, as_batch
from gpustat.kalman._state import State
from gpustat.kalman._system import Inputs, Mode, Moments, Outputs, Structure, System
from gpustat.kalman._totals import SINGULAR, TROUBLES, Totals


@dataclass(frozen=True)
class Job:
    """With `y_rows`, many series share each row of the observations, which are on the device."""

    source: Source
    observations: Callable[[Rows], Array]
    lengths: Integers
    steps: int
    device: Device
    state: State | None = None
    y_rows: Integers | None = None

    @property
    def structure(self) -> Structure:
        return self.source.structure

    @property
    def kernels(self) -> Any:
        return _cuda if self.device.is_gpu else _cpu

    @property
    def holder(self) -> Device:
        """Where the outputs are."""
        return self.device if self.device.home == self.device.index else CPU

    def model(self, rows: Rows, structure: Structure, steady: bool) -> tuple[System, Moments]:
        """The model of some series, on the device."""
        matrices = self.source.matrices(rows)
        if self.state is None:
            start = first_state(matrices, structure, steady)
        else:
            start = self.state._of_series(rows, structure.square_root)
        system, start = system_of(matrices, structure), with_errors(start, matrices, structure)
        put = self.device.put
        return System._make(map(put, system)), Moments._make(map(put, start))

    def inputs(self, rows: Rows, structure: Structure, smooths: bool = False) -> Inputs:
        if self.y_rows is None:
            y = self.device.put(self.observations(rows), structure.stored)
            own = self.device.xp.arange(len(y), dtype=np.int64)
        else:
            y, own = self.observations(slice(None)), self.device.put(self.y_rows[rows], np.int64)
        model = self.model(rows, structure, steady=smooths or structure.square_root)
        return Inputs(*model, y, own, self.device.put(self.lengths[rows], np.int64))

    def outputs(
        self, steps: int, widths: tuple[int, ...] = (), count: int | None = None
    ) -> Outputs:
        """Room for all the series. Outputs past the given `widths` have no columns."""
        count, dtype = len(self.lengths) if count is None else count, self.structure.stored
        size = count * steps * sum(widths) * np.dtype(dtype).itemsize
        self.holder.require(size, "the output", "pass fewer series at a time")
        shapes = [(count, steps, width) for width in (*widths, 0, 0, 0, 0)[:4]]
        return Outputs._make(self.device.empty_result(shape, dtype) for shape in shapes)

    def run(
        self,
        work: Callable[..., object],
        label: str | None,
        out: Outputs,
        *more: Array,
        reads_own_rows: bool = True,
        effort: float = 1,
        scratch: float = 0,
        most: int | None = None,
    ) -> None:
        """Call `work(job, chunk, out, *more)` with each chunk's rows of `out` and `more`.

        Args:
            reads_own_rows: Whether a chunk needs only its own rows of the observations.
            effort: The work beside that of the likelihood. `scratch` is the further bytes.
            most: The largest chunk on a CPU.
        """
        s, kept = self.structure, sum(array.nbytes for array in out) // max(len(out.mean), 1)
        terms = s.states**2 * 8 if s.square_root else sum(map(s.transition.count, "+-?"))
        products = s.states * (s.states * (s.observed + s.unknowns * (kept > 0)) + terms)
        scratch += 8 * self.steps * s.observed + 4 * self.source.series_bytes
        cost = effort * self.steps * (2 + products / 8) + kept / 2 + self.source.series_bytes
        whole = replace(self, observations=np.asarray) if reads_own_rows else self

        def work_on_piece(rows: slice, *given: Any) -> None:
            job = replace(whole, observations=given[0]) if reads_own_rows else whole

            def work_on(chunk: Chunk) -> None:
                own = [array[chunk.rows] for array in given[reads_own_rows:]]
                work(job, chunk.after(rows.start), Outputs._make(own[:4]), *own[4:])

            chunks.run(
                work_on,
                rows.stop - rows.start,
                job.device,
                cost=cost,
                label=label,
                scratch=scratch + job.kernels.scratch_bytes(s, kept),
                grain=_cpu.lanes_for(s),
                most=None if job.device.is_gpu else most,
            )

        pieces.spread(
            work_on_piece,
            len(self.lengths),
            self.device,
            cost=cost,
            label=label,
            reads=[_Observations(self.observations)] * reads_own_rows,
            writes=(*out, *more),
            grain=_cpu.lanes_for(s),
        )

    def forward(
        self, mode: Mode, out: Outputs, label: str | None, end: Moments | None = None
    ) -> Totals:
        """One pass of the filter over all the series. `end` takes the user's last states."""
        totals = np.empty((len(Totals._fields), len(self.lengths)))

        def work(job: Job, chunk: Chunk, part: Outputs, sums: Floats, *ends: Floats) -> None:
            inputs = job.inputs(chunk.rows, job.structure)
            sums.T[...], last, _ = job.kernels.filter_series(
                job.structure, mode, inputs, part, chunk
            )
            for target, values in zip(ends, last, strict=False):
                fill(target, values[:, :, : target.shape[2], : target.shape[3]])

        self.run(work, label, out, totals.T, *(end or ()))
        return self.state._totals.then(Totals(*totals)) if self.state else Totals(*totals)

    def likelihood(self, label: str | None = None) -> Totals:
        return self.forward(Mode.LIKELIHOOD, self.outputs(0), label)

    def blank(self, failed: Any, arrays: Any, batch: Batch | None = None) -> None:
        """Put NaN in the failed series, and in any steps past the ends of those in `batch`."""
        if batch is not None and batch.is_ragged:
            failed = failed[:, None] | (np.arange(self.steps) >= batch.lengths[:, None])
        if failed.any():  # Given a mask, CuPy would number every value of the array.
            places = tuple(map(self.holder.put, failed.nonzero()))
            for array in arrays:
                array[places] = np.nan

    def conclude(self, totals: Totals, arrays: Any, batch: Batch | None = None) -> Any:
        """`blank` the outputs, warn of any troubles, and return the statuses."""
        self.blank(totals.status >= SINGULAR, arrays, batch)
        return report(totals.status, TROUBLES, "series")


@dataclass(frozen=True)
class _Observations:
    """A job's `observations`, of which a slice holds only those series, under the same numbers."""

    of: Callable[[Rows], Array]

    def __call__(self, rows: Rows) -> Array:
        return self.of(rows)

    def __getitem__(self, rows: slice) -> Callable[[Rows], Array]:
        return partial(_counted_from, rows.start, to_host(self.of(rows)))


def _counted_from(first: int, y: Floats, rows: Rows) -> Floats:
    return y[rows.start - first : rows.stop - first] if isinstance(rows, slice) else y[rows - first]


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"model must be a kalman.StateSpace, not {type(model).__name__}")
    return model


@contextmanager
def begin(
    model: Model,
    y: Any,
    device: str | None,
    columns: Columns = NO_COLUMNS,
    *,
    square_root: bool = False,
    dtype: Any = np.float64,
    state: State | None = None,
    horizon: int = 0,
    repeats: int = 1,
) -> Iterator[tuple[Job, Batch]]:
    """Check the arguments that the public functions share, and enter the device.

    With a `horizon`, each labelled series ends at its last value.
    """
    if not isinstance(state, State | None):
        raise InputError(
            f"state must be the .state of a filter's result, not {type(state).__name__}"
        )
    dtype = choice(getattr(dtype, "__name__", str(dtype)), "dtype", ("float64", "float32"))
    first, axis = int(state._steps.max(initial=0)) if state else 0, time_axis(require_model(model))
    earlier = state._layout if state else layout_of(model)
    batch = as_batch(y, model.observed, columns, axis and axis - first, earlier)
    batch = batch.up_to_last_values() if horizon else batch
    (count, steps, _), names = batch.y.shape, batch.layout.series
    if state and (rows := rows_named(names, state._layout.series, "the state")) is not None:
        if goes_by_position(model):
            raise InputError(
                "the model's arrays go with the series by position, so y must have the state's "
                f"series in the state's order: {state._layout.series.tolist()[:10]}"
            )
        state = state._only(rows)
    names = state._layout.series if state and names is None else names
    source = source_for(model, names, count, range(first, first + steps + horizon))
    structure = source.structure._replace(
        square_root=bool(square_root), stored=np.dtype(dtype).type
    )
    if state:
        state._require_fit(structure, count)

    with use(device, batch.y) as place:
        source = source._replace(structure=structure.for_batch(count * repeats, steps + horizon))
        yield Job(source, partial(picked, batch.y), batch.lengths, steps, place, state), batch
