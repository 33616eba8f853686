"""Kalman filters, smoothers, forecasts and fits for batches of series."""

from gpustat._core.pickling import pickle_publicly
from gpustat.kalman._automatic.box_cox import BoxCox, BoxCoxFit, BoxCoxForecast
from gpustat.kalman._automatic.combination import Auto, Combination
from gpustat.kalman._automatic.smoothing import ETS, AutoETS, Theta
from gpustat.kalman._automatic.smoothing_fit import SmoothingFit
from gpustat.kalman._ensemble.filtering import ensemble_filter
from gpustat.kalman._ensemble.result import EnsembleResult, EnsembleState
from gpustat.kalman._ensemble.simulator import Simulator
from gpustat.kalman._fitting.driver import fit
from gpustat.kalman._fitting.nonlinear_fit import NonlinearFit
from gpustat.kalman._fitting.result import Fit
from gpustat.kalman._fitting.selection import Selection
from gpustat.kalman._fitting.validation import cross_validate
from gpustat.kalman._gaussian.methods import Unscented
from gpustat.kalman._linear.filtering import filter, loglik
from gpustat.kalman._linear.forecasting import forecast
from gpustat.kalman._linear.james_stein import james_stein, shrink
from gpustat.kalman._linear.simulation import sample_states, simulate
from gpustat.kalman._linear.smoothing import smooth
from gpustat.kalman._models.nonlinear.built_in import Lorenz96, PoissonLevel, StochasticVolatility
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._particles.filtering import particle_filter
from gpustat.kalman._particles.mcmc import ParticlePosterior, particle_mcmc
from gpustat.kalman._particles.results import ParticleEstimates, ParticleResult, ParticleState
from gpustat.kalman._results.draws import Simulation, StateSamples
from gpustat.kalman._results.estimates import Interval
from gpustat.kalman._results.filtered import FilterResult, Forecast, SmoothResult
from gpustat.kalman._results.scores import CrossValidation
from gpustat.kalman._results.shrunk import JamesSteinResult
from gpustat.kalman._results.state import State
from gpustat.kalman._specifications.arima import ARIMA
from gpustat.kalman._specifications.auto_arima import AutoARIMA, AutoARIMAFit
from gpustat.kalman._specifications.custom import Custom, matrix
from gpustat.kalman._specifications.structural import Harmonics, Structural

__all__ = [
    "ARIMA",
    "ETS",
    "Auto",
    "AutoARIMA",
    "AutoARIMAFit",
    "AutoETS",
    "BoxCox",
    "BoxCoxFit",
    "BoxCoxForecast",
    "Combination",
    "CrossValidation",
    "Custom",
    "EnsembleResult",
    "EnsembleState",
    "FilterResult",
    "Fit",
    "Forecast",
    "Harmonics",
    "Interval",
    "JamesSteinResult",
    "Lorenz96",
    "Nonlinear",
    "NonlinearFit",
    "ParticleEstimates",
    "ParticlePosterior",
    "ParticleResult",
    "ParticleState",
    "PoissonLevel",
    "Selection",
    "Simulation",
    "Simulator",
    "SmoothResult",
    "SmoothingFit",
    "State",
    "StateSamples",
    "StateSpace",
    "StochasticVolatility",
    "Structural",
    "Theta",
    "Unscented",
    "cross_validate",
    "ensemble_filter",
    "filter",
    "fit",
    "forecast",
    "james_stein",
    "loglik",
    "matrix",
    "particle_filter",
    "particle_mcmc",
    "sample_states",
    "shrink",
    "simulate",
    "smooth",
]
pickle_publicly(__name__)
