"""The kernels of multiple alignment that NVRTC has to compile."""

from gpustat.align._kernels.multiple.cuda import COMPARE, JOIN, LINK

KERNELS = [LINK, COMPARE, JOIN]
