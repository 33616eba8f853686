"""Alignment on the CPU.

Many targets against one query take a lane each (`interleaved`), and so do short pairs of DNA
(`paired`). Any other pair is spread over all the lanes (`striped`), in the narrowest integers that
are sure to hold it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend import batch, settings
from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.simd import BYTES
from gpustat.align._kernels.cigars import build_cigars
from gpustat.align._kernels.cpu import paired, striped
from gpustat.align._kernels.cpu.hmm import hmm_odds
from gpustat.align._kernels.cpu.interleaved import fill_table
from gpustat.align._kernels.plan import AlignmentPlan, Tasks, Window, allocate_steps

__all__ = ["MIN_BITS", "fill_table", "hmm_odds", "max_stored_cells", "sweep_pairs", "sweep_window"]

MIN_BITS = 16


def max_stored_cells(device: Device) -> int:
    """More cells than this would not stay in the cache."""
    return min(2**20, _thread_budget(device) // 8)


def sweep_pairs(
    plan: AlignmentPlan, tasks: Tasks, order: Integers, cigars: NDArray[Any] | None, device: Device
) -> None:
    rows, columns = tasks["rows"][order], tasks["columns"][order]
    diagonals = tasks["high"][order] - tasks["low"][order] + 1
    costs = (np.minimum(rows, diagonals) * (4 / BYTES) + 2) * columns + rows

    def run(sweep: Callable[..., None], chosen: Integers, grain: int = 1) -> None:
        def work(chunk: Chunk) -> None:
            part = order[chosen[chunk.rows]]
            steps = None if cigars is None else np.empty(allocate_steps(tasks, part), np.uint8)
            sweep(part, steps, chunk.cancelled)
            if cigars is not None and steps is not None and not chunk.cancelled[0]:
                cigars[part] = build_cigars(plan, tasks, part, steps)

        batch.run(work, len(chosen), device, cost=costs[chosen], label="alignment", grain=grain)

    def side_by_side(part: Integers, steps: Integers | None, _: Integers) -> None:
        paired.sweep(plan, tasks, part, steps)

    def one_by_one(part: Integers, steps: Integers | None, cancelled: Integers) -> None:
        widths = plan.bits(tasks[part])
        for bits in np.unique(widths).tolist():
            alike = part[widths == bits]
            edge = np.empty((tasks["columns"][alike].max() + 1, 2), f"int{bits}")
            striped.sweep(plan, tasks, alike, Window(), edge, steps, cancelled)

    is_paired = paired.is_suitable(plan, rows, columns, _thread_budget(device))
    short, rest = np.flatnonzero(is_paired), np.flatnonzero(~is_paired)
    device.require(8 * columns.max(initial=0), "the longest target", "align it as the query")
    alike = paired.order_by_shape(rows[short], columns[short], diagonals[short])
    run(side_by_side, short[alike], paired.LANES)
    costs[rest] += 15 * columns[rest] + 10 * rows[rest]
    run(one_by_one, rest[np.argsort(-costs[rest])])


def sweep_window(
    plan: AlignmentPlan,
    tasks: Tasks,
    window: Window,
    edge: Integers,
    steps: Integers | None,
    cancelled: Integers,
    device: Device,
) -> None:
    striped.sweep(plan, tasks, np.zeros(1, np.int64), window, edge, steps, cancelled)


def _thread_budget(device: Device) -> int:
    return device.budget() // (2 * settings.thread_count())
