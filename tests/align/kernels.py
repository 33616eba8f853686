"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

KERNELS = [
    *(
        Kernel("align/wavefront.cu", "wavefront", template)
        for template in [("int", 32, 8, True), ("int", 8, 8, False), ("i64", 16, 8, False)]
    ),
]
