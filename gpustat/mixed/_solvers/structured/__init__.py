"""The sparse factorisation for AR1 residuals, and for diagonal and factor-analytic covariances."""

from gpustat.mixed._solvers.structured.layout import is_structured, layout_for
from gpustat.mixed._solvers.structured.solver import Structured

__all__ = ["Structured", "is_structured", "layout_for"]
