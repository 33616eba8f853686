"""Runs the kernels on a model and a batch of series, a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Integers, picked
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import CPU, Device
from gpustat._core.status import report
from gpustat.kalman._kernels.cpu.build import lanes_for
from gpustat.kalman._kernels.system import Inputs, Mode, Moments, Outputs, Structure, System
from gpustat.kalman._kernels.totals import FIELDS, SINGULAR, STATUS_MESSAGES, Totals
from gpustat.kalman._kernels.twins import KERNELS, Kernels
from gpustat.kalman._models.matrices import first_state, of_series, system_of, with_errors
from gpustat.kalman._models.model import Source
from gpustat.kalman._results.state import State
from gpustat.kalman._series.batch import Rows

# A model of at most this many bytes is prepared once for all its series, and kept on the device.
# On a GPU so is a larger one that takes at most this share of the memory budget.
ALWAYS_RESIDENT, RESIDENT_SHARE = 2**26, 1 / 3


@dataclass(frozen=True)
class FilterPlan:
    """A model, the series that it is run on, and the device.

    Attributes:
        y: (series, time, observed), wherever the user has it, if the work reads it.
        lengths: Those of the series, or None if they all have `steps`.
        observations: In place of y, a function that makes those of some series on the device.
        y_rows: If the series share the rows of those observations, each one's row.
    """

    source: Source
    count: int
    steps: int
    device: Device
    y: Array | None = None
    lengths: Integers | None = None
    state: State | None = None
    observations: Callable[[Rows], Array] | None = None
    y_rows: Integers | None = None

    @property
    def structure(self) -> Structure:
        return self.source.structure

    @property
    def kernels(self) -> Kernels:
        return KERNELS.on(self.device)

    @property
    def output_device(self) -> Device:
        return self.device if self.device.home == self.device.index else CPU

    def only(self, rows: Integers, structure: Structure) -> "FilterPlan":
        """The plan for some of the series, which start afresh, with another kernel."""
        source = self.source.only(rows)._replace(structure=structure)
        lengths = None if self.lengths is None else self.lengths[rows]
        return FilterPlan(source, len(rows), self.steps, self.device, picked(self.y, rows), lengths)

    def model(self, rows: Rows, square_root: bool, inflate: bool) -> tuple[System, Moments]:
        """The model of some series and their first states, on the device."""
        source, structure = self.source, self.structure._replace(square_root=square_root)

        def prepare(rows: Rows) -> tuple[System, Moments]:
            matrices = source.matrices(rows)
            start = with_errors(first_state(matrices, structure, inflate), matrices, structure)
            arrays = self.device.put_all([*system_of(matrices, structure), *start])
            return System(*arrays[:6]), Moments(*arrays[6:])

        if source.resident is None or not self._fits_on_device():
            system, start = prepare(rows)
        else:
            name = square_root, inflate and structure.diffuse_states > 0
            resident = source.resident.get(
                self.device, name, lambda: prepare(slice(None)), source.version
            )
            system, start = (of_series(arrays, rows) for arrays in resident)
        if self.state is not None:
            saved = self.state._of_series(rows, square_root)
            start = Moments(
                *self.device.put_all(with_errors(saved, source.matrices(rows), structure))
            )
        return system, start

    def _fits_on_device(self) -> bool:
        size, device = self.count * self.source.series_bytes, self.device
        return size <= ALWAYS_RESIDENT or (
            device.is_gpu and size <= RESIDENT_SHARE * device.budget()
        )

    def inputs(self, rows: Rows, y: Array, smooths: bool = False) -> Inputs:
        """`y` is on the device, and holds the observations of these series."""
        square_root, given = self.structure.square_root, {}
        if self.y_rows is not None:
            given["rows"] = np.asarray(self.y_rows[rows], np.int64)
        if self.lengths is not None and not smooths:  # Steps past the end change nothing earlier.
            given["lengths"] = np.asarray(self.lengths[rows], np.int64)
        if self.state is not None:
            given["earlier"] = np.column_stack([column[rows] for column in self.state._totals])
        on_device = dict(zip(given, self.device.put_all(list(given.values())), strict=True))
        return Inputs(*self.model(rows, square_root, smooths or square_root), y, **on_device)

    def outputs(self, steps: int, widths: tuple[int, ...] = ()) -> Outputs:
        """Empty results for all the series. See `Outputs.empty` for the `widths`."""
        dtype = self.structure.stored
        if size := self.count * steps * sum(widths) * np.dtype(dtype).itemsize:
            self.output_device.require(size, "the output", "pass fewer series at a time")
        return Outputs.empty(self.output_device.xp, self.count, steps, widths, dtype)

    def run(
        self,
        work: Callable[..., object],
        label: str | None,
        out: Outputs,
        *extra: Array,
        effort: float = 1,
        scratch: Callable[[Kernels], float] = lambda _: 0,
    ) -> None:
        """Call `work(plan, chunk, y, out, *extra)` with each chunk's rows, all on the device.

        Args:
            effort: The work as a multiple of the likelihood's.
            scratch: The bytes that `work` allocates for a series with these kernels.
        """
        structure, source = self.structure, self.source
        written = sum(array.nbytes for array in out) // max(self.count, 1)
        cost = effort * self.steps * structure.step_cost(written > 0) + written / 4
        y_bytes = 16 * self.steps * structure.observed if self.observations else 0
        prepared = 4 * source.series_bytes + y_bytes
        plan = replace(self, y=None)  # A cluster gets y piece by piece.

        def work_on(chunk: Chunk, y: Array | None, *arrays: Array) -> None:
            y = plan.observations(chunk.rows) if plan.observations else y
            work(plan, chunk, y, Outputs(*arrays[:4]), *arrays[4:])

        def bytes_each(device: Device) -> float:
            kernels = KERNELS.on(device)
            return scratch(kernels) + kernels.workspace_bytes(structure) + prepared

        batch.run(
            work_on,
            self.count,
            self.device,
            cost=cost + source.series_bytes * (source.resident is None),
            label=label,
            inputs=[None if self.y is None else OnDevice(self.y, structure.stored)],
            outputs=[OnDevice(array) for array in (*out, *extra)],
            scratch=bytes_each,
            grain=lanes_for(structure),
            distribute=True,
        )

    def forward(
        self,
        mode: Mode,
        out: Outputs,
        label: str | None,
        end: Moments | None = None,
        fields: int = FIELDS,
    ) -> Totals:
        """One pass of the filter over all the series. `end` takes their last states.

        Only the first `fields` of the totals are returned.
        """

        def work(
            plan: FilterPlan, chunk: Chunk, y: Array, out: Outputs, totals: Array, *end: Array
        ) -> None:
            inputs, last = plan.inputs(chunk.rows, y), Moments(*end) if end else None
            plan.kernels.filter_series(plan.structure, mode, inputs, totals, out, last, chunk)
            if mode == Mode.FILTER:
                plan.blank_past_ends(chunk.rows, out)

        totals = np.empty((self.count, fields))
        self.run(work, label, out, totals, *(end or ()))
        return Totals(*totals.T)

    def likelihood(self, label: str | None = None, fields: int = FIELDS) -> Totals:
        return self.forward(Mode.LIKELIHOOD, self.outputs(0), label, fields=fields)

    def blank_past_ends(self, rows: Rows, out: Outputs) -> None:
        """Put NaN in a chunk's outputs, for the steps past the ends of its series."""
        if self.lengths is not None:
            xp = self.device.xp
            is_past = xp.arange(self.steps) >= self.device.put(self.lengths[rows, None])
            for array in out:
                xp.copyto(array, np.nan, where=is_past[:, :, None])

    def blank(self, failed: Any, arrays: Any) -> None:
        """Put NaN in the outputs of the series that failed."""
        if failed.any():  # Given a mask, CuPy would number every value of the array.
            rows = self.output_device.put(np.flatnonzero(failed))
            for array in arrays:
                array[rows] = np.nan

    def finish(self, totals: Totals, arrays: Any) -> Any:
        """`blank` the outputs, warn of the series that failed, and return the statuses."""
        codes = totals.status.astype(np.int8)
        self.blank(codes >= SINGULAR, arrays)
        return report(codes, STATUS_MESSAGES, "series")
