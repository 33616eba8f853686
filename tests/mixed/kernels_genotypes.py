"""The specialisations of the genotype products and scans that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel
from gpustat.mixed._kernels.genotypes.cuda import SHAPES

KERNELS = [
    Kernel("mixed/saddlepoint.cu", "solve_saddlepoints"),
    *(Kernel("mixed/digits.cu", name) for name in ("measure", "cut", "finish")),
    *(Kernel("mixed/unpack.cu", "unpack", (real,)) for real in ("float", "double")),
    *(Kernel("mixed/genotypes.cu", "plain_product", (way,)) for way in (False, True)),
    *(
        Kernel("mixed/genotypes.cu", name, (width, 0, gaps, *shape[:4]))
        for (over_animals, width, gaps), shape in SHAPES.items()
        for name in ["over_animals" if over_animals else "over_markers"]
        if gaps or width > 1
    ),
]
