"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

KERNELS = [
    *(
        Kernel("mixed/conjugate_gradients.cu", name, (8,))
        for name in ("partial_dot", "take_step", "update_direction")
    ),
    *(Kernel("mixed/sparse.cu", "multiply_rows", shape) for shape in [(1, 1), (1, 8), (32, 8)]),
    *(Kernel("mixed/gibbs.cu", "draw_sites", shape) for shape in [(1, 256), (2, 1), (4, 32)]),
    *(Kernel("mixed/gibbs.cu", name) for name in ("tile_products", "draw_liabilities")),
    *(Kernel("mixed/genotypes.cu", "over_animals", shape) for shape in [(1, 2), (8, 2)]),
    *(Kernel("mixed/genotypes.cu", "over_markers", shape) for shape in [(1, 16), (8, 4)]),
]
