"""Gibbs sampling of linear and threshold models."""

from gpustat.mixed._inference.gibbs.priors import HalfT, InverseWishart
from gpustat.mixed._inference.gibbs.run import Run, Schedule
from gpustat.mixed._inference.gibbs.target import Target

__all__ = ["HalfT", "InverseWishart", "Run", "Schedule", "Target"]
