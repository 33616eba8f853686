"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

KERNELS = [
    *(
        Kernel("mixed/conjugate_gradients.cu", name)
        for name in ("combine", "partial_dots", "settle", "draw_probes")
    ),
    *(Kernel("mixed/sparse.cu", name) for name in ("multiply_rows", "invert_blocks")),
    *(Kernel("mixed/gibbs.cu", "draw_sites", shape) for shape in [(1, 256), (2, 1), (4, 32)]),
    *(Kernel("mixed/gibbs.cu", name) for name in ("tile_products", "draw_liabilities")),
]
