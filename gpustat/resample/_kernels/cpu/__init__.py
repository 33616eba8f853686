"""Resampling on the CPU: a replicate to a lane. Replicates are the last axis of the sums."""

from gpustat.resample._kernels.cpu.arrangements import enumerate_labels, shuffle, split
from gpustat.resample._kernels.cpu.concordance import concordance
from gpustat.resample._kernels.cpu.draws import count_draws, list_draws, normal_draws
from gpustat.resample._kernels.cpu.maxima import step_down
from gpustat.resample._kernels.cpu.moments import drawn_sums, weighted_sums
from gpustat.resample._kernels.cpu.scans import scan
from gpustat.resample._kernels.cpu.tiles import LANES

__all__ = [
    "LANES",
    "concordance",
    "count_draws",
    "drawn_sums",
    "enumerate_labels",
    "list_draws",
    "normal_draws",
    "scan",
    "shuffle",
    "split",
    "step_down",
    "weighted_sums",
]
