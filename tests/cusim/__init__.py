"""Runs CUDA C++ kernels and their CuPy host code on a CPU, checking for undefined behaviour."""

from . import xp
from .module import KernelError, Order, launched, settings

__all__ = ["KernelError", "Order", "launched", "settings", "xp"]
