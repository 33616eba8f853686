"""Multiple alignment's kernels for the CPU."""

from gpustat.align._kernels.multiple.cpu.joins import join
from gpustat.align._kernels.multiple.cpu.posteriors import link
from gpustat.align._kernels.multiple.cpu.signatures import compare

__all__ = ["compare", "join", "link"]
