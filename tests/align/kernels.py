"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

SEARCH = Kernel("align/packed.cu", "sweep_packed", ("u8", 32, 24, True))
KERNELS = [
    SEARCH,
    Kernel("align/packed.cu", "sweep_packed", ("int", 4, 24, False)),
    Kernel("align/wavefront.cu", "sweep_pairs", ("int", "u8", "u8", 8)),
    Kernel("align/wavefront.cu", "sweep_pairs", ("i64", "int", "int", 32)),
    Kernel("align/wavefront.cu", "sweep_tiles", ("int", "u8", "u8")),
    Kernel("align/traceback.cu", "trace_back", ("int", "u8", "u8")),
    Kernel("align/hmm.cu", "hmm_odds", ("u8", False)),
]
