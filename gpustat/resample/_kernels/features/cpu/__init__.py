"""Tests of many features on the CPU."""

from gpustat.resample._kernels.features.cpu.clusters import cluster_scores
from gpustat.resample._kernels.features.cpu.maxima import step_down
from gpustat.resample._kernels.features.cpu.standardising import standardise

__all__ = ["cluster_scores", "standardise", "step_down"]
