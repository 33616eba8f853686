"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

KERNELS = [
    *(
        Kernel("resample/bootstrap.cu", "resample_sums", t)
        for t in [(1, 32, 4096), (5, 1, 4096), (5, 32, 0)]
    ),
    Kernel("resample/bootstrap.cu", "order_statistics", (8,)),
    Kernel("resample/bootstrap.cu", "resample_indices"),
    Kernel("resample/subsets.cu", "subset_sums", (2,)),
    Kernel("resample/subsets.cu", "subset_members"),
]
