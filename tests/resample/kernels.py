"""The specialisations that NVRTC has to compile."""

from gpustat._backend.cuda import Kernel
from gpustat.resample._inference import intervals
from gpustat.resample._kernels.cuda import formula_kernel
from gpustat.resample._kernels.features import cuda as features
from gpustat.resample._kernels.summaries import cuda as summaries
from gpustat.resample._statistics import fused, moments

MEAN = fused.Layout(moments.mean, False, 1, 1)
PEARSON = fused.Layout(moments.pearson, True, 2, 1)
DIFFERENCE = fused.Layout(moments.mean_difference, False, 1, 2)
WELCH = fused.Layout(moments.welch_t, True, 1, 2)

TEMPLATES = {
    ("moments", "centre"): [(1, False), (2, True)],
    ("moments", "weighted_sums"): [(1, False), (9, True)],
    ("quantiles", "drawn_quantiles"): [(8,)],
    ("quantiles", "rank_values"): [()],
    ("draws", "draw_units"): [(False,), (True,)],
    ("draws", "draw_blocks"): [(False,), (True,)],
    ("draws", "normal_draws"): [()],
    ("arrangements", "split"): [()],
    ("arrangements", "shuffle"): [("u8",), ("int",)],
    ("arrangements", "enumerate_labels"): [()],
    ("tables", "table_chi_squares"): [()],
    ("scans", "scan"): [(kind,) for kind in range(7)],
    ("concordance", "concordance"): [(False,), (True,)],
}
KERNELS = [
    Kernel(f"resample/{file}.cu", name, template)
    for (file, name), templates in TEMPLATES.items()
    for template in templates
]
KERNELS += [
    formula_kernel("apply", intervals._bca_levels(1)),
    formula_kernel("drawn_moments", fused.of_resample(MEAN), 1, False, 32, 4096),
    formula_kernel("drawn_moments", fused.of_resample(PEARSON), 2, True, 1, 4096),
    formula_kernel("drawn_moments", fused.of_resample(PEARSON), 2, True, 32, 0),
    formula_kernel("split_moments", fused.of_split(DIFFERENCE, False), False),
    formula_kernel("split_moments", fused.of_split(WELCH, True), True),
    features.STANDARDISE,
    features.POOL,
    features.CLUSTERS,
    *(features.step_down_kernel(*template) for template in [(1, 0), (2, 1), (9, -1)]),
    summaries.DESCRIBE,
    summaries.COUNT_TAILS,
    *summaries.SHORT_QUANTILES,
    summaries.LONG_QUANTILES,
]
