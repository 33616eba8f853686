"""The specialisations of the Gaussian and ensemble filters that NVRTC has to compile."""

from gpustat import kalman
from gpustat.bench._suites.nonlinear import glider
from gpustat.kalman._fitting.nonlinear import NonlinearFamily, Search
from gpustat.kalman._gaussian.methods import approximation
from gpustat.kalman._kernels.ensemble import cuda as ensemble
from gpustat.kalman._kernels.ensemble.model import Dynamics
from gpustat.kalman._kernels.gaussian.cuda import filter_kernel, fit_kernel
from gpustat.kalman._kernels.system import Mode
from gpustat.kalman._models.nonlinear.data import values_for
from tests.kalman.pendulum import pendulum

GLIDER, PENDULUM = glider(), pendulum()
KERNELS = [
    filter_kernel(approximation(GLIDER, "unscented"), Mode.FILTER),
    filter_kernel(approximation(kalman.Lorenz96(5), "extended"), Mode.SMOOTH),
    fit_kernel(Search(NonlinearFamily(PENDULUM, values_for(PENDULUM, 1, range(1))), True).fitted),
    ensemble.DRAW,
    ensemble.ANALYSE,
    ensemble.filter_kernel(Dynamics(GLIDER._transition, GLIDER._observe), 2),
]
