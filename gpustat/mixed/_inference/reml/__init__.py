"""Variance components by average-information (AI) REML (Gilmour, Thompson and Cullis 1995)."""

from gpustat.mixed._inference.reml.exact import SINGULAR, Exact
from gpustat.mixed._inference.reml.newton import Estimate, maximize
from gpustat.mixed._inference.reml.parameters import Parameters, parameter_count, trait_scales
from gpustat.mixed._inference.reml.shapes import loading_directions
from gpustat.mixed._inference.reml.stochastic import Stochastic

__all__ = [
    "SINGULAR",
    "Estimate",
    "Exact",
    "Parameters",
    "Stochastic",
    "loading_directions",
    "maximize",
    "parameter_count",
    "trait_scales",
]
