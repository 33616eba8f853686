"""The specialisations of many fits that NVRTC has to compile."""

import numpy as np

from gpustat.mixed._inference.many.lanes import _plan
from gpustat.mixed._kernels.laplace.cuda import EVALUATE
from gpustat.mixed._kernels.many.cuda import REDUCE, fit_kernels

PLAN = _plan(np.array([True, False, True]), False, np.ones(3, bool))
KERNELS = [REDUCE, *fit_kernels(PLAN), EVALUATE]
