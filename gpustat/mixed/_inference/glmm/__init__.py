"""Models with a link function: their modes by PIRLS, and their variances by three methods."""

from gpustat.mixed._inference.glmm.laplace import is_within_reach
from gpustat.mixed._inference.glmm.maximum import conclude
from gpustat.mixed._inference.glmm.modes import LaplaceSolution, ModeFinder, ModeSolution
from gpustat.mixed._inference.glmm.pirls import Ending, Factorising, Iterating, Solver
from gpustat.mixed._inference.glmm.quadrature import MAX_NODES, likelihood_by
from gpustat.mixed._inference.glmm.quasi import Quasi
from gpustat.mixed._inference.glmm.search import Search
from gpustat.mixed._inference.glmm.solution import WeightedSolution
from gpustat.mixed._inference.glmm.threshold import threshold_mode

__all__ = [
    "MAX_NODES",
    "Ending",
    "Factorising",
    "Iterating",
    "LaplaceSolution",
    "ModeFinder",
    "ModeSolution",
    "Quasi",
    "Search",
    "Solver",
    "WeightedSolution",
    "conclude",
    "is_within_reach",
    "likelihood_by",
    "threshold_mode",
]
