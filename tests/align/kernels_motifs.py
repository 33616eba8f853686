"""The kernel of the motif sampler, which NVRTC has to compile."""

from gpustat.align._kernels.motifs.cuda import SAMPLE

KERNELS = [SAMPLE]
