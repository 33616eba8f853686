"""The kernels of profile HMMs that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel
from gpustat.align._kernels.hmm.cuda import ALIGN, DECODE, FILTER, SAMPLE

KERNELS = [Kernel("align/hmm_scores.cu", "score", (False,)), FILTER, DECODE, SAMPLE, ALIGN]
