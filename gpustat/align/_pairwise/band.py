"""Bands of diagonals: those that users ask for, and those that provably lose nothing."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat.align._kernels.plan import GLOBAL, INFIX, AlignmentPlan, Tasks


def set_band(tasks: Tasks, slack: Any) -> None:
    """Allow the diagonals of the two corners, those between them, and `slack` more each way."""
    rows, columns = tasks["rows"], tasks["columns"]
    tasks["low"] = np.maximum(np.minimum(columns - rows, 0) - slack, -rows)
    tasks["high"] = np.minimum(np.maximum(columns - rows, 0) + slack, columns)


def can_narrow(plan: AlignmentPlan) -> bool:
    """Whether `sufficient_slack` holds, and is tight enough to be worth a first try."""
    return _loss_per_diagonal(plan) > 0 and plan.match_and_mismatch() is not None


def sufficient_slack(
    plan: AlignmentPlan, rows: Integers, columns: Integers, reached: Integers
) -> Integers:
    """A slack that holds every alignment that scores `reached` or more (Ukkonen 1985).

    A path that strays k diagonals gives up k matches. A global one also needs a gap of k to get
    there and another to return, and an infix one needs one of the two.
    """
    (mode, gap_open, gap_extend), match = plan.rules, int(plan.table.max())
    ideal = match * np.minimum(rows, columns)
    if mode == GLOBAL:
        ideal -= 2 * gap_open + gap_extend * np.abs(rows - columns)
    elif mode == INFIX:
        ideal -= gap_open + gap_extend * np.maximum(rows - columns, 0)
    return np.maximum(ideal - reached, 0) // _loss_per_diagonal(plan)


def _loss_per_diagonal(plan: AlignmentPlan) -> int:
    gaps = {GLOBAL: 2, INFIX: 1}.get(plan.rules.mode, 0)
    return int(plan.table.max()) + gaps * plan.rules.gap_extend
