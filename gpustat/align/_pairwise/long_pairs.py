"""Traceback in linear memory, along the very path that the whole matrix would give.

A sweep down the matrix saves a few of its rows. From the bottom up, each slab between two of them
is then swept again, but only in the columns that the path can have crossed; and is split in the
same way if that is still too much to store.
"""

import math

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device
from gpustat._backend.jit import kernel
from gpustat.align._kernels import KERNELS
from gpustat.align._kernels.cpu.traceback import leftmost_crossing
from gpustat.align._kernels.paths import OpLog, max_ops
from gpustat.align._kernels.plan import (
    GLOBAL,
    LOCAL,
    AlignmentPlan,
    Rules,
    Tasks,
    Window,
    minus_infinity,
)

MIN_SLABS, MAX_SLABS = 2, 8  # Fewer take less memory, but more sweeps.
GRAIN = 32  # Of a slab's height, so that on any device its last row is the last of a lane.


def scratch_bytes(plan: AlignmentPlan, tasks: Tasks, device: Device) -> int:
    """For the largest of these tasks: its saved edges and its operations."""
    slabs = np.minimum(tasks["rows"] // GRAIN + 1, _slabs(plan, tasks, device))
    sizes = (slabs + 1) * _edge_bytes(plan, tasks) + 4 * max_ops(tasks["rows"], tasks["columns"])
    return int(sizes.max(initial=0))


def _edge_bytes(plan: AlignmentPlan, tasks: Tasks) -> Integers:
    return 2 * (tasks["columns"] + 1) * plan.bits(tasks) // 8


def _slabs(plan: AlignmentPlan, tasks: Tasks, device: Device) -> Integers:
    return np.clip(device.budget() // (4 * _edge_bytes(plan, tasks)), MIN_SLABS, MAX_SLABS)


@kernel
def _crossing(
    rules: Rules, best_match: int, tasks: Tasks, top: int, left: int, edge: Integers
) -> int:
    return leftmost_crossing(rules, best_match, tasks[0], top, left, edge)


class LongPair:
    """The traceback of the one task in `tasks`."""

    def __init__(self, plan: AlignmentPlan, tasks: Tasks, device: Device, chunk: Chunk) -> None:
        self.plan, self.tasks, self.task = plan, tasks, tasks[0]
        self.kernels, self.device, self.cancelled = KERNELS.on(device), device, chunk.cancelled
        self.max_stored_cells = self.kernels.max_stored_cells(device)
        self.bits = max(int(plan.bits(tasks)[0]), self.kernels.MIN_BITS)
        self.ops = np.empty(max_ops(self.task["rows"], self.task["columns"]), np.uint32)
        self.slabs = int(_slabs(plan, tasks, device)[0])

    def trace(self, log: OpLog) -> None:
        rows, columns = int(self.task["rows"]), int(self.task["columns"])
        self._split(Window(0, rows, 0, columns), self._first_edge(), tallest=rows)
        self.task["first_op"] = log.add(self.ops[: self.task["op_count"]].copy())

    def _first_edge(self) -> Integers:
        rules, reach = self.plan.rules, self.task["high"] + 1
        edge = np.full((self.task["columns"] + 1, 2), minus_infinity(self.bits), f"int{self.bits}")
        edge[:reach, 0] = rules.gap(np.arange(reach)) if rules.mode == GLOBAL else 0
        return edge

    def _split(self, window: Window, edge: Integers, tallest: int) -> None:
        rows = window.bottom - window.top
        height = min(max(rows / self.slabs, math.isqrt(self.max_stored_cells) / 2), tallest)
        tops = range(window.top, window.bottom, math.ceil(height / GRAIN) * GRAIN)
        saved = []
        for top in tops:
            saved.append(edge.copy())
            bottom = min(top + tops.step, window.bottom)
            if bottom < window.bottom or window.seeks_end:
                self._sweep(window._replace(top=top, bottom=bottom), edge, None)
        for top in reversed(tops):
            self._trace_slab(top, window.left, saved.pop())

    def _trace_slab(self, top: int, left: int, edge: Integers) -> None:
        """Follow the path up to row `top`, whose edge starts at column `left`."""
        row, column = int(self.task["row"]), int(self.task["column"])
        has_started = self.plan.rules.mode == LOCAL and self.task["value"] == 0
        if row <= top or column == 0 or has_started or self.cancelled[0]:
            return
        best_match = int(self.plan.table.max())
        start = max(_crossing(self.plan.rules, best_match, self.tasks, top, left, edge) - 1, left)
        window = Window(top, row, start, column, seeks_end=False)
        edge = edge[start - left : column + 1 - left]
        diagonals = self.task["high"] - self.task["low"] + 1
        cells = self.kernels.stored_cells(row - top, column - start, diagonals)
        if row - top <= GRAIN or cells <= self.max_stored_cells:
            self._sweep(window, edge, self.ops)
        else:
            self._split(window, edge, tallest=(row - top) // 2)

    def _sweep(self, window: Window, edge: Integers, ops: Integers | None) -> None:
        plan, tasks = self.plan, self.tasks
        self.kernels.sweep_window(plan, tasks, window, edge, ops, self.cancelled, self.device)
