"""Models with a link function: their modes by PIRLS, and their variances by three methods."""

from gpustat.mixed._inference.glmm.laplace import Laplace, is_within_reach
from gpustat.mixed._inference.glmm.modes import LaplaceSolution, ModeFinder, ModeSolution
from gpustat.mixed._inference.glmm.pirls import Ending, Factorising, Iterating, Solver
from gpustat.mixed._inference.glmm.quadrature import MAX_NODES, Quadrature
from gpustat.mixed._inference.glmm.quasi import Quasi
from gpustat.mixed._inference.glmm.search import Maximum, maximize
from gpustat.mixed._inference.glmm.solution import WeightedSolution
from gpustat.mixed._inference.glmm.threshold import threshold_mode

__all__ = [
    "MAX_NODES",
    "Ending",
    "Factorising",
    "Iterating",
    "Laplace",
    "LaplaceSolution",
    "Maximum",
    "ModeFinder",
    "ModeSolution",
    "Quadrature",
    "Quasi",
    "Solver",
    "WeightedSolution",
    "is_within_reach",
    "maximize",
    "threshold_mode",
]
