"""Whole fits of a `TracedModel` on a GPU, a trial point to a thread."""

from functools import lru_cache

from gpustat._backend.arrays import Array
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._core import optimize
from gpustat.kalman._kernels.cuda import MAX_THREADS, macros_for
from gpustat.kalman._kernels.traced import model as constants
from gpustat.kalman._kernels.traced.model import TracedModel

# At 13 states the filter's teams of lanes are as fast, and the threads' stacks would take 3 GB.
MAX_STATES = 8
SURVEY = Kernel("kalman/survey.cu", "survey_series")
_SYSTEM = "transition", "design", "noise", "obs_var", "drift", "offset"
_START = "mean", "cov", "loadings", "equations", "settling", "settling_drift"


def survey(y: Array, facts: Array) -> None:
    blocks = blocks_for(len(y), MAX_THREADS // WARP)
    SURVEY.launch(blocks, MAX_THREADS, y, *y.shape, facts.shape[1], facts)


def maximize(
    model: TracedModel, search: optimize.Search, y: Array, design_entries: Array, facts: Array
) -> None:
    count, steps, width = design_entries.shape
    fit_kernel(model, width).launch(
        *(*search.geometry, *search.arguments, y, y.shape[1]),
        *(design_entries if width else None, steps * width * (count > 1), facts),
        shared_bytes=search.shared_bytes,
    )


@lru_cache(64)
def fit_kernel(model: TracedModel, design_entries: int) -> Kernel:
    system = (f"s.{name}" for name in _SYSTEM)
    macros: dict[str, int | str] = {
        "BUILD": model.build.cuda("point", "facts", "params", *system, *_START),
        "CONCLUDE": model.conclude.cuda(
            "params", "purpose", "facts", "totals", "answer", "report", "new_facts"
        ),
        "PARAMETERS": model.parameters,
        "FACTS": model.build.inputs[1][0],
        "STATIONARY": int(model.is_stationary),
        "DESIGN_ENTRIES": design_entries,
    }
    for name in ("END", "MAX_DOUBLINGS", "SETTLED"):
        macros[name] = repr(getattr(constants, name))
    shared = *macros_for(model.structure, backward=False), *model.plan.macros
    return Kernel("kalman/traced_fit.cu", "fit_traced", macros=(*shared, *macros.items()))
