"""Alignment on a GPU.

Many targets against one query go two to a team of lanes, in 16 bits (`table`), and short pairs of
DNA two to a thread (`short_pairs`). Unit costs take bit vectors (`edits`). Any other pair gets a
team to itself, and a long one a warp for each of its strips (`wavefront`).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Integers
from gpustat._backend.device import Device
from gpustat.align._kernels.cuda import edits, short_pairs
from gpustat.align._kernels.cuda.survivors import score_survivors
from gpustat.align._kernels.cuda.table import fill_table
from gpustat.align._kernels.cuda.wavefront import (
    MIN_BITS,
    max_stored_cells,
    stored_cells,
    sweep_pairs,
    sweep_window,
)
from gpustat.align._kernels.paths import OpLog
from gpustat.align._kernels.plan import AlignmentPlan, PairList

__all__ = [
    "MIN_BITS",
    "align_listed",
    "fill_table",
    "max_stored_cells",
    "score_survivors",
    "stored_cells",
    "sweep_pairs",
    "sweep_window",
]


def align_listed(
    plan: AlignmentPlan, pairs: PairList, records: NDArray[Any], log: OpLog | None, device: Device
) -> Integers:
    if log is None and plan.has_unit_costs() and edits.is_suitable(pairs):
        edits.score(plan, pairs, records, device)
        return np.empty(0, np.int64)
    return short_pairs.align(plan, pairs, records, log, device)
