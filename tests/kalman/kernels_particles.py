"""The particle kernels that NVRTC has to compile."""

from gpustat import kalman
from gpustat.kalman._kernels.particles import cuda
from gpustat.kalman._models.nonlinear.data import values_for
from gpustat.kalman._particles.functions import compose
from gpustat.kalman._particles.priors import Prior

MODEL = kalman.StochasticVolatility()
VALUES = values_for(MODEL, 1, range(1))
PRIOR = Prior(MODEL, VALUES.params[0], {"rho": (-1, 1), "sigma": (0, 2)}, None)
KERNELS = [
    cuda.filter_kernel(compose(MODEL, VALUES, smooths=True)[0], 3, 0),
    cuda.simulation_kernel(compose(MODEL, VALUES, simulates=True)[0], 3, 0),
    cuda.chain_kernel(PRIOR.program),
]
