"""Maximises many small functions at once, inside the kernel that evaluates them.

Each problem is a state machine that asks for points and is told their values, so its answer depends
on no other problem. A model's kernel owns the loop. On the CPU it calls `advance` until that gives
no more requests, and on a GPU it passes its objective to `maximize` in common/optimize.cuh.

A request has one of these purposes:

- CHECK comes first, and is answered with a status. Any but 0 ends the problem with its report.
- START lets the objective replace the point with a better one.
- STEP lets it replace the point with an equivalent one.
- PROBE wants only the value.
- REPORT also wants the reported quantities, followed by their variances given the point.
"""

from gpustat._core.optimize.plan import Coordinate, Optima, Plan, Requests, Search, Space
from gpustat._core.optimize.state import (
    CHECK,
    CONVERGED,
    NOT_CONVERGED,
    PROBE,
    REPORT,
    SKIPPED,
    START,
    STEP,
    advance,
)

__all__ = [
    "CHECK",
    "CONVERGED",
    "NOT_CONVERGED",
    "PROBE",
    "REPORT",
    "SKIPPED",
    "START",
    "STEP",
    "Coordinate",
    "Optima",
    "Plan",
    "Requests",
    "Search",
    "Space",
    "advance",
]
