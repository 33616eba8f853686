"""The kernel of PIRLS, for NVRTC to compile."""

from gpustat.mixed._kernels.families.cuda import ADVANCE

KERNELS = [ADVANCE]
