"""A supernodal sparse Cholesky factorisation with a selected inverse. It runs on the host."""

from gpustat.mixed._kernels.cholesky.factor import Factor, NotPositiveDefinite, SelectedInverse
from gpustat.mixed._kernels.cholesky.symbolic import Symbolic, analyse

__all__ = ["Factor", "NotPositiveDefinite", "SelectedInverse", "Symbolic", "analyse"]
