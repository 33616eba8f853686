"""Runs the ensemble filter's kernels: a traced model in one launch, or a simulator step by step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Array, Floats, Integers, to_host
from gpustat._backend.batch import OnDevice
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.progress import progress
from gpustat._errors import InputError
from gpustat.kalman._ensemble.simulator import Simulator
from gpustat.kalman._kernels.ensemble.model import Draws, Dynamics, Ensembles, Taper, offsets_for
from gpustat.kalman._kernels.ensemble.twins import KERNELS
from gpustat.kalman._models.nonlinear.data import Values


class Results(NamedTuple):
    """The last four arrays of `Ensembles`, for all the series."""

    members: Array
    mean: Array
    var: Array
    totals: Array


def analysis_cost(members: int, states: int, observed: int, taper: Taper) -> float:
    """The rough nanoseconds of one update on a CPU."""

    def patch(rows: float, count: float) -> float:
        size = max(min(members, count), 8)
        return 400 + (15 * size**3 + size * members * (count + 2 * rows)) / 30

    local = states * patch(8, len(taper.observations) / states) if len(taper.starts) else 0
    return patch(states, observed) + local


@dataclass(frozen=True)
class EnsemblePlan:
    """The settings of a filter, and the numbers of its series.

    Attributes:
        values: Here `initial_cov` holds square roots, or with a last axis of 1 deviations, and
            `obs_cov` is as in `Ensembles`.
        step_cost: The nanoseconds of a series' step on a CPU.
    """

    values: Values
    lengths: Integers
    first_steps: Integers
    members: int
    taper: Taper
    inflation: float
    key: int
    step_cost: float
    device: Device

    def run_traced(self, dynamics: Dynamics, y: Array, start: Array | None, out: Results) -> None:
        """`start` holds the first members, unless they are to be drawn."""

        def work(chunk: Chunk, y: Array, start: Array | None, *arrays: Array) -> None:
            ensembles, taper, params, inputs = self._begin(chunk.rows, y, start, Results(*arrays))
            draws = Draws(self.key, chunk.start)
            KERNELS.on(self.device).filter_series(
                ensembles, taper, self.inflation, dynamics, params, inputs, draws, chunk
            )

        batch.run(
            work,
            len(y),
            self.device,
            cost=y.shape[1] * self.step_cost,
            label="Ensemble filter",
            inputs=[OnDevice(y, np.float64), None if start is None else OnDevice(start)],
            outputs=[OnDevice(array) for array in out],
            scratch=self._scratch,
            distribute=True,
        )

    def run_simulator(self, model: Simulator, y: Array, start: Array | None, out: Results) -> None:
        """The user's functions get all the series at once, so everything stays on the device."""
        device, xp, kernels = self.device, self.device.xp, KERNELS.on(self.device)
        if len(np.unique(self.first_steps)) > 1:
            raise InputError("a Simulator has one t, so it cannot resume series of unequal lengths")
        held = Results._make(xp.empty(a.shape) if device.is_gpu else a for a in out)
        given = device.put(y, np.float64), None if start is None else device.put(start)
        ensembles, taper, *_ = self._begin(slice(0, len(y)), *given, held)
        members, noise = held.members, xp.empty((len(y), self.members, model.noises))
        first, pairs = int(self.first_steps[0]), (model.noises + 1) // 2
        blocks = xp.full(len(y), (model.states + 1) // 2 + first * pairs, np.int64)

        def analyse(chunk: Chunk, predicted: Array, t: int) -> None:
            part = Ensembles._make(a if len(a) == 1 else a[chunk.rows] for a in ensembles)
            kernels.analyse_given(part, taper, self.inflation, predicted, t)

        with progress("Ensemble filter", y.shape[1]) as advance:
            for t in range(y.shape[1]):
                batch.run(
                    lambda chunk, predicted, t=t: analyse(chunk, predicted, t),
                    len(y),
                    device,
                    cost=self.step_cost,
                    label=None,
                    inputs=[model._predicted(device, members, first + t)],
                    scratch=self._scratch,
                )
                if pairs:
                    kernels.draw(Draws(self.key, 0), blocks + t * pairs, noise)
                has_ended = t >= self.lengths.min()
                moved = model._moved(
                    device, members.copy() if has_ended else members, noise, first + t
                )
                if has_ended:
                    moved = xp.where((ensembles.lengths > t)[:, None, None], moved, members)
                members[...] = moved
                advance(1)
        for target, array in zip(out, held, strict=True) if device.is_gpu else ():
            target[...] = to_host(array) if isinstance(target, np.ndarray) else array

    def _begin(
        self, rows: slice, y: Array, start: Array | None, out: Results
    ) -> tuple[Ensembles, Taper, Array, Array]:
        """Put these series on the device with their first members, parameters and inputs."""
        values, device = self.values.only(rows), self.device
        sent = self.lengths[rows], self.first_steps[rows], values.obs_cov, *values[:4], *self.taper
        lengths, first_steps, obs_cov, params, inputs, mean, root, *taper = device.put_all(sent)
        out.totals.fill(0)
        for moments in out.mean, out.var:  # A series may end, or fail, before the last step.
            moments.fill(np.nan)
        if start is None:
            blocks, start = device.xp.zeros(len(y), np.int64), out.members
            KERNELS.on(device).draw(Draws(self.key, rows.start), blocks, start)
            transposed = root.swapaxes(1, 2)
            start = mean[:, None] + (
                start * transposed if root.shape[2] == 1 else start @ transposed
            )
        out.members[...] = start
        return Ensembles(y, lengths, first_steps, obs_cov, *out), Taper(*taper), params, inputs

    def _scratch(self, device: Device) -> float:
        cov: Floats = np.asarray(self.values.obs_cov)
        states = self.values.initial_mean.shape[1]
        offsets = offsets_for(self.members, states, cov.shape[2], cov.shape[3] > 1)
        copied = sum(np.asarray(a)[0].nbytes for a in self.values if len(np.asarray(a)) > 1)
        workspace = KERNELS.on(device).workspace_bytes(offsets, len(self.taper.starts) > 0)
        return workspace + copied + 16 * self.members * states
