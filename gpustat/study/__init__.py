"""Simulation studies: a trial repeated over a grid of conditions, in blocks that can be resumed."""

from gpustat._core.pickling import pickle_publicly
from gpustat.study._blocks import Failure
from gpustat.study._result import StudyResult
from gpustat.study._run import load, run

__all__ = ["Failure", "StudyResult", "load", "run"]
pickle_publicly(__name__)
