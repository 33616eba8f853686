"""Alignment on a GPU.

Many targets against one query go two to a team of lanes, in 16 bits (`packed`). Any other pair gets
a team to itself, and a long one a warp for each of its tiles (`wavefront`).
"""

from gpustat.align._kernels.cuda.hmm import hmm_odds
from gpustat.align._kernels.cuda.packed import fill_table
from gpustat.align._kernels.cuda.wavefront import (
    MIN_BITS,
    max_stored_cells,
    sweep_pairs,
    sweep_window,
)

__all__ = ["MIN_BITS", "fill_table", "hmm_odds", "max_stored_cells", "sweep_pairs", "sweep_window"]
