"""REML and ML of one model for many responses, each whole fit inside a kernel."""

from gpustat.mixed._inference.many.choice import lanes_of
from gpustat.mixed._inference.many.estimated import Estimated
from gpustat.mixed._inference.many.generalized import laplace_lanes_of

__all__ = ["Estimated", "lanes_of", "laplace_lanes_of"]
