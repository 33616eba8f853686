"""Bands of diagonals: those that users ask for, and those that provably lose nothing."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers
from gpustat.align._kernels.plan import GLOBAL, Job, Tasks


def set_band(tasks: Tasks, slack: Any) -> None:
    """Allow the diagonals of the two corners, those between them, and `slack` more each way."""
    rows, columns = tasks["rows"], tasks["columns"]
    tasks["low"] = np.maximum(np.minimum(columns - rows, 0) - slack, -rows)
    tasks["high"] = np.minimum(np.maximum(columns - rows, 0) + slack, columns)


def can_narrow(job: Job) -> bool:
    """Whether `sufficient_slack` holds, and is tight enough to be worth a first try."""
    gains = job.table.max() + job.rules.gap_extend
    return job.rules.mode == GLOBAL and gains > 0 and job.match_and_mismatch() is not None


def sufficient_slack(job: Job, rows: Integers, columns: Integers, reached: Integers) -> Integers:
    """A slack that holds every global alignment that scores `reached` or more (Ukkonen 1985).

    To stray k diagonals and return, a path opens two gaps, and gives up k matches for 2k letters
    in gaps.
    """
    (_, gap_open, gap_extend), match = job.rules, int(job.table.max())
    ideal = match * np.minimum(rows, columns) - gap_extend * np.abs(rows - columns)
    return np.maximum(ideal - 2 * gap_open - reached, 0) // (match + 2 * gap_extend)
