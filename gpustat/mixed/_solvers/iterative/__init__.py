"""The equations solved by conjugate gradients. They are never assembled.

A model's structure goes to a device once, as `Prepared`. `Coefficients` hold what depends on the
variances and weights, and `Lanes` the vectors of a solve. Each changes its arrays in place, by
programs that are recorded once and replayed.
"""

from gpustat.mixed._kernels.sparse.arguments import MAX_ENTRIES, WIDTH
from gpustat.mixed._solvers.iterative.lanes import Outcome
from gpustat.mixed._solvers.iterative.probes import Probes
from gpustat.mixed._solvers.iterative.solver import Iterative

__all__ = ["MAX_ENTRIES", "WIDTH", "Iterative", "Outcome", "Probes"]
