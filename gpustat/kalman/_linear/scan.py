"""The filter and the smoother in parallel over time, for a few long series.

Each series is cut into a head and segments of one length, which run as the series of a batch. The
head is filtered first, and settles any diffuse start. Each segment is summed up in an element, and
the elements are joined to give the state at every cut, and what later data say of it (Särkkä and
García-Fernández 2021). The segments then run through the ordinary kernels from those states.

Each of them must arrive at the state that the next started from. If one does not, or if anything
else is amiss, the functions return None, and the caller takes the steps in order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.prediction import PROBLEMS_PER_CORE
from gpustat.kalman._kernels.cpu.build import lanes_for
from gpustat.kalman._kernels.joining import join
from gpustat.kalman._kernels.system import (
    MAX_SPECIALISED,
    Inputs,
    Mode,
    Moments,
    Outputs,
    System,
)
from gpustat.kalman._kernels.totals import CANCELLATION, FIELDS, OK, STATUS, Totals
from gpustat.kalman._linear.cuts import Cuts, as_moments, given_start, integrated
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.matrices import during, of_series

MIN_STEPS = 50_000  # A shorter series is done before the scan's further passes have started.
WORK = 3  # The scan's arithmetic, as a multiple of the filter's.


def is_faster(plan: FilterPlan) -> bool:
    """Whether the series alone leave so much of the device idle that a scan gains, and fits."""
    structure, device = plan.structure, plan.device
    if plan.steps < MIN_STEPS or not plan.count or structure.states > MAX_SPECIALISED:
        return False
    if structure.square_root or structure.stored != np.float64:
        return False
    if device.is_gpu:  # The host joins the elements, each in about as long as the GPU takes a step.
        width = min(math.sqrt(plan.steps) / WORK, 10 * PROBLEMS_PER_CORE)
    else:
        width = lanes_for(structure) * settings.thread_count()
    model_bytes = plan.source.series_bytes or 8 * structure.varies * structure.record_length
    size = 3 * plan.count * (model_bytes + 8 * plan.steps * structure.record_length)
    return WORK * plan.count < width and (plan.count == 1 or size < device.budget())


def filter(plan: FilterPlan, out: Outputs | None, end: Moments | None = None) -> Totals | None:
    """As `FilterPlan.forward`. Without `out`, only the totals and any `end` are wanted."""
    if not is_faster(plan) or (end is not None and plan.lengths is not None):
        return None
    inputs = plan.inputs(slice(None), plan.device.put(plan.y, np.float64))
    head, body = _cut(plan, inputs)
    after_head, head_totals = head.filter(inputs.start, out, inputs.earlier)
    if (head_totals[:, STATUS] != OK).any():
        return None
    states, _ = body.scan(after_head, smooths=False)
    ends, totals = body.filter(as_moments(states[:, :-1], after_head), out)
    if not Cuts(states, inputs.system.transition).match_ends(ends, totals):
        return None
    for target, array in zip(end or (), ends, strict=False):
        target[...] = array[body.count - 1 :: body.count]
    return Totals(*_summed(head_totals, totals).T)


def smooth(plan: FilterPlan, out: Outputs) -> Floats | None:
    """Fill `out`, and return the columns of the totals. Steps past a series' end are filled too."""
    inputs = plan.inputs(slice(None), plan.device.put(plan.y, np.float64), smooths=True)
    head, body = _cut(plan, inputs)
    after_head, head_totals = head.smooth(inputs.start, None, None)
    if (head_totals[:, STATUS] != OK).any():
        return None
    states, cumulants = body.scan(after_head, smooths=True)
    starts, later = as_moments(states[:, :-1], after_head), as_moments(cumulants[:, 1:], after_head)
    ends, totals = body.smooth(starts, later, out)
    cuts = Cuts(states, inputs.system.transition)
    if not (cuts.match_ends(ends, totals) and cuts.match_cumulants(later, cumulants)):
        return None
    if (after := given_start(after_head, cumulants[:, 0])) is None:
        return None
    return _summed(head.smooth(inputs.start, after, out)[1], totals)


