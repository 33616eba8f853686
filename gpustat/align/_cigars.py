"""Turns the moves of a traceback into a CIGAR and its counts."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat.align._job import DELETION, GLOBAL, INFIX, INSERTION, MATCH, Inputs, Job, Tasks

_ZERO, _SPACE = b"0 "
_BORDER_RUN = 12  # The most characters for the gap along a border, and the separator.


def spell(job: Job, tasks: Tasks, order: Integers, steps: Integers) -> list[str]:
    """The CIGARs of these tasks. Each task's row and column become the start of its path."""
    text = np.empty(2 * len(steps) + _BORDER_RUN * len(order), np.uint8)
    size = _spell(job.inputs, job.rules.mode, tasks, order, steps, text)
    return text[:size].tobytes().decode().split(" ")[:-1]


@inline
def _append(text: Any, size: int, run: int, move: int, task: Any) -> int:
    if run == 0:
        return size
    task.length += run
    task.gaps += move != MATCH
    digits, power = 1, 10
    while power <= run:
        digits, power = digits + 1, power * 10
    for place in range(digits):
        text[size + digits - 1 - place], run = _ZERO + run % 10, run // 10
    text[size + digits] = move
    return size + digits + 1


@kernel
def _spell(
    inputs: Inputs, mode: int, tasks: Tasks, order: Integers, steps: Integers, text: Integers
) -> int:
    queries, targets, _, query_kinds, target_kinds = inputs
    size = 0
    for number in order:
        task = tasks[number]
        i, j, move, run, matches = task.row, task.column, MATCH, 0, 0
        if mode <= INFIX and i > 0:  # The traceback stops at a border, which is one gap.
            move, run, task.row = INSERTION, i, 0
        elif mode == GLOBAL and j > 0:
            move, run, task.column = DELETION, j, 0
        while i + j < task.end_row + task.end_column:
            if steps[task.steps + i + j] != move:
                size = _append(text, size, run, move, task)
                move, run = steps[task.steps + i + j], 0
            if move == MATCH:
                own, other = queries[task.query + i], targets[task.target + j]
                matches += query_kinds[own] == target_kinds[other]
            i, j, run = i + (move != DELETION), j + (move != INSERTION), run + 1
        size = _append(text, size, run, move, task)
        text[size], task.matches = _SPACE, matches
        size += 1
    return size
