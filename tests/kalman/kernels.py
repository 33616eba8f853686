"""The specialisations that NVRTC has to compile."""

import numpy as np

from gpustat import datasets, kalman
from gpustat.kalman._kernels.arima import cuda as arima
from gpustat.kalman._kernels.cuda import (
    SHRINK,
    SIMULATE,
    elements_kernel,
    filter_kernel,
    smoother_kernel,
)
from gpustat.kalman._kernels.ets import cuda as ets
from gpustat.kalman._kernels.system import Mode
from gpustat.kalman._kernels.traced.cuda import SURVEY, fit_kernel
from gpustat.kalman._specifications import structural
from gpustat.kalman._specifications.arima import plan_for


def structure(states, observed, diffuse, **options):
    arguments, _ = datasets.trend_series(2, 1, states, observed)
    return kalman.StateSpace(**arguments, diffuse=diffuse)._structure._replace(**options)


KERNELS = [
    filter_kernel(structure(2, 1, False), Mode.LIKELIHOOD),
    filter_kernel(structure(4, 2, False, stored=np.float32), Mode.FORECAST),
    filter_kernel(structure(3, 1, True), Mode.FILTER),
    filter_kernel(structure(13, 1, False), Mode.LIKELIHOOD),
    filter_kernel(structure(13, 1, True, square_root=True), Mode.SMOOTH),
    filter_kernel(structure(200, 100, True), Mode.FILTER),
    smoother_kernel(structure(2, 1, True)),
    smoother_kernel(structure(13, 1, True)),
    smoother_kernel(structure(40, 1, True, square_root=True)),
    elements_kernel(structure(2, 1, True)),
    elements_kernel(structure(13, 1, True)),
    SIMULATE,
    SHRINK,
    ets.PREPARE,
    ets.fit_kernel(kalman.AutoETS(12).contest.plan),
    ets.CHOOSE,
    ets.TRACK,
    SURVEY,
    fit_kernel(structural._objective(("linear", (), False), 0, True).traced, 0),
    arima.PREPARE,
    arima.CHOOSE_DIFFERENCES,
    arima.CHOOSE_ORDERS,
    arima.search_kernel(plan_for((0, 1, 0, 1), 0, True).macros, 1, (13,)),
]