@dataclass(frozen=True)
class _Segments:
    """`count` runs of `length` steps of each series, from step `first` on, as a batch.

    `inputs` are those of the whole series. The methods take and give `Moments` with a row for each
    segment, which are on the host unless they come from `inputs`.
    """

    plan: FilterPlan
    inputs: Inputs
    first: int
    count: int
    length: int

    def filter(
        self, start: Moments, out: Outputs | None, earlier: Array | None = None
    ) -> tuple[Moments, Floats]:
        """The state after each segment, and its totals."""
        plan, structure = self.plan, self.plan.structure

        def work(chunk: Chunk, system: System, y: Array, *arrays: Array) -> None:
            sums = None if earlier is None else earlier[chunk.rows]
            inputs = Inputs(system, of_series(start, chunk.rows), y, earlier=sums)
            widths = 0, 0, structure.observed, structure.observed
            part = Outputs._make(arrays[5:]) if out else self._outputs(chunk, widths)
            plan.kernels.filter_series(
                structure, Mode.FILTER, inputs, arrays[0], part, Moments(*arrays[1:5]), chunk
            )

        start, (totals, end) = Moments(*plan.device.put_all(start)), self._results()
        self._run(work, [totals, *end], out, 16 * structure.observed * self.length)
        return end, totals

    def smooth(
        self, start: Moments, later: Moments | None, out: Outputs | None
    ) -> tuple[Moments, Floats]:
        """The same, and with `out` the smoother, which takes `later` back to each one's start."""
        plan, structure = self.plan, self.plan.structure

        def work(chunk: Chunk, system: System, y: Array, *arrays: Array) -> None:
            inputs, end = Inputs(system, of_series(start, chunk.rows), y), Moments(*arrays[1:5])
            part = Outputs._make(arrays[9:]) if out else self._outputs(chunk, ())
            cumulants = Moments(*arrays[5:9]) if out else None
            for target, array in zip(cumulants or (), given, strict=False):
                target[...] = array[chunk.rows]
            plan.kernels.smooth_series(structure, inputs, arrays[0], part, end, cumulants, chunk)

        on_device, (totals, end) = plan.device.put_all([*start, *(later or ())]), self._results()
        start, given = Moments(*on_device[:4]), on_device[4:]
        tape = 12 * plan.kernels.record_length(structure) * self.length
        self._run(work, [totals, *end, *(later or ())], out, tape)
        return end, totals

    def scan(self, before: Moments, smooths: bool) -> tuple[Floats, Floats]:
        """The `states` and `cumulants` of `join`, from the state `before` the first segment."""
        plan, m, shape = self.plan, self.plan.structure.states, (self.plan.count, self.count)
        references = np.broadcast_to(self._references(), (*shape, m, m)).copy()
        on_device = plan.device.put(references.reshape(-1, 1, m, m))

        def work(chunk: Chunk, system: System, y: Array, *elements: Array) -> None:
            arguments = system, y, on_device[chunk.rows], Moments(*elements), chunk
            plan.kernels.segment_elements(plan.structure, *arguments)

        shapes = plan.structure._replace(diffuse="1" * m).moment_shapes(len(on_device))
        self._run(work, elements := [*map(np.zeros, shapes)], None, 0)
        states = np.empty((plan.count, self.count + 1, m, m + 1))
        cumulants = np.zeros_like(states[: plan.count * smooths])
        states[:, 0] = integrated(before)
        elements = [array.reshape(*shape, *array.shape[2:]) for array in elements]
        join(tuple(elements), references, states, cumulants)
        return states, cumulants

    def _references(self) -> Floats:
        """Two steps' noise, so that even a first observation without error has some variance."""
        previous = slice(self.first - 1, self._steps.stop - 1, self.length)
        system = during(self.inputs.system, previous)
        transition, noise = to_host(system.transition), to_host(system.noise)
        return noise + transition @ noise @ transition.mT

    def _results(self) -> tuple[Floats, Moments]:
        count = self.plan.count * self.count
        shapes = self.plan.structure.moment_shapes(count)
        return np.empty((count, FIELDS)), Moments._make(map(np.zeros, shapes))

    def _outputs(self, chunk: Chunk, widths: tuple[int, ...]) -> Outputs:
        return Outputs.empty(self.plan.device.xp, chunk.size, self.length, widths, np.float64)

    def _run(
        self, work: Callable[..., None], results: list[Floats], out: Outputs | None, scratch: float
    ) -> None:
        """Call `work(chunk, system, y, *results, *out)` with each chunk's rows, on the device."""
        plan, structure = self.plan, self.plan.structure
        system = System._make(self._of_model(array) for array in self.inputs.system)
        y, parts = self._rows(self.inputs.y), [self._rows(array) for array in out or ()]
        batch.run(
            lambda chunk, *arrays: work(chunk, of_series(system, chunk.rows), *arrays),
            len(y),
            plan.device,
            cost=2 * self.length * structure.step_cost(out is not None),
            label=None,
            inputs=[y],
            outputs=[OnDevice(array) for array in (*results, *parts)],
            scratch=scratch,
            grain=lanes_for(structure),
        )
        if plan.count > 1:  # The segments of one series are a view of it.
            for array, part in zip(out or (), parts, strict=True):
                array[:, self._steps] = part.reshape(array[:, self._steps].shape)

    @property
    def _steps(self) -> slice:
        return slice(self.first, self.first + self.count * self.length)

    def _rows(self, array: Array) -> Array:
        """From (series, time, ...) to (segments, time, ...), in C order."""
        part = array[:, self._steps]
        part = part if len(array) == 1 else part.copy()
        return part.reshape(len(array) * self.count, self.length, *array.shape[2:])

    def _of_model(self, array: Array) -> Array:
        xp = self.plan.device.xp
        if array.shape[1] == 1:
            return array if len(array) == 1 else xp.repeat(array, self.count, axis=0)
        return self._rows(xp.broadcast_to(array, (self.plan.count, *array.shape[1:])))


def _cut(plan: FilterPlan, inputs: Inputs) -> tuple[_Segments, _Segments]:
    """The head and the body. An odd length spreads the lanes' rows over a cache's sets."""
    length = math.isqrt(plan.steps) | 1
    count = plan.steps // length - 1
    first = plan.steps - count * length
    return _Segments(plan, inputs, 0, 1, first), _Segments(plan, inputs, first, count, length)


def _summed(head: Floats, body: Floats) -> Floats:
    body = body.reshape(len(head), -1, FIELDS)
    totals = head + body.sum(axis=1)
    totals[:, CANCELLATION] = np.fmax(head[:, CANCELLATION], body[..., CANCELLATION].max(axis=1))
    return totals
