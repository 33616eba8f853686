"""The Gaussian filters on a GPU: a series to a thread, or to a warp if the model is large."""

from functools import lru_cache
from typing import Any

from gpustat._backend import gpu
from gpustat._backend.arrays import Array
from gpustat._backend.chunks import Chunk
from gpustat._backend.cuda import WARP, Kernel, blocks_for
from gpustat._core import optimize
from gpustat.kalman._kernels.gaussian.model import (
    ZERO_PIVOT,
    ZERO_VARIANCE,
    FittedModel,
    GaussianModel,
    Series,
)
from gpustat.kalman._kernels.system import Mode, Outputs
from gpustat.kalman._kernels.totals import LOG_TWO_PI
from gpustat.kalman._kernels.traced.model import END

THREADS = 64
MAX_IN_REGISTERS = 4  # States or observed variables.
_PROBE = "mean", "direction", "time", "named", "centre", "slope", "curvature"


def _is_general(model: GaussianModel) -> bool:
    return max(model.states, model.observed, model.directions // 2) > MAX_IN_REGISTERS


def workspace_bytes(model: GaussianModel) -> int:
    """At least the size of `Work` in gaussian/steps.cuh."""
    m, n, p = model.states, model.directions, model.observed
    images = sum(size * (3 + size + m + 2 * n) for size in (m, p))
    return 8 * (m * (1 + m) + n * n + model.named_values + 1 + p * p + images) * _is_general(model)


def filter_series(
    model: GaussianModel,
    mode: Mode,
    series: Series,
    totals: Array,
    out: Outputs,
    end: Array,
    chunk: Chunk,
) -> None:
    (count, steps, _), xp = series.y.shape, gpu.cupy()
    tape = xp.empty(count * steps * model.record_length) if mode == Mode.SMOOTH else None
    filter_kernel(model, mode).launch(
        blocks_for(count * (WARP if _is_general(model) else 1), THREADS),
        THREADS,
        *(count, series.lengths, series.first_steps, *_arguments(series), totals),
        *(array if array.size else None for array in (*out, end)),
        *(out.var.shape[2], tape, _workspace(model, count)),
    )


def maximize(fitted: FittedModel, search: optimize.Search, series: Series, facts: Array) -> None:
    workspace = _workspace(fitted.model, search.geometry[0] * search.geometry[1])
    fit_kernel(fitted).launch(
        *search.geometry,
        *(*search.arguments, *_arguments(series), facts, workspace),
        shared_bytes=search.shared_bytes,
    )


def _workspace(model: GaussianModel, filters: int) -> Array | None:
    size = workspace_bytes(model) // 8
    return gpu.cupy().empty(filters * size) if size else None


def _arguments(series: Series) -> tuple[Any, ...]:
    """The members of `Series` in gaussian/steps.cuh."""
    arrays = series[3:]
    strides = (array.size // len(array) if len(array) > 1 else 0 for array in arrays)
    sizes = series.y.shape[1], series.params.shape[3], *strides
    return sizes, series.y, *(array if array.size else None for array in arrays)


def _macros(model: GaussianModel) -> dict[str, int | str]:
    return {
        "STATES": model.states,
        "DIRECTIONS": model.directions,
        "OBSERVED": model.observed,
        "NAMED": model.named_values,
        "GENERAL": int(_is_general(model)),
        "WORKSPACE": workspace_bytes(model),
        "TRANSITION": model.transition.cuda(*_PROBE),
        "OBSERVATION": model.observation.cuda(*_PROBE),
        "CURVATURE_WEIGHT": repr(model.curvature_weight),
        "SHIFT_WEIGHT": repr(model.shift_weight),
        "ZERO_PIVOT": repr(ZERO_PIVOT),
        "ZERO_VARIANCE": repr(ZERO_VARIANCE),
        "LOG_TWO_PI": repr(LOG_TWO_PI),
    }


@lru_cache(64)
def filter_kernel(model: GaussianModel, mode: Mode) -> Kernel:
    macros = tuple(_macros(model).items())
    return Kernel("kalman/gaussian/filter.cu", "filter_gaussian", (int(mode),), macros)


@lru_cache(64)
def fit_kernel(fitted: FittedModel) -> Kernel:
    moments = "w.mean", "w.cov.values", "w.obs_cov.values"
    macros: dict[str, int | str] = {
        **_macros(fitted.model),
        "BUILD": fitted.build.cuda("point", "facts", "w.named", "w.named", *moments, "penalty"),
        "CONCLUDE": fitted.conclude.cuda(
            "purpose", "facts", "w.named", "penalty", "totals", "answer", "report"
        ),
        "FACTS": fitted.build.inputs[1][0],
        "END": END,
    }
    all_macros = *macros.items(), *fitted.plan.macros
    return Kernel("kalman/gaussian/fit.cu", "fit_gaussian", macros=all_macros)
