"""Kalman filters for batches of series."""

from gpustat.kalman._filter import FilterResult, State, filter, loglik
from gpustat.kalman._model import StateSpace

__all__ = ["FilterResult", "State", "StateSpace", "filter", "loglik"]
