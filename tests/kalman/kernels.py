"""The specialisations that NVRTC has to compile."""

from gpustat import datasets, kalman
from gpustat.kalman._cuda import filter_kernel


def kalman_kernel(states, observed, diffuse, keep):
    arguments, _ = datasets.trend_series(2, 1, states, observed)
    return filter_kernel(kalman.StateSpace(**arguments, diffuse=diffuse)._structure, keep)


KERNELS = [
    kalman_kernel(2, 1, False, False),
    kalman_kernel(4, 2, False, False),
    kalman_kernel(4, 2, True, True),
    kalman_kernel(13, 1, False, False),
    kalman_kernel(13, 1, True, True),
    kalman_kernel(64, 1, True, False),
]
