"""The kernels of the fast search that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

KERNELS = [
    Kernel("align/gapless.cu", "gapless_filter"),
    Kernel("align/seeds.cu", "find_seeds"),
    Kernel("align/wavefront.cu", "score_survivors", ("u8", "u8")),
]
