"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel

TEMPLATES = {
    ("moments", "drawn_sums"): [(1, False, 32, 4096), (2, True, 1, 4096), (2, True, 32, 0)],
    ("moments", "weighted_sums"): [(1, False), (9, True)],
    ("quantiles", "order_statistics"): [(8,)],
    ("draws", "draw_units"): [(False,), (True,)],
    ("draws", "draw_blocks"): [(False,), (True,)],
    ("draws", "normal_draws"): [()],
    ("arrangements", "split"): [()],
    ("arrangements", "shuffle"): [("u8",), ("int",)],
    ("arrangements", "enumerate_labels"): [()],
    ("scans", "scan"): [(kind,) for kind in range(6)],
    ("concordance", "concordance"): [(False,), (True,)],
    ("maxima", "step_down"): [()],
}
KERNELS = [
    Kernel(f"resample/{file}.cu", name, template)
    for (file, name), templates in TEMPLATES.items()
    for template in templates
]
