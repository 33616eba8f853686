"""Several Markov chains that take each sweep together, on one device."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, Integers, fill, to_host
from gpustat._backend.device import Device
from gpustat._backend.simd import aligned
from gpustat.mixed._inference.gibbs.tables import Tables
from gpustat.mixed._inference.gibbs.target import Target
from gpustat.mixed._kernels.gibbs.cpu_sites import WIDTH
from gpustat.mixed._kernels.gibbs.state import (
    BEGIN,
    COMPLETE,
    DRAW_MOVES,
    DRAW_VARIANCES,
    PUBLISH,
    SWEEP,
    Parameters,
    State,
)
from gpustat.mixed._kernels.gibbs.twins import KERNELS, SweepPasses


def lanes_for(chains: int) -> int:
    """The chains rounded up to fill SIMD vectors. A GPU runs as many, so that its draws agree."""
    return 1 if chains == 1 else -(-chains // WIDTH) * WIDTH


class Chains:
    """A sweep's draws depend only on the key, its number, the effects and the parameters' values.

    Args:
        clock: As `Parameters` holds it.
        traced: The reported effects whose draws are stored.
        trace_shape: That of `State.trace`.
    """

    def __init__(
        self,
        target: Target,
        key: int,
        clock: Integers,
        traced: Integers,
        trace_shape: tuple[int, int, int],
        device: Device,
    ) -> None:
        self._target, self._device, self._key = target, device, key
        layout, lanes, xp = target.layout, lanes_for(trace_shape[1]), device.xp
        tables = Tables(target)
        self._report_rows = layout.resident.get(
            device, "rows", partial(device.put, layout.report_rows)
        )
        y, traced_rows = device.put_all([target.y, layout.report_rows[traced]])
        x, errors = self._empty(layout.size, lanes), self._empty(*y.shape, lanes)
        x[:-1], x[-1] = 0, 1
        parameters = self._parameters(tables, clock, lanes)
        moments, trace = xp.zeros((layout.report.height, 2)), xp.empty(trace_shape)
        self._state = State(parameters, y, x, errors, moments, traced_rows, trace)
        self.passes = KERNELS.on(device).Passes(layout, self._state, device)
        self._add_sweep(self.passes, bool(tables.effects["is_shifted"].any()))

    def _add_sweep(self, passes: SweepPasses, has_shifts: bool) -> None:
        target, stages = self._target, self._target.layout.stages
        has_draws = bool(target.priors) or target.first_free_cut < len(target.cuts)
        passes.update(BEGIN)
        passes.update(PUBLISH)
        passes.refresh()
        if len(target.cuts):
            passes.draw_liabilities(self._key)
        for number, stage in enumerate(stages):
            if len(stage.work):
                passes.draw_stage(number, self._later_key(1 + number))
        if has_draws:
            passes.cross_products()
        if target.priors:
            for step in (COMPLETE, DRAW_VARIANCES, PUBLISH):
                passes.update(step)
        if has_draws or has_shifts:
            passes.update(DRAW_MOVES)
            for number in range(1, len(stages)):
                passes.move(number)
        if has_shifts:
            passes.offset_shifts()
        passes.store_draw()

    def trace(self, draws: int) -> Floats:
        return to_host(self._state.trace[:draws])

    def moments(self) -> Array:
        """The sums of each reported effect and of its square, on the device."""
        return self._state.moments.take(self._report_rows, axis=0)

    def state(self) -> dict[str, Floats]:
        """The effects, each component's precision matrix and the cut points, by stored name."""
        starts = self._target.start.values()
        ends = np.cumsum([matrix.size for matrix in starts])
        *flat, cuts = np.split(to_host(self._state.parameters.values), ends, axis=1)
        precisions = {
            f"precision_{i}": flat[i].reshape(-1, *matrix.shape) for i, matrix in enumerate(starts)
        }
        effects = to_host(self._state.x)[self._target.layout.slot_of]
        return {"effects": effects, "cuts": cuts, **precisions}

    def restore(self, stored: dict[str, Any]) -> None:
        """Go on from a checkpoint's arrays."""
        state, layout = self._state, self._target.layout
        x, moments = to_host(state.x), np.empty(state.moments.shape)
        x[layout.slot_of], moments[layout.report_rows] = stored["effects"], stored["moments"]
        precisions = [stored[f"precision_{i}"] for i in range(len(self._target.start))]
        values = np.hstack([*(p.reshape(len(p), -1) for p in precisions), stored["cuts"]])
        for array, content in [
            (state.x, x),
            (state.moments, moments),
            (state.parameters.values, values),
            (state.trace[: len(stored["trace"])], stored["trace"]),
        ]:
            fill(array, self._device.put(content))
        state.parameters.clock[SWEEP] = int(stored["sweeps"])

    def _later_key(self, by: int) -> int:
        """Liabilities, each stage and each small step have a key of their own."""
        return (self._key + by) % 2**63

    def _empty(self, *shape: int) -> Array:
        if self._device.is_gpu:
            return self._device.xp.empty(shape)
        return aligned(math.prod(shape), np.float64).reshape(shape)

    def _parameters(self, tables: Tables, clock: Integers, lanes: int) -> Parameters:
        target, equations, stages = self._target, self._target.equations, self._target.layout.stages
        start = [np.linalg.inv(matrix).ravel() for matrix in target.start.values()]
        patterns, traits = tables.orders.shape
        size = target.layout.regressors.height // len(equations.records) + traits
        stage_rows, effects = stages[-1].sums.stop, target.layout.offsets.shape[1]
        records = [tables.components, tables.effects, tables.patterns]
        if self._device.is_gpu:  # CuPy has no arrays of records.
            records = [table.view(np.int64).reshape(len(table), -1) for table in records]
        arrays = [
            clock,
            *records,
            tables.orders,
            tables.prior_squares,
            np.tile(np.concatenate([*start, target.cuts]), (lanes, 1)),
            *np.zeros((2, stage_rows, lanes)),
            np.zeros((patterns, traits, traits, lanes)),
            np.zeros((patterns, size, size, lanes)),
            np.zeros((patterns, lanes, traits, traits)),
            *np.zeros((2, effects, lanes)),
        ]
        counts = len(equations.terms), len(target.cuts), int(target.first_free_cut)
        key = self._later_key(1 + len(stages))
        return Parameters._make([*self._device.put_all(arrays), *counts, key])
