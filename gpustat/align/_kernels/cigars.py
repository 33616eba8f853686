"""Turns the moves of a traceback into a CIGAR and its counts."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat._backend.jit import inline, kernel
from gpustat.align._kernels.plan import (
    DELETION,
    GLOBAL,
    INFIX,
    INSERTION,
    MATCH,
    AlignmentPlan,
    Inputs,
    Tasks,
)

_ZERO, _SPACE = b"0 "
_BORDER_RUN = 12  # The most characters for the gap along a border, and the separator.


def build_cigars(plan: AlignmentPlan, tasks: Tasks, order: Integers, steps: Integers) -> list[str]:
    """The CIGARs of these tasks. Each task's row and column become the start of its path."""
    text = np.empty(2 * len(steps) + _BORDER_RUN * len(order), np.uint8)
    size = _build_cigars(plan.inputs, plan.rules.mode, tasks, order, steps, text)
    return text[:size].tobytes().decode().split(" ")[:-1]


@inline
def _append(text: Any, size: int, run: int, move: int, task: Any) -> int:
    task.length += run
    task.gaps += move != MATCH
    digits, power = 1, 10
    while power <= run:
        digits, power = digits + 1, power * 10
    for digit in range(digits):
        text[size + digits - 1 - digit], run = _ZERO + run % 10, run // 10
    text[size + digits] = move
    return size + digits + 1


@kernel
def _build_cigars(
    inputs: Inputs, mode: int, tasks: Tasks, order: Integers, steps: Integers, text: Integers
) -> int:
    queries, targets, _, query_kinds, target_kinds = inputs
    size = 0
    for number in order:
        task = tasks[number]
        i, j, matches = task.row, task.column, 0
        moves = steps[task.steps : task.steps + task.end_row + task.end_column]
        if mode <= INFIX and i > 0:  # The traceback stops at a border, which is one gap.
            size, task.row = _append(text, size, i, INSERTION, task), 0
        elif mode == GLOBAL and j > 0:
            size, task.column = _append(text, size, j, DELETION, task), 0
        while i + j < task.end_row + task.end_column:
            move, run = moves[i + j], 0
            for other in moves[i + j :: 2 if move == MATCH else 1]:
                if other != move:
                    break
                run += 1
            if move == MATCH:
                query, target = queries[task.query + i :], targets[task.target + j :]
                for k in range(run):
                    matches += query_kinds[query[k]] == target_kinds[target[k]]
            size = _append(text, size, run, move, task)
            i, j = i + run * (move != DELETION), j + run * (move != INSERTION)
        text[size], task.matches = _SPACE, matches
        size += 1
    return size
