"""Kalman filters, smoothers, forecasts and fits for batches of series."""

from gpustat._core.pickling import pickle_publicly
from gpustat.kalman._estimates import Interval
from gpustat.kalman._filter import FilterResult, filter, loglik
from gpustat.kalman._fitting.arima import ARIMA
from gpustat.kalman._fitting.custom import Custom, matrix
from gpustat.kalman._fitting.driver import fit
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._fitting.selection import Selection
from gpustat.kalman._fitting.structural import Harmonics, Structural
from gpustat.kalman._forecast import Forecast, forecast
from gpustat.kalman._james_stein import JamesSteinResult, james_stein, shrink
from gpustat.kalman._model import StateSpace
from gpustat.kalman._simulate import Simulation, StateSamples, sample_states, simulate
from gpustat.kalman._smooth import SmoothResult, smooth
from gpustat.kalman._state import State

__all__ = [
    "ARIMA",
    "Custom",
    "FilterResult",
    "Fit",
    "Forecast",
    "Harmonics",
    "Interval",
    "JamesSteinResult",
    "Selection",
    "Simulation",
    "SmoothResult",
    "State",
    "StateSamples",
    "StateSpace",
    "Structural",
    "filter",
    "fit",
    "forecast",
    "james_stein",
    "loglik",
    "matrix",
    "sample_states",
    "shrink",
    "simulate",
    "smooth",
]
pickle_publicly(__name__)
