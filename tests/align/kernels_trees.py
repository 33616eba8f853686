"""The kernels of trees that NVRTC has to compile."""

from gpustat.align._kernels.trees.cuda import kernels

KERNELS = [*kernels(4), *kernels(20)]
