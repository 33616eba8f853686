"""Bands of diagonals: those that users ask for, and those that provably lose nothing."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat.align._kernels.plan import GLOBAL, AlignmentPlan, Tasks


def set_band(tasks: Tasks, slack: Any) -> None:
    """Allow the diagonals of the two corners, those between them, and `slack` more each way."""
    rows, columns = tasks["rows"], tasks["columns"]
    tasks["low"] = np.maximum(np.minimum(columns - rows, 0) - slack, -rows)
    tasks["high"] = np.minimum(np.maximum(columns - rows, 0) + slack, columns)


def can_narrow(plan: AlignmentPlan) -> bool:
    """Whether `sufficient_slack` holds, and is tight enough to be worth a first try."""
    gains = plan.table.max() + plan.rules.gap_extend
    return plan.rules.mode == GLOBAL and gains > 0 and plan.match_and_mismatch() is not None


def sufficient_slack(
    plan: AlignmentPlan, rows: Integers, columns: Integers, reached: Integers
) -> Integers:
    """A slack that holds every global alignment that scores `reached` or more (Ukkonen 1985).

    To stray k diagonals and return, a path opens two gaps, and gives up k matches for 2k letters
    in gaps.
    """
    (_, gap_open, gap_extend), match = plan.rules, int(plan.table.max())
    ideal = match * np.minimum(rows, columns) - gap_extend * np.abs(rows - columns)
    return np.maximum(ideal - 2 * gap_open - reached, 0) // (match + 2 * gap_extend)
