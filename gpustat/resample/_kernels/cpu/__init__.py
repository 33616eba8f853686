"""Resampling on the CPU: a replicate to a lane. Replicates are the last axis of the sums."""

from gpustat.resample._kernels.cpu.arrangements import enumerate_labels, shuffle, split
from gpustat.resample._kernels.cpu.concordance import concordance
from gpustat.resample._kernels.cpu.draws import count_draws, list_draws, normal_draws
from gpustat.resample._kernels.cpu.formulas import apply
from gpustat.resample._kernels.cpu.moments import centre, drawn_moments, weighted_sums
from gpustat.resample._kernels.cpu.quantiles import drawn_quantiles, sort
from gpustat.resample._kernels.cpu.scans import scan
from gpustat.resample._kernels.cpu.splits import split_moments
from gpustat.resample._kernels.cpu.tables import table_chi_squares
from gpustat.resample._kernels.cpu.tiles import LANES

__all__ = [
    "LANES",
    "apply",
    "centre",
    "concordance",
    "count_draws",
    "drawn_moments",
    "drawn_quantiles",
    "enumerate_labels",
    "list_draws",
    "normal_draws",
    "scan",
    "shuffle",
    "sort",
    "split",
    "split_moments",
    "table_chi_squares",
    "weighted_sums",
]
