"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel
from gpustat.align._kernels.cuda.short_pairs import NARROW, WHOLE, WHOLE_LOCAL, WIDE

SEARCH = Kernel("align/table.cu", "score_table", ("u8", True))
KERNELS = [
    SEARCH,
    Kernel("align/table.cu", "score_table", ("int", False)),
    Kernel("align/table.cu", "pack_targets"),
    Kernel("align/short_pairs.cu", "make_bases", ("u8",)),
    *(
        Kernel("align/short_pairs.cu", "align_short_pairs", stage)
        for stage in (NARROW, WIDE, WHOLE, WHOLE_LOCAL)
    ),
    Kernel("align/edits.cu", "edit_distances", ("u8", "int", 4, 13)),
    Kernel("align/wavefront.cu", "sweep_pairs", ("int", "u8", "u8", 8)),
    Kernel("align/wavefront.cu", "sweep_pairs", ("i64", "int", "int", 32)),
    Kernel("align/wavefront.cu", "sweep_strips", ("int", "u8", "u8")),
    Kernel("align/traceback.cu", "trace_back", ("int", "u8", "u8")),
]
