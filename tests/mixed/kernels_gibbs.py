from gpustat._backend.cuda import Kernel

_PLAIN = "stage_sums", "add_tiles", "move_stage", "offset_shifts", "store_draw"

KERNELS = [
    *(Kernel("mixed/gibbs.cu", name) for name in _PLAIN),
    Kernel("mixed/gibbs.cu", "multiply", (1,)),
    Kernel("mixed/gibbs.cu", "add_moments", (32,)),
    Kernel("mixed/gibbs_parameters.cu", "update_parameters"),
]
