"""Variance components by average-information (AI) REML (Gilmour, Thompson and Cullis 1995)."""

from gpustat.mixed._inference.reml.exact import Exact
from gpustat.mixed._inference.reml.newton import Estimate, maximize
from gpustat.mixed._inference.reml.parameters import Parameters, trait_scales
from gpustat.mixed._inference.reml.stochastic import Stochastic

__all__ = ["Estimate", "Exact", "Parameters", "Stochastic", "maximize", "trait_scales"]
