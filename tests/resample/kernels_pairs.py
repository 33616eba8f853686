"""The kernels of distance matrices that NVRTC has to compile."""

from gpustat.resample._kernels.pairs import cuda

KERNELS = [cuda.INNER_PRODUCTS, cuda.BETWEEN_GROUPS]
